package brokertest_test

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

var produces = []kmsg.Key{kmsg.Produce}

func TestAnErrorHitsOnlyTheChosenPartitionOfARequest(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.CreateTopic(broker.Topic{Name: "two", Assignment: []ids{{1}, {1}}})
		elsewhere := c.Inject(brokertest.Fault{Broker: 2, APIs: produces, Disconnect: true})
		rule := c.Inject(brokertest.Fault{APIs: produces, Topic: "two", Partitions: []int32{1}, Error: kerr.InvalidRecord})
		client := c.Client(kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for _, r := range client.ProduceSync(t.Context(), &kgo.Record{Topic: "two"}, &kgo.Record{Topic: "two", Partition: 1}, &kgo.Record{Topic: "t"}) {
			if r.Record.Partition == 1 {
				require.ErrorIs(t, r.Err, kerr.InvalidRecord)
			} else {
				require.NoError(t, r.Err)
			}
		}
		require.Equal(t, []int{1, 0}, []int{rule.Hits(), elsewhere.Hits()})
		require.Empty(t, c.Read("two")[1])
		rule.Remove()
		require.NoError(t, client.ProduceSync(t.Context(), &kgo.Record{Topic: "two", Partition: 1}).FirstErr())
	})
}

func TestALostResponseDuplicatesOnlyWithoutIdempotence(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		for v, opts := range map[string][]kgo.Opt{"once": nil, "thrice": {kgo.DisableIdempotentWrite()}} {
			rule := c.Inject(brokertest.Fault{APIs: produces, LoseResponse: true, Times: 2})
			require.NoError(t, produce(c.Client(opts...), v))
			require.Equal(t, 2, rule.Hits())
		}
		c.Inject(brokertest.Fault{APIs: produces, Disconnect: true, Times: 2})
		require.NoError(t, produce(c.Client(kgo.DisableIdempotentWrite()), "dropped"))
		require.ElementsMatch(t, []string{"once", "thrice", "thrice", "thrice", "dropped"}, values(c.Read("t")[0]))
	})
}

func TestADelay(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		client := c.Client(kgo.ProducerLinger(0))
		require.NoError(t, produce(client, "a"))
		c.Inject(brokertest.Fault{Topic: "t", Delay: 3 * time.Second})
		began := time.Now()
		c.Seed("t", value("spared"))
		require.NoError(t, produce(client, "b"))
		require.Equal(t, 3*time.Second, time.Since(began))
	})
}

func TestFaultsByGroupAndOnFetches(t *testing.T) {
	inBubble(t, func(t *testing.T, c *brokertest.Cluster) {
		c.Seed("t", value("a"))
		c.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.JoinGroup}, Group: "refused", Error: kerr.GroupAuthorizationFailed})
		refused := c.Client(kgo.ConsumerGroup("refused"), kgo.ConsumeTopics("t"))
		require.ErrorIs(t, refused.PollFetches(t.Context()).Err(), kerr.GroupAuthorizationFailed)

		client := c.Client(kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"))
		require.Equal(t, 1, client.PollFetches(t.Context()).NumRecords())
		c.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.OffsetCommit}, Group: "g", Error: kerr.OffsetMetadataTooLarge, Times: 1})
		require.ErrorIs(t, client.CommitUncommittedOffsets(t.Context()), kerr.OffsetMetadataTooLarge)
		c.Inject(brokertest.Fault{APIs: []kmsg.Key{kmsg.Fetch}, Topic: "t", Error: kerr.TopicAuthorizationFailed})
		require.ErrorIs(t, client.PollFetches(t.Context()).Err(), kerr.TopicAuthorizationFailed)
	})
}
