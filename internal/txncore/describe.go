package txncore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// Describe replies with the state of a transactional id.
func (s *Shard) Describe(id string, reply func(Description, error)) {
	t := s.transactions[id]
	if t == nil {
		s.afterCommit(nil, shard.RefuseWith(reply, ErrNotFound))
		return
	}
	d := t.summary()
	d.Partitions = slices.Clone(t.markers.unwritten)
	s.afterCommit(t, shard.ReplyWith(reply, d))
}

// List describes every id, in order, without its partitions. It does not wait for the journal, so
// it may show a step that is not yet committed.
func (s *Shard) List() []Description {
	list := make([]Description, 0, len(s.transactions))
	for _, t := range s.sorted() {
		list = append(list, t.summary())
	}
	return list
}

func (t *transaction) summary() Description {
	d := Description{ID: t.id, State: t.state, Producer: t.producer, Timeout: t.timeout}
	if t.startedMs != none {
		d.Started = time.UnixMilli(t.startedMs)
	}
	return d
}

// OldestOpen returns when the oldest open transaction began, or zero if none is open.
func (s *Shard) OldestOpen() time.Time {
	if s.open.Len() == 0 {
		return time.Time{}
	}
	return time.UnixMilli(s.open.Front().Value.(*transaction).startedMs)
}

// Outcomes is how transactions have ended.
type Outcomes struct {
	// Committed and Aborted count those that got their last marker.
	Committed, Aborted int64
	// TimedOut has the ids of those that the coordinator has decided to abort for their age.
	TimedOut []string
}

// TakeOutcomes returns the outcomes since it was last called.
func (s *Shard) TakeOutcomes() Outcomes {
	outcomes := s.outcomes
	s.outcomes = Outcomes{}
	return outcomes
}
