package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// Exactly once
//
// A transaction that commits a message's offset with its output makes the group's offset the record of
// whether the message was handled. Three rules keep that record true:
//
//   - The offset is sent under the member's generation, so the coordinator refuses a member that has been
//     replaced. The next owner reads only a stable offset, and so waits for a transaction that got in first.
//   - The member's own commits leave the partition alone from the call of CommitMessage until the outcome is
//     known, and the transaction waits for one that is in flight. Neither can then overwrite the other.
//   - The outcome decides whether the message is delivered again, whatever the handler returns. If Transact
//     could not learn it, the stable offset tells.

var (
	errPartitionLost = errors.New("its partition is no longer this member's")
	errNotCommitted  = errors.New("the handler returned nil, but the transaction that had its message was not committed")
)

// A txOutcome is what became of a transaction.
type txOutcome int

const (
	txAborted txOutcome = iota
	txCommitted
	txUnknown
)

// A delivery is one call of a consumer's handler.
type delivery struct {
	partition *ownedPartition
	in        topicIDPartition
	offset    int64
	// leaderEpoch is that of the record's batch.
	leaderEpoch int32

	// The member's mu guards the rest.

	// txEnded is nil unless a transaction has taken the message. It is closed once the latest to do so has
	// set the outcome.
	txEnded chan struct{}
	outcome txOutcome
	// returned is set once the handler has.
	returned bool
}

// CommitMessage has the transaction commit the group's offset past a message of [Broker.Consume]. What else
// the transaction writes then takes effect exactly once for that message. It must be called before the
// message's handler returns, and the transaction fails if the partition has gone to another member.
//
// From then on the transaction decides whether the message is handled. If it commits, the message is not
// delivered again, even if the handler fails. If it does not, the message is, even if the handler returns nil.
func (tx *Tx) CommitMessage(m Message) error {
	return tx.step(func() error {
		d := m.delivery
		if d == nil {
			return errors.New("commit a message: it did not come from Consume")
		}
		if slices.Contains(tx.deliveries, d) {
			return nil
		}
		if err := d.beginTransaction(); err != nil {
			return d.commitError(err)
		}
		tx.deliveries = append(tx.deliveries, d)
		tx.buffer.addDelivery(d)
		return nil
	})
}

// next returns the group's offset once the message is handled.
func (d *delivery) next() groupOffset { return groupOffset{d.offset + 1, d.leaderEpoch} }

func (d *delivery) commitError(cause error) error {
	return fmt.Errorf("commit the message at offset %d of %s in group %q: %w", d.offset, d.in.TopicPartition, d.partition.member.Group, cause)
}

func (d *delivery) beginTransaction() error {
	m := d.partition.member
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case d.returned:
		return errors.New("its handler has returned")
	case d.outcome != txAborted:
		return errors.New("another transaction has committed it, or may do so")
	case m.owned[d.in.TopicPartition] != d.partition:
		return errPartitionLost
	}
	d.txEnded = make(chan struct{})
	d.outcome = txUnknown
	d.partition.inTransaction = true
	return nil
}

// send adds the offset to a session's open transaction. During a rebalance it waits for the member to
// learn whether it keeps the partition.
func (d *delivery) send(ctx context.Context, s *txSession) error {
	err := d.partition.member.awaitCommit(ctx)
	if err == nil {
		err = s.retry(ctx, func() (again bool, err error) {
			who, err := d.membership()
			if err != nil {
				return false, err
			}
			again, err = s.sendOffsets(ctx, who, []topicIDPartition{d.in}, func(topicIDPartition) groupOffset { return d.next() })
			return again || isRebalance(err), err
		})
	}
	if err != nil {
		return d.commitError(err)
	}
	return nil
}

// membership returns what to commit the offset under.
func (d *delivery) membership() (coordinator.Membership, error) {
	m := d.partition.member
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.commitInDoubt {
		// That commit could arrive after this one and take the offset back. Under a new member id it is refused.
		m.rejoin()
		return m.who, errors.New("the consumer must first join its group again")
	}
	if m.owned[d.in.TopicPartition] != d.partition {
		return m.who, errPartitionLost
	}
	return m.who, nil
}

func (d *delivery) endTransaction(outcome txOutcome) {
	m := d.partition.member
	m.mu.Lock()
	defer m.mu.Unlock()
	d.outcome = outcome
	close(d.txEnded)
}

// finish takes the handler's result, and reports whether the message is handled. It returns the handler's
// error, or one of its own if that is nil and the message is not handled.
func (d *delivery) finish(ctx context.Context, result error) (handled bool, err error) {
	p, m := d.partition, d.partition.member
	m.mu.Lock()
	d.returned = true
	txEnded := d.txEnded
	m.mu.Unlock()
	if txEnded == nil {
		return result == nil, result
	}
	<-txEnded // the handler may have left it running on another goroutine
	handled = d.outcome == txCommitted
	if d.outcome == txUnknown {
		if handled, err = d.wasCommitted(ctx); err != nil {
			return false, errors.Join(result, err) // the partition's next owner finds out
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	p.inTransaction = false
	if handled {
		p.handled, p.committed = d.next(), d.next()
		return true, result
	}
	m.signalProgress() // for the records before this one
	if result == nil {
		result = errNotCommitted
	}
	return false, result
}

// wasCommitted asks the coordinator for the transaction's outcome. If it cannot tell, the partition is read
// no further.
func (d *delivery) wasCommitted(ctx context.Context) (bool, error) {
	m := d.partition.member
	stable, err := m.router.stableOffset(ctx, m.Group, d.in)
	if err != nil {
		d.partition.stopReading()
		if ctx.Err() == nil && !errors.Is(err, controller.ErrUnknownTopic) {
			m.rejoin()
		}
		return false, err
	}
	return stable == d.next(), nil
}
