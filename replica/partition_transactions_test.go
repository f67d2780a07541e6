package replica

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// transact has broker 1 append a batch to the transaction of a producer, as if its coordinator had agreed.
func (c *testCluster) transact(from record.Producer, values ...string) {
	c.t.Helper()
	from.Transactional = true
	v, _, err := c.on(1).BeginVerification(from)
	require.NoError(c.t, err)
	pending, err := c.on(1).Append(batchOf(c.t, &from, values...), AppendOptions{Verification: v})
	require.NoError(c.t, err)
	require.NoError(c.t, wait(pending))
}

func (c *testCluster) readCommitted(id brokerkit.BrokerID) ReadResult {
	c.t.Helper()
	got, err := c.on(id).Read(ReadRequest{MaxBytes: 1 << 20, LeaderEpoch: AnyEpoch, LastFetchedEpoch: AnyEpoch, Committed: true})
	require.NoError(c.t, err)
	got.Region.Close()
	return got
}

func TestReadersPassATransactionOnlyOnceItsMarkerIsCommitted(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		began := time.Now()
		c.transact(record.Producer{ID: 7}, "b")
		c.commit(1, "c")
		committed := startReading(c.on(1).Follow(t.Context(), 0))
		all := startReading(c.on(1).FollowUncommitted(t.Context(), 0))

		resume := c.stall(3)
		require.WithinDuration(t, began, c.on(1).Status().OldestTransaction, time.Millisecond)
		marker, err := c.on(1).AppendMarker(record.Marker{ProducerID: 7, Commit: true}, MarkerOptions{})
		require.NoError(t, err)
		c.pass(time.Second)
		require.False(t, marker.Ready())
		require.Equal(t, []string{"a", "abc"}, []string{committed.news(), all.news()})
		got := c.readCommitted(1)
		require.Equal(t, []int64{1, 1, 3}, []int64{got.Next, got.LastStable, got.HighWatermark})
		stable, err := c.on(1).LastStable(AnyEpoch)
		require.NoError(t, err)
		require.EqualValues(t, 1, stable.Offset)

		changed := make(chan struct{}, 1)
		defer c.on(1).Notify(changed)()
		resume()
		<-changed
		require.NoError(t, wait(marker))
		c.pass(time.Second)
		require.Equal(t, "bc", committed.news())
		require.EqualValues(t, 4, c.readCommitted(1).Next)
		require.Zero(t, c.on(1).Status().OldestTransaction)
	})
}

func TestANewLeaderKnowsOpenAndAbortedTransactions(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.transact(record.Producer{ID: 7}, "a")
		require.NoError(t, c.on(1).WriteMarker(t.Context(), record.Marker{ProducerID: 7, CoordinatorEpoch: 4}, MarkerOptions{}))
		c.commit(1, "b")
		c.transact(record.Producer{ID: 8}, "c")
		late := record.Producer{ID: 9, Transactional: true}
		v, _, err := c.on(1).BeginVerification(late)
		require.NoError(t, err)

		c.elect(2, 1, 3)
		c.pass(time.Second)
		got := c.readCommitted(2)
		require.EqualValues(t, 3, got.LastStable)
		require.Equal(t, []log.AbortedTransaction{{ProducerID: 7, First: 0, Last: 1}}, got.Aborted())
		r := startReading(c.on(2).Records(t.Context(), 0))
		require.NoError(t, <-r.ended)
		require.Equal(t, "b", r.news())
		producers, err := c.on(2).Producers()
		require.NoError(t, err)
		require.EqualValues(t, 3, producers[1].TransactionStart)
		_, err = c.on(1).Producers()
		require.NoError(t, err, "a follower answers too")
		require.ErrorIs(t, c.on(2).WriteMarker(t.Context(), record.Marker{ProducerID: 7, CoordinatorEpoch: 3}, MarkerOptions{}), log.ErrCoordinatorEpoch)

		// The first leader hears of this marker only as a follower.
		require.NoError(t, c.on(2).WriteMarker(t.Context(), record.Marker{ProducerID: 9}, MarkerOptions{}))
		c.elect(1, 2, 3)
		_, err = c.on(1).Append(batchOf(t, &late, "d"), AppendOptions{Verification: v})
		require.ErrorIs(t, err, log.ErrTransactionState)
	})
}

func TestAJournalReplaysEveryBatchOfItsTransactions(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		j := c.on(1).Journal(c.on(1).Status().LeaderEpoch)
		for _, value := range []string{"a", "b"} {
			_, err := j.AppendTransactional(7, 0, Unguarded, record.Record{Value: []byte(value)})
			require.NoError(t, err)
		}
		committed, err := j.AppendMarker(record.Marker{ProducerID: 7, ProducerEpoch: 1}, MarkerOptions{EpochBumped: true})
		require.NoError(t, err)
		require.NoError(t, committed(t.Context()))
		_, err = j.AppendTransactional(7, 0, Unguarded, record.Record{})
		require.ErrorIs(t, err, log.ErrProducerEpoch)

		var markers []bool
		for b, err := range j.ReplayBatches(t.Context()) {
			require.NoError(t, err)
			require.True(t, b.Transactional())
			markers = append(markers, b.Control())
		}
		require.Equal(t, []bool{false, false, true}, markers)
		r := startReading(j.Replay(t.Context()))
		require.NoError(t, <-r.ended)
		require.Equal(t, "ab", r.news())
	})
}

func TestAReaderThatEndsAtAMarkerDoesNotWaitForTheDisk(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.transact(record.Producer{ID: 7}, "a")
		require.NoError(t, c.on(1).WriteMarker(t.Context(), record.Marker{ProducerID: 7, Commit: true}, MarkerOptions{}))
		defer c.stall(1)()
		unsynced := c.append(1, AcksLeader, "b")
		committed := startReading(c.on(1).Records(t.Context(), 0))
		all := startReading(c.on(1).RecordsUncommitted(t.Context(), 0))
		c.pass(time.Second)
		require.False(t, unsynced.Ready())
		for _, r := range []reading{committed, all} {
			require.Len(t, r.ended, 1)
			require.NoError(t, <-r.ended)
			require.Equal(t, "a", r.news())
		}
	})
}

func TestARefilledFollowerKnowsATransactionWhoseFirstRecordsAreDeleted(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.transact(record.Producer{ID: 7}, "a")
		require.NoError(t, c.stop(3))
		c.elect(1, 2)
		_, err := c.on(1).DeleteBefore(t.Context(), 1)
		require.NoError(t, err)
		c.commit(1, "b")
		c.transact(record.Producer{ID: 7, Sequence: 1}, "c")

		c.brokers[3].disk = vfs.NewMem()
		c.start(3)
		c.heal()
		c.cutPower(3)
		c.start(3)
		c.elect(3, 1, 2)
		c.pass(time.Second)
		status := c.on(3).Status()
		require.Equal(t, []int64{1, 1, 3}, []int64{status.Start, status.LastStable, status.HighWatermark})

		require.NoError(t, c.on(3).WriteMarker(t.Context(), record.Marker{ProducerID: 7}, MarkerOptions{}))
		r := startReading(c.on(3).Records(t.Context(), 1))
		require.NoError(t, <-r.ended)
		require.Equal(t, "b", r.news())
	})
}
