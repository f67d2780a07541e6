package broker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestTheMigrationPolicySaysWhichWayAGroupConverts(t *testing.T) {
	for policy, may := range map[string]struct{ upgrade, downgrade bool }{"upgrade": {upgrade: true}, "downgrade": {downgrade: true}} {
		cfg := brokertest.Config{Settings: map[string]string{"group.consumer.migration.policy": policy}}
		t.Run(policy, func(t *testing.T) {
			inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
				c.CreateTopic(broker.Topic{Name: "orders", Partitions: 2})
				client := c.Client()
				c.Client(kgo.ConsumerGroup("up"), kgo.ConsumeTopics("orders"))
				c.WaitGroup("up", 1)
				joined := newRawConsumer(t, client, "up", "a", "", "orders").beat()
				require.Equal(t, !may.upgrade, joined.ErrorCode == kerr.GroupIDNotFound.Code)

				last := newRawConsumer(t, client, "down", "a", "", "orders")
				require.Equal(t, []int{2}, settleConsumers(last))
				c.Client(kgo.ConsumerGroup("down"), kgo.ConsumeTopics("orders"))
				require.Equal(t, []int{1}, settleConsumers(last))
				last.req.MemberEpoch = -1
				_, err := last.req.RequestWith(t.Context(), client)
				require.NoError(t, err)
				time.Sleep(time.Second)
				described, err := (&kmsg.ConsumerGroupDescribeRequest{Groups: []string{"down"}}).RequestWith(t.Context(), client)
				require.NoError(t, err)
				require.Equal(t, may.downgrade, described.Groups[0].ErrorCode == kerr.GroupIDNotFound.Code)
			})
		})
	}
}
