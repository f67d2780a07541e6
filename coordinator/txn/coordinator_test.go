package txn_test

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/txn"
	"github.com/brokerkit/brokerkit/log/record"
)

// inMemory is a journal that commits at once, and that confirms its coordinator until deposed is set.
type inMemory struct {
	mu      sync.Mutex
	records []record.Record
	deposed atomic.Bool
}

func (j *inMemory) Append(recs ...record.Record) (func(context.Context) error, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.records = append(j.records, recs...)
	return func(context.Context) error { return nil }, nil
}

func (j *inMemory) Replay(context.Context) iter.Seq2[record.Record, error] {
	j.mu.Lock()
	defer j.mu.Unlock()
	records := slices.Clone(j.records)
	return func(yield func(record.Record, error) bool) {
		for _, rec := range records {
			if !yield(rec, nil) {
				return
			}
		}
	}
}

func (j *inMemory) Confirm(context.Context) error {
	if j.deposed.Load() {
		return errors.New("deposed")
	}
	return nil
}

var orders = []brokerkit.TopicPartition{{Topic: "orders"}}

func written(_ context.Context, m txn.Markers) []error { return make([]error, len(m.Partitions)) }

func start(t *testing.T, opts txn.Options) (*txn.Coordinator, *inMemory) {
	var lastID atomic.Int64
	if opts.NewProducerID == nil {
		opts.NewProducerID = func(context.Context) (int64, error) { return lastID.Add(1), nil }
	}
	c, err := txn.New(opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	journal := new(inMemory)
	c.Load(0, 1, journal)
	return c, journal
}

// begin opens a transaction on orders.
func begin(t *testing.T, c *txn.Coordinator, id string) (txn.AddRequest, txn.EndRequest) {
	p, err := c.Init(t.Context(), txn.InitRequest{ID: id, Timeout: time.Minute})
	require.NoError(t, err)
	add := txn.AddRequest{ID: id, Producer: p, Partitions: orders, Protocol: txn.V2}
	require.NoError(t, c.Add(t.Context(), add))
	return add, txn.EndRequest{ID: id, Producer: p, Commit: true, Protocol: txn.V2}
}

func errorOf[T any](_ T, err error) error { return err }

func TestADeposedCoordinatorGivesNoAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, journal := start(t, txn.Options{WriteMarkers: written})
		ctx := t.Context()
		add, _ := begin(t, c, "open")
		_, end := begin(t, c, "ended")
		require.NoError(t, errorOf(c.End(ctx, end)))
		journal.deposed.Store(true)
		for name, err := range map[string]error{
			"a repeated Add": c.Add(ctx, add),
			"Verify":         c.Verify(ctx, add),
			"a repeated End": errorOf(c.End(ctx, end)),
			"a refusal":      errorOf(c.Init(ctx, txn.InitRequest{ID: "open", Timeout: time.Minute, Previous: &txn.Producer{ID: 99}})),
			"Describe":       errorOf(c.Describe(ctx, "open")),
			"an absent id":   errorOf(c.Describe(ctx, "absent")),
		} {
			require.ErrorIs(t, err, txn.ErrNotCoordinator, name)
		}
		listed, err := c.List(ctx)
		require.NoError(t, err)
		require.Empty(t, listed)
	})
}

func TestAReportFromAnEarlierTermDoesNotCompleteATransaction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release := map[int32]chan struct{}{1: make(chan struct{}), 2: make(chan struct{})}
		c, journal := start(t, txn.Options{WriteMarkers: func(ctx context.Context, m txn.Markers) []error {
			<-release[m.Marker.CoordinatorEpoch]
			return written(ctx, m)
		}})
		_, end := begin(t, c, "x")
		require.NoError(t, errorOf(c.End(t.Context(), end)))
		c.Load(0, 2, journal)
		for epoch, want := range []txn.State{txn.PrepareCommit, txn.CompleteCommit} {
			synctest.Wait()
			close(release[int32(epoch)+1])
			synctest.Wait()
			d, err := c.Describe(t.Context(), "x")
			require.NoError(t, err)
			require.Equal(t, want, d.State)
		}
	})
}

func TestMarkersAreTriedAgainHoweverTheWriterFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		c, _ := start(t, txn.Options{WriteMarkers: func(ctx context.Context, m txn.Markers) []error {
			switch calls.Add(1) {
			case 1:
				panic("a bug")
			case 2:
				return nil
			case 3:
				<-ctx.Done()
				return []error{ctx.Err()}
			}
			return written(ctx, m)
		}})
		_, end := begin(t, c, "x")
		require.NoError(t, errorOf(c.End(t.Context(), end)))
		require.ErrorIs(t, errorOf(c.End(t.Context(), end)), txn.ErrConcurrent)
		time.Sleep(time.Minute)
		require.EqualValues(t, 4, calls.Load())
		require.Equal(t, txn.Stats{IDs: 1, Committed: 1}, c.Stats())
	})
}

func TestAFailureToGetAProducerIDCanBeRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, newID := range []func(context.Context) (int64, error){
			func(ctx context.Context) (int64, error) { <-ctx.Done(); return 0, ctx.Err() },
			func(context.Context) (int64, error) { panic("a bug") },
			func(context.Context) (int64, error) { return -1, nil },
		} {
			c, _ := start(t, txn.Options{WriteMarkers: written, NewProducerID: newID})
			_, err := c.Init(t.Context(), txn.InitRequest{ID: "x", Timeout: time.Minute})
			require.ErrorIs(t, err, txn.ErrLoading)
		}
		_, err := txn.New(txn.Options{})
		require.ErrorContains(t, err, "Options.NewProducerID")
	})
}

func TestLimitsAndStatsSpanThePartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := start(t, txn.Options{WriteMarkers: written, MaxIDs: 2, Partitions: func() int32 { return 2 }})
		c.Load(1, 1, new(inMemory))
		require.NotEqual(t, coordinator.PartitionFor("a", 2), coordinator.PartitionFor("b", 2))
		began := time.Now()
		begin(t, c, "a")
		time.Sleep(time.Second)
		begin(t, c, "b")
		require.ErrorIs(t, errorOf(c.Init(t.Context(), txn.InitRequest{ID: "c", Timeout: time.Minute})), txn.ErrLimit)
		require.WithinDuration(t, began, c.Stats().OldestOpen, 0)

		time.Sleep(time.Minute - time.Second)
		synctest.Wait()
		require.WithinDuration(t, began.Add(time.Second), c.Stats().OldestOpen, 0)
		c.Drop(coordinator.PartitionFor("b", 2))
		require.Equal(t, txn.Stats{IDs: 1, Aborted: 1, TimedOut: 1}, c.Stats())
	})
}
