package txncore

import (
	"time"

	"github.com/brokerkit/brokerkit"
)

// An entry is the state of a transactional id, as one record stores it. It is never modified
// once stored, and neither is its list of partitions.
type entry struct {
	state    State
	producer Producer
	protocol Protocol
	timeout  time.Duration
	// partitions is sorted, and is empty unless the state is open.
	partitions []brokerkit.TopicPartition
	// These are in Unix milliseconds.
	startedMs, updatedMs int64

	// previousID is the producer id that ran out of epochs before this one, or none.
	previousID int64
	// nextID is the producer id that takes over when this transaction completes, or none.
	nextID int64
	// previousEpoch is the epoch that the holder had before the last raise. It is none if the raise
	// was for a new holder, and once the holder has begun a transaction with the new epoch.
	previousEpoch int16
}

// previous returns what the holder may still take itself to be, because it timed out or an answer
// was lost.
func (e entry) previous() Producer {
	switch {
	case e.previousEpoch == none:
		return noProducer
	case e.producer.Epoch == 0:
		return Producer{e.previousID, e.previousEpoch}
	}
	return Producer{e.producer.ID, e.previousEpoch}
}

// withProducerID returns e with a new producer id, in place of one whose epochs have run out.
func (e entry) withProducerID(id int64) entry {
	e.previousID = e.producer.ID
	e.producer = Producer{ID: id}
	e.nextID = none
	return e
}

// completed returns what e will be once its markers are written, or e itself if it awaits none.
// Requests are judged against that, since the outcome of a prepared transaction is settled.
func (e entry) completed() entry {
	switch e.state {
	case PrepareCommit:
		e.state = CompleteCommit
	case PrepareAbort:
		e.state = CompleteAbort
	default:
		return e
	}
	e.partitions = nil
	if e.nextID != none {
		e = e.withProducerID(e.nextID)
	}
	return e
}

// checkHolder returns nil if p may act for the id.
func (e entry) checkHolder(p Producer) error {
	switch {
	case p.ID != e.producer.ID && (p.ID != e.previousID || p.ID == none):
		return ErrProducerIDMismatch
	case p != e.producer, p.Epoch > LastEpoch:
		return ErrFenced
	}
	return nil
}
