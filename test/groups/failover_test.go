package groups

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

func TestAGroupFollowsTheLeaderOfItsPartition(t *testing.T) {
	t.Parallel()
	const offsets, offsetsPartitions = "__consumer_offsets", 5
	c := brokertest.Start(t, brokertest.Config{Brokers: 3, Patience: proc.Patience, Settings: map[string]string{"offsets.topic.num.partitions": "5"}})
	c.CreateTopic(broker.Topic{Name: "orders", Partitions: 1})
	cl := c.Client(kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit())
	before := c.WaitGroup("billing", 1)
	partition := coordinator.PartitionFor("billing", offsetsPartitions)

	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	for i, move := range []func(){
		func() { c.MoveLeader(offsets, partition, c.WaitLeader(offsets, partition)%3+1) },
		func() { c.Crash(c.WaitLeader(offsets, partition)) },
	} {
		c.Seed("orders", broker.Record{Value: []byte("an order")})
		require.Len(t, cl.PollFetches(ctx).Records(), 1)
		require.NoError(t, cl.CommitUncommittedOffsets(ctx))
		move()
		c.WaitCommitted("billing", "orders", 0, int64(i+1))
		require.Equal(t, before, c.WaitGroup("billing", 1), "its generation, member and plan")
	}
}
