package txncore

import (
	"fmt"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// End commits or aborts the producer's transaction. It replies once the decision is committed,
// and the markers follow.
//
// When no transaction is ongoing, a request either repeats the last end or is new:
//
//   - A repeat succeeds if it asks for the outcome that there was. Under [V2] it has the epoch from
//     before that end, and waits for the markers. Under [Classic] every request is taken for one,
//     and none waits, since it could then be taken for the end of the next transaction.
//   - A new abort succeeds and raises the epoch, since the producer cannot know whether one of its
//     writes will yet begin a transaction. A new commit has nothing to commit, and fails.
func (s *Shard) End(req EndRequest, reply func(Ended, error)) {
	t, err := s.heldBy(req.ID, req.Producer)
	switch {
	case t != nil && req.Protocol == V2 && t.completed().endedBy(req.Producer):
		s.repeatEnd(t, req, reply)
	case err != nil:
		s.afterCommit(t, shard.RefuseWith(reply, err))
	case t.state == Ongoing:
		s.prepare(t, req, reply)
	case req.Protocol != V2:
		s.repeatEnd(t, req, reply)
	case req.Commit:
		s.afterCommit(t, shard.RefuseWith(reply, fmt.Errorf("%w: there is no transaction to commit", ErrInvalidState)))
	case t.state.prepared():
		s.awaitMarkers(t, func() { s.End(req, reply) }, func(err error) { reply(Ended{}, err) })
	default:
		s.prepare(t, req, reply)
	}
}

// endedBy reports whether the last transaction was p's, and ended with a raise of p's epoch. If a
// new holder ended it, p must not learn the new epoch.
func (e entry) endedBy(p Producer) bool {
	return (e.state == CompleteCommit || e.state == CompleteAbort) && p != noProducer && p == e.previous()
}

func (s *Shard) repeatEnd(t *transaction, req EndRequest, reply func(Ended, error)) {
	now := t.completed()
	wanted := CompleteAbort
	if req.Commit {
		wanted = CompleteCommit
	}
	switch {
	case now.state != wanted:
		s.afterCommit(t, shard.RefuseWith(reply, fmt.Errorf("%w: it is %v", ErrInvalidState, now.state)))
	case t.state.prepared() && req.Protocol == V2:
		s.awaitMarkers(t, func() { s.End(req, reply) }, func(err error) { reply(Ended{}, err) })
	case now.producer.Epoch <= LastEpoch:
		s.afterCommit(t, shard.ReplyWith(reply, Ended{Producer: now.producer}))
	default:
		// A timeout has used the epoch that no producer may have.
		id, ok := s.newProducerID()
		if !ok {
			reply(Ended{}, ErrNoProducerID)
			return
		}
		next := now.withProducerID(id)
		s.store(t, next, shard.ReplyWith(reply, Ended{Producer: next.producer, Wrote: true}))
	}
}

// prepare stores the decision that req asks for.
func (s *Shard) prepare(t *transaction, req EndRequest, reply func(Ended, error)) {
	next := t.entry
	if next.state != Ongoing {
		next.startedMs = s.Now().UnixMilli()
	}
	next.state = PrepareAbort
	if req.Commit {
		next.state = PrepareCommit
	}
	next.protocol = req.Protocol
	if req.Protocol == V2 {
		next.previousEpoch = next.producer.Epoch
		next.producer.Epoch++
	}
	if next.producer.Epoch > LastEpoch {
		// The markers take the old producer id's last epoch, and the producer goes on with a new id.
		id, ok := s.newProducerID()
		if !ok {
			reply(Ended{}, ErrNoProducerID)
			return
		}
		next.nextID = id
	}
	s.decide(t, next, shard.ReplyWith(reply, Ended{Producer: next.completed().producer, Wrote: true}))
}
