package broker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestWorkAndConsumeSayWhatTheyWaitFor(t *testing.T) {
	const tooFew = "needs 4 replicas, but the number of brokers is 3"
	onSecond := func(c *brokertest.Cluster) {
		c.MoveController(1)
		c.CreateTopic(broker.Topic{Name: "u", Assignment: [][]brokerkit.BrokerID{{2}}})
	}
	for name, tc := range map[string]struct {
		fourOf        string
		prepare       func(*brokertest.Cluster)
		work, consume string
	}{
		"the topic":         {fourOf: "default.replication.factor", work: tooFew, consume: `topic "u" has yet to be created`},
		"the offsets topic": {fourOf: "offsets.topic.replication.factor", prepare: onSecond, work: tooFew, consume: tooFew},
		"the state topic":   {fourOf: "share.coordinator.state.topic.replication.factor", work: tooFew},
		"a leader": {work: "u-0: ", consume: "u-0: ", prepare: func(c *brokertest.Cluster) {
			onSecond(c)
			c.Stop(2)
		}},
		"the store": {work: "the controller has yet to", prepare: func(c *brokertest.Cluster) {
			onSecond(c)
			c.Cut(1, brokertest.Store)
			c.Cut(2, brokertest.Store)
			c.Cut(3, brokertest.Store)
		}},
	} {
		check := func(call, want string, run func(context.Context, *broker.Broker) error) {
			t.Run(call+" for "+name, func(t *testing.T) {
				logs := &logBuffer{}
				cfg := brokertest.Config{Configure: func(cfg *broker.Config) { cfg.Logger = logs.logger() }}
				cfg.Settings = map[string]string{}
				if tc.fourOf != "" {
					cfg.Settings[tc.fourOf] = "4"
				}
				inCluster(t, cfg, func(t *testing.T, c *brokertest.Cluster) {
					if tc.prepare != nil {
						tc.prepare(c)
					}
					ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
					defer cancel()
					err := run(ctx, c.Broker(1))
					require.ErrorIs(t, err, context.DeadlineExceeded)
					require.ErrorContains(t, err, want)
					require.Regexp(t, `WARN.*a group's member is waiting.*cause=`, logs.String())
				})
			})
		}
		check("Work", tc.work, func(ctx context.Context, b *broker.Broker) error { return b.Work(ctx, queueOn("u"), succeed) })
		if tc.consume != "" {
			check("Consume", tc.consume, func(ctx context.Context, b *broker.Broker) error { return b.Consume(ctx, groupOf("u"), succeed) })
		}
	}
}

func TestAWaitThatHasEndedIsNotReported(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
		defer cancel()
		result := make(chan error)
		go func() { result <- b.Consume(ctx, groupOf("u"), succeed) }()
		time.Sleep(3 * time.Second)
		c.Seed("u", broker.Record{})
		require.EqualError(t, <-result, `broker: consume in group "g": context deadline exceeded`)
	})
}
