package coordinator_test

import (
	"context"
	"errors"
	"iter"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/log/record"
)

// batches is a transactional journal in memory, which fences no one.
type batches struct {
	coordinator.Journal // nil, since Replay must not be called
	mu                  sync.Mutex
	all                 []record.Batch
}

func (j *batches) add(batch []byte, err error) (func(context.Context) error, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.all = append(j.all, batch)
	return func(context.Context) error { return nil }, err
}

func (j *batches) Append(recs ...record.Record) (func(context.Context) error, error) {
	return j.add(record.AppendBatch(nil, record.BatchOptions{}, recs...))
}

func (j *batches) AppendTransactional(id int64, epoch int16, recs ...record.Record) (func(context.Context) error, error) {
	return j.add(record.AppendBatch(nil, record.BatchOptions{Producer: &record.Producer{ID: id, Epoch: epoch, Transactional: true}}, recs...))
}

func (j *batches) AppendMarker(m record.Marker, _ bool) (func(context.Context) error, error) {
	return j.add(record.AppendMarker(nil, m, time.Now()), nil)
}

func (j *batches) ReplayBatches(context.Context) iter.Seq2[record.Batch, error] {
	j.mu.Lock()
	defer j.mu.Unlock()
	all := j.all
	return func(yield func(record.Batch, error) bool) {
		for _, b := range all {
			if !yield(b, nil) {
				return
			}
		}
	}
}

func verified(context.Context) error { return nil }

func stage(ctx context.Context, c *coordinator.Coordinator, producerID int64, verify func(context.Context) error, offsets ...coordinator.Offset) error {
	errs, err := c.CommitInTransaction(ctx, coordinator.Transaction{ProducerID: producerID, Verify: verify}, coordinator.Standalone("g"), offsets...)
	return errors.Join(append(errs, err)...)
}

func end(ctx context.Context, c *coordinator.Coordinator, producerID int64, commit bool) error {
	return c.WriteMarker(ctx, 0, record.Marker{ProducerID: producerID, Commit: commit}, coordinator.MarkerOptions{})
}

// requireStableOffsets checks the committed offsets, by partition, and which partitions are unstable.
func requireStableOffsets(t *testing.T, c *coordinator.Coordinator, want map[int32]int64, wantUnstable ...int32) {
	t.Helper()
	offsets, unstable, err := c.StableOffsets(t.Context(), "g", nil)
	require.NoError(t, err)
	got := map[int32]int64{}
	for _, o := range offsets {
		got[o.Partition] = o.Offset
	}
	require.Equal(t, want, got)
	require.Len(t, unstable, len(wantUnstable))
	for i, tp := range unstable {
		require.Equal(t, wantUnstable[i], tp.Partition)
	}
}

func TestAReplayRestoresCommittedAbortedAndOpenTransactions(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		ctx, journal := t.Context(), new(batches)
		c.Load(0, 1, journal)
		require.NoError(t, commit(ctx, c, "g", at(0, 1), at(1, 1), at(2, 1)))
		for producer := range 3 {
			require.NoError(t, stage(ctx, c, int64(producer), verified, at(producer, 5)))
		}
		require.NoError(t, errors.Join(end(ctx, c, 0, true), end(ctx, c, 1, false)))

		// Compaction leaves a batch with no records in place of an old marker.
		emptied, err := record.Batch(record.AppendMarker(nil, record.Marker{ProducerID: 9}, time.Now())).
			Filter(nil, record.FilterOptions{KeepEmpty: true}, func(record.Record) bool { return false })
		require.NoError(t, err)
		require.True(t, record.Batch(emptied).Control())
		journal.all = append(journal.all, emptied)

		c.Load(0, 2, journal)
		requireStableOffsets(t, c, map[int32]int64{0: 5, 1: 1, 2: 1}, 2)
		require.NoError(t, end(ctx, c, 2, true))
		requireStableOffsets(t, c, map[int32]int64{0: 5, 1: 1, 2: 5})
	})
}

func TestAMarkerDuringTheVerificationHasItRepeated(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		ctx := t.Context()
		c.Load(0, 1, new(batches))
		ended, calls := errors.New("the transaction has ended"), 0
		overtaken := func(then error) func(context.Context) error {
			calls = 0
			return func(ctx context.Context) error {
				calls++
				if calls == 1 {
					return end(ctx, c, 7, false)
				}
				return then
			}
		}
		require.ErrorIs(t, stage(ctx, c, 7, overtaken(ended), at(0, 5)), ended)
		requireStableOffsets(t, c, map[int32]int64{})

		require.ErrorIs(t, stage(ctx, c, 7, func(ctx context.Context) error { return end(ctx, c, 7, false) }, at(0, 5)), coordinator.ErrUnavailable)

		require.NoError(t, stage(ctx, c, 7, overtaken(nil), at(0, 5)))
		require.Equal(t, 2, calls)
		require.NoError(t, stage(ctx, c, 7, overtaken(ended), at(1, 5)))
		require.Zero(t, calls, "the transaction is open here already")
		requireStableOffsets(t, c, map[int32]int64{}, 0, 1)
	})
}

func TestTransactionsNeedAVerifierAndAJournalThatHoldsThem(t *testing.T) {
	withCoordinator(t, coordinator.Options{}, func(t *testing.T, c *coordinator.Coordinator) {
		require.ErrorIs(t, end(t.Context(), c, 7, true), coordinator.ErrNotCoordinator)
		c.Load(0, 1, new(memory))
		require.ErrorIs(t, stage(t.Context(), c, 7, nil, at(0, 5)), coordinator.ErrInvalidRequest)
		require.ErrorIs(t, stage(t.Context(), c, 7, verified, at(0, 5)), coordinator.ErrNoTransactions)
		require.ErrorIs(t, end(t.Context(), c, 7, true), coordinator.ErrNoTransactions)
		requireStableOffsets(t, c, map[int32]int64{})
	})
}
