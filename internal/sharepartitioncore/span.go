package sharepartitioncore

import "math"

const endless = math.MaxInt64

type status int8

const (
	available status = iota
	// reserved is for an acquisition that waits for its write.
	reserved
	acquired
	// waiting is for a record that was released, until its backoff is over.
	waiting
	// archiving is for a record that waits to become a dead letter.
	archiving
	// finished is for what was accepted or given up, and for offsets that have nothing to deliver.
	finished
)

// A span is the offsets from one to just below another, all in the same state.
type span struct {
	from, to int64
	state
	// write is the first that has the span's last change to the stored state.
	write WriteID
}

type state struct {
	status status
	// deliveries includes one that is reserved. It is zero once the span is finished, so that all
	// finished neighbours merge.
	deliveries int16
	// refunds counts the deliveries that were taken back out of deliveries.
	refunds int16
	// rejected says why a span is archiving, and cause is what its last member said, if anything.
	rejected bool
	cause    string
	// retryAtMs is when the backoff ends, as it is stored. dueAtMs is the same, unless this leader has
	// brought it forward. Both are set from the release until the next acquisition.
	retryAtMs, dueAtMs int64
	// lock is set while the span is reserved or acquired.
	lock *lock
}

func (s *span) len() int64 { return s.to - s.from }

// normalize ends every event that changes spans. It merges neighbours that are alike, and moves the
// start offset past what is finished.
func (p *Partition) normalize() { p.load = p.spans.normalize() }

// store gives a span a state that must reach the coordinator.
func (p *Partition) store(s *span, to state) {
	s.state = to
	s.write = p.writes.changed()
}

func (p *Partition) finish(s *span) { p.store(s, state{status: finished}) }

// skip finishes with the offsets in an interval that are available or waiting, and returns how many there were.
func (p *Partition) skip(from, to int64) (skipped int64) {
	p.spans.editOffsets(from, to, func(s *span) {
		if s.status == available || s.status == waiting {
			skipped += s.len()
			p.finish(s)
		}
	})
	return skipped
}

// release is the only way back to available for what was delivered, so none misses the limit.
func (p *Partition) release(s *span) {
	if p.opts.DeliveryLimit == NoDeliveryLimit {
		s.deliveries = min(s.deliveries, NoDeliveryLimit-1)
	}
	if s.deliveries < p.opts.DeliveryLimit {
		s.state = state{status: available, deliveries: s.deliveries, refunds: s.refunds}
		return
	}
	p.counts.Exhausted += s.len()
	p.giveUp(s, false)
}

func (p *Partition) giveUp(s *span, rejected bool) {
	if p.opts.DeadLetters {
		p.store(s, state{status: archiving, deliveries: s.deliveries, rejected: rejected})
	} else {
		p.finish(s)
	}
}
