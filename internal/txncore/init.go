package txncore

import (
	"cmp"
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
)

// Init gives a transactional id to a producer, and fences the one that had it. It aborts an open
// transaction, and waits for its markers.
func (s *Shard) Init(req InitRequest, reply func(Producer, error)) {
	if err := cmp.Or(checkID(req.ID), s.checkTimeout(req.Timeout)); err != nil {
		reply(Producer{}, err)
		return
	}
	t := s.transactions[req.ID]
	if t == nil {
		s.raiseEpoch(s.newTransaction(req.ID), req.Timeout, none, reply)
		return
	}
	now := t.completed()
	claimed := req.Previous
	isHolder := claimed != nil && now.checkHolder(*claimed) == nil
	isRetry := claimed != nil && *claimed != noProducer && *claimed == now.previous()
	previousEpoch := int16(none)
	if claimed != nil {
		previousEpoch = claimed.Epoch
	}
	again := func() { s.Init(req, reply) }
	fail := func(err error) { reply(Producer{}, err) }

	switch {
	case claimed != nil && !isHolder && !isRetry:
		s.afterCommit(t, shard.RefuseWith(reply, ErrFenced))
	case t.state == Ongoing:
		s.fence(t, previousEpoch, func(err error) {
			if err != nil {
				fail(err)
				return
			}
			s.awaitMarkers(t, again, fail)
		})
	case t.state.prepared():
		s.awaitMarkers(t, again, fail)
	case isRetry && t.producer.Epoch <= LastEpoch:
		// The epoch has been raised for this producer already.
		s.storeEmpty(t, t.entry, req.Timeout, reply)
	default:
		s.raiseEpoch(t, req.Timeout, previousEpoch, reply)
	}
}

// raiseEpoch answers with the next epoch, or with a new producer id if there is no next.
func (s *Shard) raiseEpoch(t *transaction, timeout time.Duration, previousEpoch int16, reply func(Producer, error)) {
	next := t.entry
	next.previousEpoch = previousEpoch
	if err := s.checkGrowth(t, next); err != nil {
		reply(Producer{}, err)
		return
	}
	if next.producer.ID != none && next.producer.Epoch < LastEpoch {
		next.producer.Epoch++
	} else {
		id, ok := s.newProducerID()
		if !ok {
			reply(Producer{}, ErrNoProducerID)
			return
		}
		next = next.withProducerID(id)
	}
	s.storeEmpty(t, next, timeout, reply)
}

func (s *Shard) storeEmpty(t *transaction, next entry, timeout time.Duration, reply func(Producer, error)) {
	next.state = Empty
	next.timeout = timeout.Truncate(time.Millisecond)
	next.startedMs = none
	s.store(t, next, shard.ReplyWith(reply, next.producer))
}

// fence aborts the ongoing transaction in a new epoch, so that its markers shut its producer out of
// each partition. That needs no new producer id, since one epoch is always kept for it.
func (s *Shard) fence(t *transaction, previousEpoch int16, done func(error)) {
	next := t.entry
	next.state = PrepareAbort
	next.producer.Epoch++
	next.protocol = V2 // the producer may go on in this epoch, which a late marker must then leave alone
	next.previousEpoch = previousEpoch
	s.decide(t, next, done)
}
