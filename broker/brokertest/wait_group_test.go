package brokertest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/coordinator"
)

func TestWaitGroupWaitsUntilEveryPartitionIsAssigned(t *testing.T) {
	for kind, opts := range map[coordinator.GroupType][]kgo.Opt{
		coordinator.ClassicGroup:  {kgo.ConsumerGroup("g"), kgo.Balancers(kgo.RangeBalancer())},
		coordinator.ConsumerGroup: {kgo.ConsumerGroup("g"), kgo.ServerSideBalancer()},
		coordinator.ShareGroup:    {kgo.ShareGroup("g")},
	} {
		synctest.Test(t, func(t *testing.T) {
			c := brokertest.Start(t, brokertest.Config{Brokers: 2, InMemory: true})
			c.CreateTopic(broker.Topic{Name: "t", Partitions: 2})
			first := c.Client(append(opts, kgo.ConsumeTopics("t"))...)
			c.WaitGroup("g", 1)
			second := c.Client(append(opts, kgo.ConsumeTopics("t"))...)
			d := c.WaitGroup("g", 2)
			require.Equal(t, kind, d.Type)
			var assigned []int32
			for _, m := range d.Members {
				share, err := assignor.DecodeAssignment(m.Assignment)
				require.NoError(t, err)
				require.Len(t, share.Partitions["t"], 1, kind)
				assigned = append(assigned, share.Partitions["t"]...)
			}
			require.ElementsMatch(t, []int32{0, 1}, assigned, kind)
			first.Close()
			second.Close()
			require.Equal(t, coordinator.Empty, c.WaitGroup("g", 0).State)
		})
	}
}

func pollRecords(t *testing.T, client *kgo.Client, n int) (records []*kgo.Record) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for len(records) < n {
		fetches := client.PollFetches(ctx)
		require.NoError(t, fetches.Err())
		records = append(records, fetches.Records()...)
	}
	return records
}

func TestLagAndWaitCommittedKnowEveryTypeOfGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{InMemory: true})
		ctx, tp := t.Context(), brokerkit.TopicPartition{Topic: "t"}
		c.Seed("t", make([]broker.Record, 5)...)
		for group, opts := range map[string][]kgo.Opt{"classic": nil, "consumer": {kgo.ServerSideBalancer()}} {
			client := c.Client(append(opts, kgo.ConsumerGroup(group), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit())...)
			require.NoError(t, client.CommitRecords(ctx, pollRecords(t, client, 5)[1]))
			c.WaitCommitted(group, "t", 0, 2)
		}
		c.SetGroupSettings("share", map[string]string{"share.auto.offset.reset": "earliest"})
		worker := c.Client(kgo.ShareGroup("share"), kgo.ConsumeTopics("t"))
		records := pollRecords(t, worker, 5)
		records[0].Ack(kgo.AckAccept)
		records[3].Ack(kgo.AckAccept)
		require.NoError(t, worker.FlushAcks(ctx))
		c.WaitCommitted("share", "t", 0, 1)

		lags, err := c.Broker(1).Lag(ctx)
		require.NoError(t, err)
		require.Equal(t, []broker.Lag{
			{Group: "classic", Type: coordinator.ClassicGroup, TopicPartition: tp, Committed: 2, End: 5, Behind: 3},
			{Group: "consumer", Type: coordinator.ConsumerGroup, TopicPartition: tp, Committed: 2, End: 5, Behind: 3},
			{Group: "share", Type: coordinator.ShareGroup, TopicPartition: tp, Committed: 1, End: 5, Behind: 3},
		}, lags)
	})
}
