package broker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
)

// Transactions in plain Go
//
// A [Tx] is a Kafka transaction under KIP-890. An open transaction holds back every reader of its
// partitions, so a Tx opens it as late as it can. It buffers what the caller gives it, and only when
// the caller's function has returned does it take a transactional id, write the buffer and commit.
// It follows that:
//
//   - A function that is slow, or that fails, costs the cluster nothing.
//   - The coordinator can be given a short timeout, so readers do not wait long if this broker dies.
//   - If the coordinator aborts the transaction, as it does when a failover outlasts that timeout,
//     the buffer can be written again in a new one.
//
// A transaction that outgrows the buffer is written as it goes, and has none of these advantages.
//
// transact_buffer.go has the buffer, transact_session.go the requests, and transact_pool.go the ids.

const (
	// maxTxBufferBytes is how much a transaction buffers before it begins to write.
	maxTxBufferBytes = 4 << 20
	// bufferedTxTimeout is the coordinator's timeout for a transaction that is written all at once.
	// One that has outgrown its buffer gets minLargeTxTimeout, or more if its context allows.
	bufferedTxTimeout, minLargeTxTimeout = 10 * time.Second, time.Minute
	// maxTxAttempts bounds how often the same buffer is written.
	maxTxAttempts = 3
)

var errTxEnded = errors.New("broker: the transaction has ended")

// A Tx is the transaction of one call of [Broker.Transact], and ends with that call. It is safe for
// concurrent use. Once one of its methods has failed, the transaction cannot commit.
type Tx struct {
	broker *Broker
	ctx    context.Context
	// lock guards the rest. It is a channel because it is held across requests.
	lock chan struct{}

	buffer txBuffer
	// session is nil until the first write.
	session *txSession
	// deliveries has those of the messages that were given to CommitMessage.
	deliveries []*delivery
	// err is the first failure, or errTxEnded.
	err error
}

// Transact calls do, and commits all that it gives to tx in one transaction. Readers of committed
// records see all of it or none. It carries on through failovers until ctx ends, and calls do only once.
//
// If do returns an error, the transaction is aborted and Transact returns that error. A panic aborts it
// too, and continues. Any other error matches either [ErrNotWritten] or [ErrOutcomeUnknown]. A
// refusal also matches its code in package kerr.
//
// It returns once the commit has reached every partition, so a read that follows finds the records,
// unless an earlier transaction is still open there. It does not wait long for a partition that is offline.
func (b *Broker) Transact(ctx context.Context, do func(tx *Tx) error) error {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	tx := &Tx{broker: b, ctx: ctx, lock: make(chan struct{}, 1)}
	defer tx.end()
	if err := tx.step(func() error { return nil }); err != nil {
		return err
	}
	if err := do(tx); err != nil {
		return err
	}
	return tx.step(tx.commitLocked)
}

// Produce adds records to the transaction. It places them as [Broker.Produce] does, and copies them.
func (tx *Tx) Produce(topic string, records ...Record) error {
	return tx.produce(topic, nil, records)
}

// ProduceTo is like [Tx.Produce], but places the records as [Broker.ProduceTo] does.
func (tx *Tx) ProduceTo(topic string, partition int32, records ...Record) error {
	return tx.produce(topic, &partition, records)
}

func (tx *Tx) produce(topic string, chosen *int32, records []Record) error {
	return tx.step(func() error {
		if len(records) == 0 {
			return nil
		}
		parts, err := tx.broker.producer.splitByPartition(tx.ctx, topic, chosen, records)
		if err != nil {
			return fmt.Errorf("produce to %q: %w", topic, err)
		}
		for _, part := range parts {
			tx.buffer.addRecords(part)
		}
		return tx.flushIfFullLocked()
	})
}

// CommitOffset has the transaction commit a group's offset in a partition. The offset is that of the
// next record to consume. [Broker.CommittedOffset] reads it back. In a handler of [Broker.Consume], use
// [Tx.CommitMessage] instead.
//
// For a member of the group, the transaction fails if the member has been removed or its generation
// has passed. With [coordinator.Standalone] nothing is checked, so the program itself must make sure
// that the partition has only one consumer at a time.
func (tx *Tx) CommitOffset(who coordinator.Membership, topic string, partition int32, offset int64) error {
	return tx.step(func() error {
		in, err := tx.broker.findPartition(tx.ctx, brokerkit.TopicPartition{Topic: topic, Partition: partition})
		if err == nil && offset < 0 {
			err = fmt.Errorf("%d is not an offset", offset)
		}
		if err != nil {
			return fmt.Errorf("commit the offset of group %q in %s: %w", who.Group, in.TopicPartition, err)
		}
		tx.buffer.addOffset(who, in, offset)
		return tx.flushIfFullLocked()
	})
}

