package sharepartitioncore

import "time"

// load is what spans count for under the partition's limits.
type load struct {
	// inFlight counts the offsets that have been delivered and are not finished with, and backedOff those
	// of them that have a retry time.
	inFlight, backedOff int64
	// runs counts the spans that those offsets are in, or may come to be in without another acquisition.
	runs int64
}

func (l *load) add(other load) {
	l.inFlight += other.inFlight
	l.backedOff += other.backedOff
	l.runs += other.runs
}

// active counts the offsets in flight that do not back off.
func (l *load) active() int64 { return l.inFlight - l.backedOff }

func (s *span) load() load {
	switch {
	case s.deliveries == 0:
		return load{}
	case s.retryAtMs != 0:
		return load{inFlight: s.len(), backedOff: s.len(), runs: 1}
	case s.status == available:
		return load{inFlight: s.len(), runs: 1}
	}
	return load{inFlight: s.len(), runs: s.len()}
}

// A summary says enough of some spans for most events to pass them over.
type summary struct {
	load
	// statuses has a bit for each that a span has.
	statuses uint8
	// These are set for spans that are available without a backoff: those that have been delivered, and
	// those before the last that have not.
	hasReleased, hasUndelivered bool
	// oldestDueMs is the earliest dueAtMs of those that are available, and latestDueMs the latest of those
	// that are waiting. Zero is none.
	oldestDueMs, latestDueMs int64
	// deadline is when the first lock or backoff ends, or zero.
	deadline  time.Time
	lastWrite WriteID
}

func (m *summary) has(s status) bool { return m.statuses&(1<<s) != 0 }

func summarize(spans []span) (m summary) {
	for i := range spans {
		s := &spans[i]
		m.add(s.load())
		m.statuses |= 1 << s.status
		m.lastWrite = max(m.lastWrite, s.write)
		switch {
		case s.status == acquired:
			m.deadline = earlier(m.deadline, s.lock.expires)
		case s.status == waiting:
			m.deadline = earlier(m.deadline, time.UnixMilli(s.dueAtMs))
			m.latestDueMs = max(m.latestDueMs, s.dueAtMs)
		case s.status != available || s.to == endless:
		case s.deliveries == 0:
			m.hasUndelivered = true
		case s.dueAtMs == 0:
			m.hasReleased = true
		case m.oldestDueMs == 0 || s.dueAtMs < m.oldestDueMs:
			m.oldestDueMs = s.dueAtMs
		}
	}
	return m
}

// earlier returns the earlier of two times, of which zero is none.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// chunksWith matches the chunks that have a span with a status.
func chunksWith(s status) func(*chunk) bool {
	return func(c *chunk) bool { return c.has(s) }
}
