package sharepartitioncore

import (
	"time"

	"github.com/brokerkit/brokerkit/internal/sharestatecore"
)

// StoredEnd returns the offset from which a stored state says nothing.
func StoredEnd(s sharestatecore.State) int64 {
	if len(s.Ranges) == 0 {
		return s.StartOffset
	}
	return max(s.StartOffset, s.Ranges[len(s.Ranges)-1].Last+1)
}

// Log is what a new share partition needs to know of the leader's log.
type Log struct {
	// ResetOffset is where to start if the stored state has no start offset.
	ResetOffset int64
	// SharedEnd is where the leader epoch that last wrote the state ends in this log, or the log's end
	// if none has. Only an unclean election or a restore leaves state beyond it. That state is of
	// records that are gone, and must not be applied to those that take their offsets.
	SharedEnd int64
}

// New returns the share partition that a leader has read. If that does not fit the log, or lacks a
// start offset, nothing can be acquired until the first write has put that right.
func New(now time.Time, opts Options, stored sharestatecore.State, log Log) *Partition {
	p := &Partition{opts: opts, writes: writes{next: 1}}
	switch {
	case stored.StartOffset == sharestatecore.NoOffset:
		stored = sharestatecore.State{StartOffset: log.ResetOffset}
		p.writes.blocking = p.writes.changed()
	case StoredEnd(stored) > log.SharedEnd:
		stored.StartOffset = min(stored.StartOffset, log.SharedEnd)
		p.writes.blocking = p.writes.changed()
		p.writes.replace = true
	}
	p.spans = newSpanList(stored.StartOffset)
	for _, r := range stored.Ranges {
		p.spans.editOffsets(r.First, min(r.Last+1, log.SharedEnd), func(s *span) {
			s.state = p.loadedState(r)
			s.write = p.writes.blocking
		})
	}
	p.inheritLocks(now)
	p.giveUpExhausted()
	p.normalize()
	return p
}

func (p *Partition) loadedState(r sharestatecore.Range) state {
	switch {
	case r.State.Final():
		return state{status: finished}
	case r.State == sharestatecore.Archiving: // the reason is not stored
		return state{status: archiving, deliveries: max(r.Deliveries, 1), rejected: r.Deliveries < p.opts.DeliveryLimit}
	}
	s := state{status: available, deliveries: r.Deliveries, refunds: r.Refunds}
	if r.RetryAtMs != 0 && r.Deliveries > 0 {
		s.status = waiting
		s.retryAtMs = r.RetryAtMs
		s.dueAtMs = r.RetryAtMs
	}
	return s
}

// storedRange returns the span as the coordinator keeps it. All that is finished is stored alike, so
// that it merges there too.
//
// A successor does not deliver what is stored at the delivery limit. So the last attempt is counted only once
// it has been delivered, or leaders that each failed before sending a record could give it up.
func (p *Partition) storedRange(s *span) sharestatecore.Range {
	r := sharestatecore.Range{
		First: s.from, Last: s.to - 1, State: sharestatecore.Available,
		Deliveries: s.deliveries, Refunds: s.refunds, RetryAtMs: s.retryAtMs,
	}
	switch s.status {
	case reserved:
		r.Deliveries = min(s.deliveries, p.opts.DeliveryLimit-1)
	case archiving:
		r.State = sharestatecore.Archiving
	case finished:
		r.State = sharestatecore.Acknowledged
	}
	return r
}
