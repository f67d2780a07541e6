package txncore

import (
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// Add puts partitions, all or none, in the producer's transaction, which it begins if none is open.
// The reply says whether the request's own record was committed, which confirms the coordinator.
// The shard keeps req.Partitions until it replies.
func (s *Shard) Add(req AddRequest, reply func(wrote bool, err error)) {
	t, err := s.heldBy(req.ID, req.Producer)
	switch {
	case err != nil:
		s.afterCommit(t, shard.RefuseWith(reply, err))
	case t.state.prepared():
		s.awaitMarkers(t, func() { s.Add(req, reply) }, func(err error) { reply(false, err) })
	case t.state == Ongoing && t.has(req.Partitions):
		s.afterCommit(t, shard.ReplyWith(reply, false))
	default:
		next := s.withPartitions(t.entry, req)
		if err := s.checkGrowth(t, next); err != nil {
			reply(false, err)
			return
		}
		s.store(t, next, shard.ReplyWith(reply, true))
	}
}

func (s *Shard) withPartitions(e entry, req AddRequest) entry {
	if e.state != Ongoing {
		e.state = Ongoing
		e.startedMs = s.Now().UnixMilli()
	}
	e.protocol = req.Protocol
	e.previousEpoch = none
	all := slices.Concat(e.partitions, req.Partitions)
	slices.SortFunc(all, brokerkit.TopicPartition.Compare)
	e.partitions = slices.Compact(all)
	if len(e.partitions) < len(all)/2 {
		e.partitions = slices.Clone(e.partitions) // or repeats would take memory that is not counted
	}
	return e
}

// Verify succeeds if the producer's transaction is ongoing and has all the partitions.
func (s *Shard) Verify(req AddRequest, reply func(struct{}, error)) {
	t, err := s.heldBy(req.ID, req.Producer)
	if err == nil && (t.state != Ongoing || !t.has(req.Partitions)) {
		err = fmt.Errorf("%w: the transaction is %v", ErrNotAdded, t.state)
	}
	s.afterCommit(t, shard.RefuseWith(reply, err))
}

// heldBy returns the id's transaction if there is one, and an error unless p holds the id.
func (s *Shard) heldBy(id string, p Producer) (*transaction, error) {
	t := s.transactions[id]
	if t == nil {
		if err := checkID(id); err != nil {
			return nil, err
		}
		return nil, ErrProducerIDMismatch
	}
	return t, t.completed().checkHolder(p)
}

func (e entry) has(partitions []brokerkit.TopicPartition) bool {
	for _, p := range partitions {
		if _, found := slices.BinarySearchFunc(e.partitions, p, brokerkit.TopicPartition.Compare); !found {
			return false
		}
	}
	return true
}
