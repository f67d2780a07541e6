package txncore

import (
	"fmt"
	"time"
)

// resetTimer sets the timer for the state that t has just entered.
func (s *Shard) resetTimer(t *transaction) {
	switch {
	case t.state == Ongoing:
		s.SetTimer(&t.timer, s.remaining(t.startedMs, t.timeout))
	case t.state.prepared():
		// The decision's commit sends the markers, unless its wait times out first.
		s.SetTimer(&t.timer, s.opts.CommitTimeout)
	default:
		s.SetTimer(&t.timer, s.remaining(t.updatedMs, s.opts.IDExpiration))
	}
}

// remaining returns what is left of a period. It is never more than the whole, even if the period
// began by the clock of a coordinator that was ahead.
func (s *Shard) remaining(sinceMs int64, period time.Duration) time.Duration {
	elapsed := s.Now().Sub(time.UnixMilli(sinceMs))
	return period - min(max(elapsed, 0), period)
}

// timerFired does the task that t's state has.
func (s *Shard) timerFired(t *transaction) {
	if t.state.prepared() && s.IsCommitted(t) {
		t.markers.attempt = 0 // a report that is still to come is given up
		s.sendMarkersIfDecided(t)
		return
	}
	s.retryLater(t) // a write that is appended sets the timer anew
	switch {
	case t.state == Ongoing:
		s.timeOut(t)
	case t.state.prepared():
		// The decision has yet to be committed.
	case t.unrecorded:
		s.store(t, t.entry, func(error) {})
	default:
		s.store(t, entry{state: Dead}, func(error) {})
	}
}

func (s *Shard) retryLater(t *transaction) {
	s.SetTimer(&t.timer, s.opts.RetryBackoff<<t.failures)
	if 1<<t.failures < maxBackoffFactor {
		t.failures++
	}
}

// timeOut aborts a transaction that has been open for too long. Its producer is fenced, but may
// get a new epoch from Init as long as no other has taken the id.
func (s *Shard) timeOut(t *transaction) {
	s.fence(t, t.producer.Epoch, func(err error) {
		if err == nil {
			s.outcomes.TimedOut = append(s.outcomes.TimedOut, t.id)
		}
	})
}

// checkTimeout refuses a timeout that a producer may not ask for.
func (s *Shard) checkTimeout(timeout time.Duration) error {
	if limit := min(s.opts.MaxTimeout, maxStoredTimeout); timeout < time.Millisecond || timeout > limit {
		return fmt.Errorf("%w: %v is not between 1ms and %v", ErrInvalidTimeout, timeout, limit)
	}
	return nil
}

// maxStoredTimeout is the longest timeout that a record can hold.
const maxStoredTimeout = (1<<31 - 1) * time.Millisecond
