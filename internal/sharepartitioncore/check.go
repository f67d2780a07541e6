package sharepartitioncore

import (
	"errors"
	"fmt"
)

// Check returns an error if an invariant is broken. It is for use between events.
func (p *Partition) Check() error {
	var total load
	var previous *span
	for s := range p.spans.read(0, anyChunk) {
		if err := p.checkSpan(previous, s); err != nil {
			return fmt.Errorf("offsets %d to %d, in state %+v: %w", s.from, s.to-1, s.state, err)
		}
		total.add(s.load())
		previous = s
	}
	for i, c := range p.spans.chunks {
		switch n := len(c.spans); {
		case c.dirty || c.summary != summarize(c.spans):
			return fmt.Errorf("the summary of chunk %d is out of date", i)
		case n > maxChunkSpans || n < minChunkSpans && i < len(p.spans.chunks)-1:
			return fmt.Errorf("chunk %d has %d spans", i, n)
		}
	}
	switch last := p.spans.last(); {
	case last.to != endless || last.state != (state{}):
		return fmt.Errorf("the last span is %+v", last)
	case total != p.load:
		return fmt.Errorf("the load is %+v, but is counted as %+v", total, p.load)
	case p.writes.inFlight == 0 && !p.writes.wanted && !p.IsStored(p.writes.latest()):
		return errors.New("a change is not stored, and no write will have it")
	}
	return nil
}

func (p *Partition) checkSpan(previous, s *span) error {
	held := s.status == reserved || s.status == acquired
	switch {
	case s.from >= s.to || previous != nil && s.from != previous.to:
		return errors.New("they do not follow the span before")
	case previous == nil && s.status == finished || previous != nil && s.state == previous.state:
		return errors.New("they should have been merged")
	case held != (s.lock != nil):
		return errors.New("only what is held has a lock")
	case s.status != available && (s.status == finished) != (s.deliveries == 0):
		return errors.New("the delivery count does not fit the status")
	case (s.status == available || s.status == waiting) && s.deliveries >= p.opts.DeliveryLimit:
		return errors.New("they are available at the delivery limit")
	}
	return nil
}
