package sharepartitioncore

import (
	"errors"
	"fmt"
)

// Check returns an error if an invariant is broken. It is for use between events.
func (p *Partition) Check() error {
	var inFlight, backedOff int64
	for i := range p.spans {
		s := &p.spans[i]
		if err := p.checkSpan(i); err != nil {
			return fmt.Errorf("offsets %d to %d, in state %+v: %w", s.from, s.to-1, s.state, err)
		}
		if s.deliveries > 0 {
			inFlight += s.len()
		}
		if s.retryAtMs != 0 {
			backedOff += s.len()
		}
	}
	switch last := p.spans[len(p.spans)-1]; {
	case last.to != endless || last.state != (state{}):
		return fmt.Errorf("the last span is %+v", last)
	case inFlight != p.inFlight:
		return fmt.Errorf("%d offsets are in flight, but %d are counted", inFlight, p.inFlight)
	case backedOff != p.backedOff:
		return fmt.Errorf("%d offsets have backed off, but %d are counted", backedOff, p.backedOff)
	case p.writes.inFlight == 0 && !p.writes.wanted && !p.IsStored(p.writes.latest()):
		return errors.New("a change is not stored, and no write will have it")
	}
	return nil
}

func (p *Partition) checkSpan(i int) error {
	s := &p.spans[i]
	held := s.status == reserved || s.status == acquired
	switch {
	case s.from >= s.to || i > 0 && s.from != p.spans[i-1].to:
		return errors.New("they do not follow the span before")
	case i == 0 && s.status == finished || i > 0 && s.state == p.spans[i-1].state:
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
