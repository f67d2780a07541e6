package broker_test

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
)

func TestFollowLatestYieldsWhatIsProducedBeforeItsLoopBegins(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		b := c.Broker(2)
		produce(t, b, "t", valued("before")...)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		followers := []iter.Seq2[broker.Record, error]{b.Follow(ctx, "t", 0, broker.Latest), b.FollowUncommitted(ctx, "t", 0, broker.Latest)}
		missing := b.Follow(ctx, "t", 1, broker.Latest)
		produce(t, b, "t", valued("after")...)
		c.Crash(1)
		for _, records := range followers {
			r, err := firstOf(records)
			require.NoError(t, err)
			require.Equal(t, "after", string(r.Value))
		}
		_, err := firstOf(missing)
		require.ErrorIs(t, err, controller.ErrUnknownTopic)
	})
}

func firstOf(records iter.Seq2[broker.Record, error]) (broker.Record, error) {
	for r, err := range records {
		return r, err
	}
	return broker.Record{}, nil
}

func TestOffsetsAndTheSearchByTimeWorkOnEveryBroker(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		at := func(second int) time.Time {
			return time.Now().Truncate(time.Hour).Add(time.Duration(second) * time.Second)
		}
		produce(t, c.Broker(1), "t", broker.Record{Time: at(0)}, broker.Record{Time: at(10)}, broker.Record{Time: at(20)}, broker.Record{Time: at(30)})
		deleteRecordsBefore(t, c, 1)
		open := c.Client(kgo.TransactionalID("open"))
		require.NoError(t, open.BeginTransaction())
		require.NoError(t, open.ProduceSync(t.Context(), &kgo.Record{Topic: "t", Timestamp: at(40)}).FirstErr())

		for _, id := range (ids{1, 2, 3}) {
			offsets, err := c.Broker(id).Offsets(t.Context(), "t", 0)
			require.NoError(t, err)
			require.Equal(t, broker.Offsets{Start: 1, LastStable: 4, End: 5}, offsets)
			for when, want := range map[time.Time]int64{{}: 1, at(11): 2, at(20): 2, at(20).Add(time.Microsecond): 2, at(40): 4, at(50): 4} {
				found, err := c.Broker(id).OffsetAt(t.Context(), "t", 0, when)
				require.NoError(t, err)
				require.Equal(t, want, found, when)
			}
		}
		_, err := c.Broker(2).Offsets(t.Context(), "t", 1)
		require.ErrorIs(t, err, controller.ErrUnknownTopic)
		_, err = c.Broker(2).OffsetAt(t.Context(), "missing", 0, at(0))
		require.ErrorIs(t, err, controller.ErrUnknownTopic)
	})
}

// deleteRecordsBefore moves the start of topic t's first partition, as retention does.
func deleteRecordsBefore(t *testing.T, c *brokertest.Cluster, offset int64) {
	t.Helper()
	var before kadm.Offsets
	before.AddOffset("t", 0, offset, -1)
	deleted, err := kadm.NewClient(c.Client()).DeleteRecords(t.Context(), before)
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
}

func TestProduceToIgnoresKeys(t *testing.T) {
	inCluster(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "wide", Partitions: 3})
		b := c.Broker(2)
		records := []broker.Record{{Key: []byte("a")}, {Key: []byte("b")}, {Key: []byte("c")}, {}}
		receipts, err := b.ProduceTo(t.Context(), "wide", 2, records...)
		require.NoError(t, err)
		require.Equal(t, broker.Receipt{Partition: 2, Offset: 3}, receipts[3])
		require.NoError(t, b.Transact(t.Context(), func(tx *broker.Tx) error { return tx.ProduceTo("wide", 1, records...) }))
		for _, partition := range []int32{-1, 3} {
			_, err := b.ProduceTo(t.Context(), "wide", partition, records...)
			require.ErrorIs(t, err, controller.ErrUnknownTopic)
			require.ErrorIs(t, err, broker.ErrNotWritten)
		}
		held := c.Read("wide")
		require.Equal(t, []int{0, 4, 4}, []int{len(held[0]), len(held[1]), len(held[2])})
	})
}
