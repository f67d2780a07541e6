package host

import (
	"context"
	"fmt"
	"iter"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

// A Journal stores the records of one partition. The public coordinator.Journal has the same
// methods, and states their contract.
type Journal interface {
	Replay(ctx context.Context) iter.Seq2[record.Record, error]
	Append(recs ...record.Record) (wait func(context.Context) error, err error)
}

// A TransactionalJournal is a [Journal] that also holds producers' transactions. The public
// coordinator.TransactionalJournal has the same methods, and states their contract.
type TransactionalJournal interface {
	Journal
	ReplayBatches(ctx context.Context) iter.Seq2[record.Batch, error]
	AppendTransactional(producerID int64, epoch int16, recs ...record.Record) (wait func(context.Context) error, err error)
	AppendMarker(m record.Marker, epochBumped bool) (wait func(context.Context) error, err error)
}

// A TransactionalMachine is a [Machine] that writes transactions and markers to its journal.
type TransactionalMachine interface {
	Machine
	// ReplayTransactional is Replay for a record of a producer's transaction.
	ReplayTransactional(shard.Producer, record.Record) error
	// ReplayMarker ends that transaction.
	ReplayMarker(record.Marker)
}

// A JournalUser is a [Machine] that needs more of its journal than the host's replay and appends.
type JournalUser interface {
	Machine
	// UseJournal is called before the replay, with the journal that was given to [Host.Load].
	UseJournal(Journal)
}

// replay gives a new machine all that the journal holds.
func replay(ctx context.Context, journal Journal, m Machine) (err error) {
	defer guard.Recover(&err, "Journal.Replay")
	if m, ok := m.(JournalUser); ok {
		m.UseJournal(journal)
	}
	if journal, ok := journal.(TransactionalJournal); ok {
		if m, ok := m.(TransactionalMachine); ok {
			return replayEach(ctx, journal.ReplayBatches(ctx), func(b record.Batch) error { return replayBatch(m, b) })
		}
	}
	return replayEach(ctx, journal.Replay(ctx), m.Replay)
}

func replayEach[T any](ctx context.Context, items iter.Seq2[T, error], apply func(T) error) error {
	for item, err := range items {
		if err == nil {
			err = apply(item)
		}
		if err == nil {
			err = ctx.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func replayBatch(m TransactionalMachine, b record.Batch) error {
	if b.Control() {
		// Compaction empties a marker's batch once the transaction's records have gone.
		if marker, ok := b.Marker(); ok {
			m.ReplayMarker(marker)
		}
		return nil
	}
	var applyErr error
	err := b.Scan(record.DefaultMaxDecompressedBytes, func(rec record.Record) bool {
		if b.Transactional() {
			applyErr = m.ReplayTransactional(shard.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch()}, rec)
		} else {
			applyErr = m.Replay(rec)
		}
		return applyErr == nil
	})
	if err != nil {
		return fmt.Errorf("coordinator: the batch at offset %d: %w", b.BaseOffset(), err)
	}
	return applyErr
}

// appendBatch turns a panic into a wait that fails, since the batch may have been added.
func appendBatch(journal Journal, b *shard.Batch) (wait func(context.Context) error, err error) {
	panicked := guard.Call("Journal.Append", func() error {
		switch transactional, ok := journal.(TransactionalJournal); {
		case b.Producer == nil && b.Marker == nil:
			wait, err = journal.Append(b.Records...)
		case !ok:
			err = shard.ErrNoTransactions
		case b.Marker != nil:
			wait, err = transactional.AppendMarker(b.Marker.Marker, b.Marker.EpochBumped)
		default:
			wait, err = transactional.AppendTransactional(b.Producer.ID, b.Producer.Epoch, b.Records...)
		}
		return nil
	})
	if panicked != nil {
		return func(context.Context) error { return panicked }, nil
	}
	return wait, err
}