// step runs one operation, unless the transaction has failed or ended. It remembers a failure.
func (tx *Tx) step(operation func() error) error {
	tx.lock <- struct{}{}
	defer func() { <-tx.lock }()
	if tx.err != nil {
		return tx.err
	}
	err := context.Cause(tx.ctx)
	if err == nil {
		err = operation()
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrOutcomeUnknown):
		tx.err = fmt.Errorf("broker: %w", err)
	default:
		tx.err = fmt.Errorf("broker: transaction: %w: %w", ErrNotWritten, err)
	}
	return tx.err
}

func (tx *Tx) flushIfFullLocked() error {
	if tx.buffer.bytes < maxTxBufferBytes {
		return nil
	}
	timeout := minLargeTxTimeout
	if deadline, ok := tx.ctx.Deadline(); ok {
		timeout = max(timeout, time.Until(deadline))
	}
	return tx.flushLocked(timeout, func() error { return tx.session.write(tx.ctx, &tx.buffer) })
}

func (tx *Tx) commitLocked() error {
	if tx.session == nil && tx.buffer.bytes == 0 {
		tx.err = errTxEnded
		return nil
	}
	err := tx.flushLocked(bufferedTxTimeout, func() error {
		if err := tx.session.write(tx.ctx, &tx.buffer); err != nil {
			return err
		}
		return tx.session.commit(tx.ctx)
	})
	if err == nil {
		tx.err = errTxEnded // at once, so that no other goroutine begins another in the same session
	}
	return err
}

// flushLocked calls send, which writes the buffer, and then empties the buffer. The first flush
// opens the transaction, with the given timeout.
func (tx *Tx) flushLocked(timeout time.Duration, send func() error) (err error) {
	defer func() { tx.buffer = txBuffer{} }()
	if tx.session != nil {
		return send()
	}
	if tx.session, err = tx.broker.txSessions.acquire(tx.ctx); err != nil {
		return err
	}
	// The buffer still holds the whole transaction, so an attempt that is aborted can be made again.
	for attempt := 1; ; attempt++ {
		if err := tx.session.begin(tx.ctx, timeout); err != nil {
			return err
		}
		err := send()
		if !wasAborted(err) {
			return err
		}
		if attempt == maxTxAttempts {
			return fmt.Errorf("its coordinator aborted it %d times, as it does when writing takes over %v: %w", attempt, tx.session.timeout, err)
		}
	}
}

// wasAborted reports whether err means that a transaction is over through no fault of its contents:
// it has timed out or been aborted by an operator, or its id has expired.
func wasAborted(err error) bool {
	code, _ := errors.AsType[*kerr.Error](err)
	switch code {
	case kerr.ProducerFenced, kerr.InvalidProducerEpoch, kerr.InvalidProducerIDMapping, kerr.InvalidTxnState, kerr.TransactionAbortable:
		return !errors.Is(err, ErrOutcomeUnknown)
	}
	return false
}

// end gives the session back, which aborts the transaction if it is still open. It waits for that
// only so long, and the abort goes on regardless.
func (tx *Tx) end() {
	tx.lock <- struct{}{}
	defer func() { <-tx.lock }()
	committed := errors.Is(tx.err, errTxEnded)
	outcome := txAborted
	if committed {
		outcome = txCommitted
	} else if errors.Is(tx.err, ErrOutcomeUnknown) {
		outcome = txUnknown
	}
	for _, d := range tx.deliveries {
		d.endTransaction(outcome)
	}
	tx.err = errTxEnded
	tx.buffer = txBuffer{}
	if tx.session == nil {
		return
	}
	freed := tx.broker.txSessions.release(tx.session)
	if committed { // it has waited for its markers already
		return
	}
	select {
	case <-freed:
	case <-time.After(maxMarkerWait):
	case <-tx.ctx.Done():
	}
}
