package broker_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

// inRacks runs a test on three brokers, each in its own rack, of which the first leads "orders".
func inRacks(t *testing.T, settings map[string]string, test func(*testing.T, *brokertest.Cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{
			Brokers: 3, InMemory: true, Settings: settings,
			Configure: func(cfg *broker.Config) { cfg.Rack = fmt.Sprint("rack-", cfg.ID) },
		})
		c.CreateTopic(broker.Topic{Name: "orders"})
		c.MoveLeader("orders", 0, 1)
		test(t, c)
	})
}

// seedAndRead has a consumer read one new record, and returns the broker that sent it.
func seedAndRead(t *testing.T, c *brokertest.Cluster, consumer *kgo.Client, value string) brokerkit.BrokerID {
	t.Helper()
	sent := func(id brokerkit.BrokerID) int64 { return c.Broker(id).Stats().FetchedRecords }
	before := []int64{sent(1), sent(2), sent(3)}
	c.Seed("orders", broker.Record{Value: []byte(value)})
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	fetches := consumer.PollFetches(ctx)
	require.NoError(t, fetches.Err())
	require.Len(t, fetches.Records(), 1)
	require.Equal(t, value, string(fetches.Records()[0].Value))
	for i := range before {
		if id := brokerkit.BrokerID(i + 1); sent(id) > before[i] {
			return id
		}
	}
	return brokerkit.NoBroker
}

func TestAConsumerReadsFromItsOwnRackWhileThatIsInSync(t *testing.T) {
	inRacks(t, nil, func(t *testing.T, c *brokertest.Cluster) {
		consumer := c.Client(kgo.ConsumeTopics("orders"), kgo.Rack("rack-3"), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		time.Sleep(time.Second)
		require.EqualValues(t, 3, seedAndRead(t, c, consumer, "first"))

		aborted := c.Broker(1).Transact(t.Context(), func(tx *broker.Tx) error {
			require.NoError(t, tx.Produce("orders", broker.Record{Value: make([]byte, 900<<10)}, broker.Record{Value: make([]byte, 900<<10)}))
			return context.Canceled
		})
		require.ErrorIs(t, aborted, context.Canceled)
		require.EqualValues(t, 3, seedAndRead(t, c, consumer, "after an abort"))

		c.Isolate(3) // so that it never hears that it has left the ISR
		c.WaitISR("orders", 0, 1, 2)
		require.EqualValues(t, 1, seedAndRead(t, c, consumer, "while it is cut off"))
	})
}

func TestAConsumerLeavesAFollowerThatIsUpButFallsBehind(t *testing.T) {
	inRacks(t, map[string]string{"replica.lag.time.max.ms": "4000"}, func(t *testing.T, c *brokertest.Cluster) {
		consumer := c.Client(kgo.ConsumeTopics("orders"), kgo.Rack("rack-3"))
		time.Sleep(time.Second)
		require.EqualValues(t, 3, seedAndRead(t, c, consumer, "first"))
		c.Hold(3)
		require.EqualValues(t, 1, seedAndRead(t, c, consumer, "while it is held"))
	})
}

func TestAConsumerReadsFromTheLeaderOtherwise(t *testing.T) {
	for name, tt := range map[string]struct{ rack, selector string }{
		"no rack":           {"", "org.apache.kafka.common.replica.RackAwareReplicaSelector"},
		"the leader's rack": {"rack-1", "org.apache.kafka.common.replica.RackAwareReplicaSelector"},
		"an unknown rack":   {"rack-9", "org.apache.kafka.common.replica.RackAwareReplicaSelector"},
		"it is turned off":  {"rack-3", "leader"},
	} {
		t.Run(name, func(t *testing.T) {
			inRacks(t, map[string]string{"replica.selector.class": tt.selector}, func(t *testing.T, c *brokertest.Cluster) {
				consumer := c.Client(kgo.ConsumeTopics("orders"), kgo.Rack(tt.rack))
				time.Sleep(time.Second)
				require.EqualValues(t, 1, seedAndRead(t, c, consumer, "first"))
			})
		})
	}
}

func TestAFollowerGivesOnlyCommittedRecordsAndNeverSaysOutOfRange(t *testing.T) {
	inRacks(t, nil, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("orders", broker.Record{Value: []byte("committed")})
		time.Sleep(time.Second)
		c.Hold(2)
		leaderOnly := c.Client(kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
		require.NoError(t, leaderOnly.ProduceSync(t.Context(), &kgo.Record{Topic: "orders"}).FirstErr())
		time.Sleep(time.Second)

		topic, _ := c.Broker(3).Controller().Metadata().Topic("orders")
		fetch := func(rack string, offset int64) kmsg.FetchResponseTopicPartition {
			partition := kmsg.NewFetchRequestTopicPartition()
			partition.FetchOffset = offset
			partition.PartitionMaxBytes = 1 << 20
			req := kmsg.NewPtrFetchRequest()
			req.Rack = rack
			req.Topics = []kmsg.FetchRequestTopic{{Topic: "orders", TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
			resp, err := req.RequestWith(t.Context(), leaderOnly.Broker(3))
			require.NoError(t, err)
			return resp.Topics[0].Partitions[0]
		}
		require.NotEmpty(t, fetch("rack-3", 0).RecordBatches)
		uncommitted := fetch("rack-3", 1)
		require.Zero(t, uncommitted.ErrorCode)
		require.Empty(t, uncommitted.RecordBatches)
		require.Equal(t, kerr.NotLeaderForPartition.Code, fetch("rack-3", 9).ErrorCode)
		require.Equal(t, kerr.NotLeaderForPartition.Code, fetch("", 0).ErrorCode)
	})
}
