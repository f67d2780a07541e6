package broker_test

import (
	"context"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

// afterRetention runs a test on three brokers in racks "a" to "c", of which the first leads "t". Only some
// have deleted the first of its two records, each by its own retention.
func afterRetention(t *testing.T, deleted ids, test func(*testing.T, *brokertest.Cluster)) {
	cfg := brokertest.Config{Brokers: 3, InMemory: true, Configure: func(cfg *broker.Config) {
		cfg.Rack = string("abc"[cfg.ID-1])
		if slices.Contains(deleted, cfg.ID) {
			settings := map[string]string{}
			maps.Copy(settings, cfg.Settings)
			settings["log.retention.check.interval.ms"] = "2000"
			cfg.Settings = settings
		}
	}}
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, cfg)
		c.CreateTopic(broker.Topic{Name: "t", Assignment: []ids{{1, 2, 3}}, Settings: map[string]string{"retention.ms": "1000", "segment.ms": "1000"}})
		c.Seed("t", broker.Record{Value: []byte("old")})
		c.Seed("t", broker.Record{Value: []byte("in a segment of its own"), Time: time.Now().Add(time.Minute)})
		time.Sleep(3 * time.Second)
		for _, id := range (ids{1, 2, 3}) {
			for _, replica := range c.Broker(id).Stats().Replicas {
				if replica.Topic == "t" {
					require.Equal(t, slices.Contains(deleted, id), replica.Start == 1, "whether broker %d has deleted the record", id)
				}
			}
		}
		test(t, c)
	})
}

func TestAConsumerReadsFromTheLeaderWhatItsRackHasDeleted(t *testing.T) {
	afterRetention(t, ids{3}, func(t *testing.T, c *brokertest.Cluster) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		fetches := c.Client(kgo.ConsumeTopics("t"), kgo.Rack("c")).PollFetches(ctx)
		require.NoError(t, fetches.Err())
		require.Equal(t, "old", string(fetches.Records()[0].Value))
	})
}

func TestDeleteRecordsSucceedsWhereRetentionHasGoneFirst(t *testing.T) {
	for name, deleted := range map[string]ids{"on the leader": {1}, "on a follower": {3}, "everywhere": {1, 2, 3}} {
		t.Run(name, func(t *testing.T) {
			afterRetention(t, deleted, func(t *testing.T, c *brokertest.Cluster) { deleteRecordsBefore(t, c, 1) })
		})
	}
}
