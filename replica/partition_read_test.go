package replica

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
)

func readAt(offset int64) ReadRequest {
	return ReadRequest{Offset: offset, MaxBytes: 1 << 20, LeaderEpoch: AnyEpoch, LastFetchedEpoch: AnyEpoch}
}

// consume returns the values that a consumer is given from an offset on.
func consume(t *testing.T, p *Partition, offset int64) string {
	t.Helper()
	var values []string
	for {
		result, err := p.Read(readAt(offset))
		require.NoError(t, err)
		data, err := result.Region.AppendTo(nil)
		result.Region.Close()
		require.NoError(t, err)
		if len(data) == 0 {
			return strings.Join(values, " ")
		}
		for batch, err := range record.Split(data) {
			require.NoError(t, err)
			for rec, err := range batch.Records(0) {
				require.NoError(t, err)
				values = append(values, string(rec.Value))
			}
		}
		offset = result.Next
	}
}

func TestConsumersSeeOnlyWhatIsCommittedAndAreToldOfMore(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		news := make(chan struct{}, 1)
		stop := c.on(1).Notify(news)
		resume := c.stall(3)
		defer resume()
		c.append(1, AcksLeader, "b")
		require.Equal(t, "a", consume(t, c.on(1), 0))
		require.Empty(t, consume(t, c.on(1), 2))
		require.Empty(t, news)

		resume()
		<-news
		require.Equal(t, "a b", consume(t, c.on(1), 0))
		stop()
		c.commit(1, "c")
		require.Empty(t, news)
	})
}

func TestReadsAreFenced(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.elect(1, 2, 3)
		_, err := c.on(2).Read(readAt(0))
		require.ErrorIs(t, err, ErrNotLeader)
		_, err = c.on(1).Read(readAt(1))
		require.ErrorIs(t, err, ErrOffsetOutOfRange)
		_, err = c.on(1).Read(ReadRequest{LeaderEpoch: 0})
		require.ErrorIs(t, err, ErrFencedEpoch)
		_, err = c.on(1).Earliest(2)
		require.ErrorIs(t, err, ErrUnknownEpoch)
	})
}

func TestAProvisionalLeaderSendsNoReaderBack(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		c.isolate(3)
		c.elect(1, 2)
		c.commit(1, "b", "c")
		c.change(func() {
			c.electLocked(ids{3}, false)
			c.states[0].ELR, c.states[0].Uncompared = ids{1}, ids{1}
		})
		inLackingEpoch := readAt(1)
		inLackingEpoch.LastFetchedEpoch = 1
		for _, req := range []ReadRequest{readAt(3), inLackingEpoch} {
			_, err := c.on(3).Read(req)
			require.ErrorIs(t, err, ErrNotLeader)
		}
		_, err := c.on(3).EndOfEpoch(2, 1)
		require.ErrorIs(t, err, ErrNotLeader)

		_, err = c.on(3).Read(readAt(1))
		require.NoError(t, err, "a reader of what it has is served")
		end, err := c.on(3).EndOfEpoch(2, 0)
		require.NoError(t, err)
		require.Equal(t, EpochEnd{0, 1}, end)

		c.change(func() {
			c.states[0].ELR = nil
			c.states[0].PartitionEpoch++
		})
		_, err = c.on(3).Read(readAt(3))
		require.ErrorIs(t, err, ErrOffsetOutOfRange)
	})
}

func TestAReaderIsToldWhereAnUncleanElectionPartedTheHistories(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		c.isolate(3)
		c.commit(1, "lost", "lost")
		c.change(func() { c.electLocked(ids{3}, true) })
		c.commit(3, "b", "c", "d")
		req := readAt(3)
		req.LastFetchedEpoch = 0
		result, err := c.on(3).Read(req)
		require.NoError(t, err)
		require.Equal(t, &EpochEnd{0, 1}, result.Diverging)
		end, err := c.on(3).EndOfEpoch(1, 0)
		require.NoError(t, err)
		require.Equal(t, EpochEnd{0, 1}, end)

		c.heal()
		c.requireLogs("a b c d", 1, 2, 3)
	})
}

func TestANewLeaderGivesOnlyOffsetsThatCannotGoBack(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		first := time.Now()
		c.commit(1, "a")
		second := time.Now()
		require.True(t, c.append(1, AcksAll, "b").Ready())
		c.isolate(1, 2, 3) // before the followers hear that it is committed
		c.elect(2, 3)
		p := c.on(2)

		_, err := p.Latest(AnyEpoch)
		require.ErrorIs(t, err, ErrOffsetNotAvailable)
		_, err = p.MaxTime(AnyEpoch)
		require.ErrorIs(t, err, ErrOffsetNotAvailable)
		_, err = p.FindTime(AnyEpoch, second)
		require.ErrorIs(t, err, ErrOffsetNotAvailable)
		offset := func(at Position, err error) int64 {
			require.NoError(t, err)
			return at.Offset
		}
		require.Zero(t, offset(p.Earliest(AnyEpoch)))
		require.Zero(t, offset(p.FindTime(AnyEpoch, first)))

		c.heal()
		require.Equal(t, int64(2), offset(p.Latest(AnyEpoch)))
		require.Equal(t, int64(1), offset(p.MaxTime(AnyEpoch)))
		require.Equal(t, int64(-1), offset(p.FindTime(AnyEpoch, time.Now())))
	})
}

func TestDeleteBeforeReachesTheISRAndKeepsItsProducers(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		batch := batchOf(t, &record.Producer{ID: 7}, "a", "b")
		pending, err := c.on(1).Append(batch, AppendOptions{})
		require.NoError(t, err)
		require.NoError(t, wait(pending))
		_, err = c.on(1).DeleteBefore(t.Context(), 3)
		require.ErrorIs(t, err, ErrOffsetOutOfRange)

		low, err := c.on(1).DeleteBefore(t.Context(), -1)
		require.NoError(t, err)
		require.Equal(t, int64(2), low)
		c.requireLogs("", 1, 2, 3)

		c.elect(2, 3)
		pending, err = c.on(2).Append(batch, AppendOptions{})
		require.NoError(t, err)
		require.True(t, pending.Duplicate)

		c.set("cleanup.policy", "compact")
		_, err = c.on(2).DeleteBefore(t.Context(), -1)
		require.ErrorIs(t, err, ErrNotDeletable)
	})
}

func TestRetentionStopsAtTheWatermark(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *testCluster) {
		c.set("min.insync.replicas", "2")
		c.set("retention.ms", "60000")
		c.set("segment.ms", "500")
		c.commit(1, "old")
		c.isolate(2, 3)
		c.append(1, AcksLeader, "uncommitted")
		c.pass(11 * time.Minute)
		c.requireLogs("uncommitted", 1)
	})
}
