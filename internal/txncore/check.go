package txncore

import (
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// Check returns an error if an invariant is broken. It is for use between the events of a shard
// that has started.
func (s *Shard) Check() error {
	var usage Usage
	timers := 0
	for _, t := range s.sorted() {
		if err := s.checkTransaction(t); err != nil {
			return fmt.Errorf("transactional id %q in state %v: %w", t.id, t.state, err)
		}
		usage = usage.Plus(usageOf(t.id, t.entry))
		timers += 1 + len(t.waiting)
	}
	switch {
	case usage != s.usage || usage.Open != int64(s.open.Len()):
		return fmt.Errorf("usage is %+v, but is counted as %+v with %d open", usage, s.usage, s.open.Len())
	case timers != s.RunningTimers():
		return fmt.Errorf("%d timers run, and %d should", s.RunningTimers(), timers)
	case len(s.resumed) > 0:
		return errors.New("a resumed request has not run")
	}
	return nil
}

func (s *Shard) checkTransaction(t *transaction) error {
	switch {
	case !t.timer.Running():
		return errors.New("its timer is stopped")
	case t.producer.ID < 0 || t.producer.Epoch < 0:
		return fmt.Errorf("its producer is %+v", t.producer)
	case t.producer.Epoch > LastEpoch && (t.state == Empty || t.state == Ongoing):
		return errors.New("a producer holds the epoch that is kept for fencing")
	case !t.state.Open() && len(t.partitions) > 0:
		return errors.New("it has partitions")
	case !slices.IsSortedFunc(t.partitions, brokerkit.TopicPartition.Compare):
		return errors.New("its partitions are out of order")
	case !t.state.prepared() && (len(t.waiting) > 0 || t.markers.attempt != 0 || t.nextID != none):
		return errors.New("it has what only a prepared transaction may")
	case t.markers.attempt != 0 && !s.IsCommitted(t):
		return errors.New("markers were sent before the decision was committed")
	}
	return nil
}
