package history

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// Shares follows what becomes of each record that the share group consumes. It is not safe for
// concurrent use.
//
// Answers can be lost or late. So a record may reach the dead-letter topic though no client saw it,
// and an acknowledgement binds the brokers only once it is confirmed, for requests sent afterwards.
// As in Kafka, one of an offset below the start offset is confirmed and changes nothing. So a client
// whose lock has run out may be confirmed for a record that another has finished, or that is gone.
type Shares struct {
	logs map[string]*sharedLog
	now  time.Duration
	// delivered has the time of each client's latest delivery from each log.
	delivered map[owned]time.Duration
	// locked has the times from a delivery to the sending of an acknowledgement that was confirmed.
	locked []span
	found  []Anomaly
}

type sharedLog struct {
	Policy
	name    string
	records map[int64]*sharedRecord
	sent    map[string]time.Duration // by value
	newest  map[string]int64         // by key
	// starts has the events in which the start offset rose.
	starts []Event
	// hasFinal is set once the committed records of a log of transactions are known.
	hasFinal bool
}

type sharedRecord struct {
	Record
	// due is set if its producer was acknowledged, or its transaction committed.
	due        bool
	deliveries []delivery
	// mayBeAccepted is set if any client has asked to accept it.
	mayBeAccepted bool
	// ended is Accepted, Rejected, or at the limit Released, once that was confirmed at endedAt.
	ended        Kind
	endedAt      time.Duration
	deadLettered bool
}

type delivery struct {
	at    time.Duration
	count int16
}

// NewShares returns the shares of an empty history.
func NewShares() *Shares {
	return &Shares{logs: map[string]*sharedLog{}, delivered: map[owned]time.Duration{}}
}

func (s *Shares) report(class Class, format string, args ...any) {
	s.found = append(s.found, Anomaly{class, fmt.Sprintf(format, args...)})
}

// Take follows the next event.
func (s *Shares) Take(e Event) {
	s.now = e.At
	if e.Kind == Created && e.Policy.Shared() {
		s.logs[e.Log] = &sharedLog{
			Policy: e.Policy, name: e.Log,
			records: map[int64]*sharedRecord{}, sent: map[string]time.Duration{}, newest: map[string]int64{},
		}
	}
	l := s.logs[e.Log]
	if l == nil {
		return
	}
	switch e.Kind {
	case Sent:
		for _, r := range e.Records {
			l.sent[r.Value] = e.At
		}
	case Acked, FinalCommitted:
		l.hasFinal = l.hasFinal || e.Kind == FinalCommitted
		for _, r := range e.Records {
			l.record(r).due = true
			l.newest[r.Key] = max(l.newest[r.Key], r.Offset)
		}
	case Delivered:
		s.delivered[owned{e.Client, e.Log}] = e.At
		for _, r := range e.Records {
			s.deliver(l, e, r)
		}
	case Accepting:
		for _, r := range e.Records {
			l.record(r).mayBeAccepted = true
		}
	case Accepted, Released, Rejected:
		s.locked = append(s.locked, span{s.delivered[owned{e.Client, e.Log}], e.Began})
		for _, r := range e.Records {
			l.confirm(e, r)
		}
	case DeadLettered:
		for _, r := range e.Records {
			l.record(r).deadLettered = true
		}
	case ShareStart:
		s.moveStart(l, e)
	}
}

func (l *sharedLog) record(r Record) *sharedRecord {
	if l.records[r.Offset] == nil {
		l.records[r.Offset] = &sharedRecord{Record: r}
	}
	return l.records[r.Offset]
}

func (s *Shares) deliver(l *sharedLog, e Event, r Record) {
	state := l.record(r)
	report := func(class Class, why string) {
		s.report(class, "%s was given offset %d of %s at %v, as delivery %d, %s", e.Client, r.Offset, l.name, e.At, r.Deliveries, why)
	}
	if r.Deliveries > l.Share.DeliveryLimit {
		report(PastLimit, fmt.Sprint("and the limit is ", l.Share.DeliveryLimit))
	}
	if state.ended != "" && state.endedAt < e.Began {
		class := Redelivered
		if state.ended == Released {
			class = PastLimit
		}
		report(class, fmt.Sprintf("and it was %s at %v", state.ended, state.endedAt))
	}
	for _, earlier := range state.deliveries {
		// The last attempt is stored only after it is sent, so a failover may repeat it.
		repeated := r.Deliveries == earlier.count && r.Deliveries < l.Share.DeliveryLimit
		if repeated || r.Deliveries < earlier.count && earlier.at < e.Began {
			report(Uncounted, fmt.Sprintf("and delivery %d was at %v", earlier.count, earlier.at))
		}
	}
	state.deliveries = append(state.deliveries, delivery{e.At, r.Deliveries})
}

func (l *sharedLog) confirm(e Event, r Record) {
	state := l.record(r)
	if state.ended == "" && (e.Kind != Released || r.Deliveries >= l.Share.DeliveryLimit) {
		state.ended = e.Kind
		state.endedAt = e.At
	}
}

func (s *Shares) moveStart(l *sharedLog, e Event) {
	switch n := len(l.starts); {
	case n == 0 || e.Offset > l.starts[n-1].Offset:
		l.starts = append(l.starts, e)
	case e.Offset < l.starts[n-1].Offset:
		s.report(StartWentBack, "it was %d in %s at %v, and %d at %v", l.starts[n-1].Offset, l.name, l.starts[n-1].At, e.Offset, e.At)
	}
}

// mayBeGone reports whether compaction or retention could have removed a record by the time that
// the group went past it.
func (s *Shares) mayBeGone(l *sharedLog, r *sharedRecord) bool {
	passed := s.now
	i, _ := slices.BinarySearchFunc(l.starts, r.Offset+1, func(e Event, offset int64) int { return int(e.Offset - offset) })
	if i < len(l.starts) {
		passed = l.starts[i].At
	}
	return l.Compacted && l.newest[r.Key] > r.Offset || l.Retention > 0 && passed-l.sent[r.Value] >= l.Retention
}

// each visits every record, in order.
func (s *Shares) each(visit func(*sharedLog, *sharedRecord)) {
	for _, name := range slices.Sorted(maps.Keys(s.logs)) {
		l := s.logs[name]
		for _, offset := range slices.Sorted(maps.Keys(l.records)) {
			visit(l, l.records[offset])
		}
	}
}

// Unfinished returns the records that have yet to be accepted or found in the dead-letter topic.
func (s *Shares) Unfinished() (all []Anomaly) {
	s.each(func(l *sharedLog, r *sharedRecord) {
		switch {
		case r.deadLettered, s.mayBeGone(l, r):
		case r.ended == Rejected:
			all = append(all, Anomaly{NoDeadLetter, fmt.Sprintf("offset %d of %s, rejected at %v", r.Offset, l.name, r.endedAt)})
		case r.due && !r.mayBeAccepted:
			all = append(all, Anomaly{Dropped, fmt.Sprintf("offset %d of %s (delivered %d times)", r.Offset, l.name, len(r.deliveries))})
		}
	})
	return all
}

func (s *Shares) judge(v *Verdict) {
	s.each(func(l *sharedLog, r *sharedRecord) {
		if l.hasFinal && len(r.deliveries) > 0 && !r.due {
			s.report(AbortedDelivered, "%q at offset %d of %s", r.Value, r.Offset, l.name)
		}
	})
	if !v.cutShort {
		s.found = append(s.found, s.Unfinished()...)
	}
	for _, a := range s.found {
		v.report(a.Class, "%s", a.Detail)
	}
	v.FaultsWhileLocked = v.faultsDuring(s.locked)
}
