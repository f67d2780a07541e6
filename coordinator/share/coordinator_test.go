package share_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/log/record"
)

func initialize(t *testing.T, c *share.Coordinator, partition int32) error {
	return c.Initialize(t.Context(), share.InitializeRequest{Key: share.Key{Group: "g", Partition: partition}})
}

func TestTheLimitIsSharedByThePartitions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := share.New(share.Options{MaxKeys: 2, Partitions: func() int32 { return 2 }})
		defer c.Close()
		c.Load(0, 0, new(memoryJournal))
		c.Load(1, 0, new(memoryJournal))
		require.NoError(t, initialize(t, c, 0))
		require.NoError(t, initialize(t, c, 1))
		require.ErrorIs(t, initialize(t, c, 2), share.ErrLimit)
		c.Unload(0, 1)
		require.EqualValues(t, 1, c.Stats().Keys)
	})
}

// heldJournal commits nothing while held is open.
type heldJournal struct {
	memoryJournal
	held chan struct{}
}

func (j *heldJournal) Append(recs ...record.Record) (func(context.Context) error, error) {
	held := j.held
	wait, err := j.memoryJournal.Append(recs...)
	return func(ctx context.Context) error {
		if held != nil {
			<-held
		}
		return wait(ctx)
	}, err
}

func TestWritesOfOneKeyWaitForOneCommitTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, journal, key := share.New(share.Options{}), new(heldJournal), share.Key{Group: "g"}
		defer c.Close()
		c.Load(0, 0, journal)
		require.NoError(t, initialize(t, c, 0))
		_, err := c.Read(t.Context(), share.ReadRequest{Key: key})
		require.NoError(t, err)

		journal.held = make(chan struct{})
		var writing sync.WaitGroup
		var stored atomic.Int32
		for offset := range int64(20) {
			writing.Go(func() {
				if c.Write(t.Context(), share.WriteRequest{Key: key, StartOffset: offset}) == nil {
					stored.Add(1)
				}
			})
		}
		synctest.Wait()
		end, _ := journal.EndOffset()
		require.EqualValues(t, 22, end)
		require.Zero(t, stored.Load())
		close(journal.held)
		writing.Wait()
		require.EqualValues(t, 20, stored.Load())
	})
}

type undeletableJournal struct {
	memoryJournal
	asked atomic.Bool
}

func (j *undeletableJournal) DeleteBefore(context.Context, int64) error {
	j.asked.Store(true)
	panic("no deletion")
}

func TestAPanicWhilePruningLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := share.New(share.Options{Deleted: func(share.Key, int32) bool { panic("no answer") }})
		defer c.Close()
		journal, key := new(undeletableJournal), share.Key{Group: "g"}
		c.Load(0, 0, journal)
		require.NoError(t, initialize(t, c, 0))
		_, err := c.Read(t.Context(), share.ReadRequest{Key: key, LeaderEpoch: 3})
		require.NoError(t, err)
		time.Sleep(time.Hour)
		require.True(t, journal.asked.Load())

		c.Load(0, 1, journal)
		summary, err := c.Summarize(t.Context(), key)
		require.NoError(t, err)
		require.Equal(t, share.Summary{LeaderEpoch: 3}, summary)
	})
}
