package broker_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

func TestConsumeTakesMorePartitionsThanTheirLeaderTakesConnections(t *testing.T) {
	const partitions = 40
	inCluster(t, brokertest.Config{Settings: map[string]string{"max.connections": "20"}}, func(t *testing.T, c *brokertest.Cluster) {
		wide := broker.Topic{Name: "wide"}
		for range partitions {
			wide.Assignment = append(wide.Assignment, ids{1})
		}
		c.CreateTopic(wide)
		r := startConsumer(t, c.Broker(2), groupOf("wide"), nil)
		want := fill(t, c.Broker(1), "wide", partitions, 2)
		for _, value := range want {
			r.await(value)
		}
		require.ElementsMatch(t, want, r.values())
	})
}

func TestConsumeIsNotSlowedByIdleOrStuckPartitions(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, c *brokertest.Cluster, b *broker.Broker) {
		c.CreateTopic(broker.Topic{Name: "wide", Partitions: 3})
		handled := make(chan time.Time, 1)
		r := startConsumer(t, b, groupOf("wide"), func(ctx context.Context, m broker.Message) error {
			if m.Partition == 0 {
				<-ctx.Done()
				return ctx.Err()
			}
			time.Sleep(5 * time.Millisecond)
			handled <- time.Now()
			return nil
		})
		fill(t, b, "wide", 1, 1)
		r.await("0.0")
		time.Sleep(2 * time.Second)
		for range 10 {
			_, err := b.ProduceTo(t.Context(), "wide", 1, valued(strings.Repeat("x", 100))...)
			require.NoError(t, err)
			produced := time.Now()
			require.Less(t, (<-handled).Sub(produced), 20*time.Millisecond, "on synctest's clock")
		}
	})
}

// The partition returns while the other's fetch is waiting for records, at each stage of that wait.
func TestConsumeSoonReadsAPartitionWhoseHandlerWasSlow(t *testing.T) {
	onOneBroker(t, brokertest.Config{}, func(t *testing.T, _ *brokertest.Cluster, b *broker.Broker) {
		called, proceed := make(chan time.Time, 1), make(chan struct{})
		startConsumer(t, b, groupOf("t"), func(ctx context.Context, _ broker.Message) error {
			called <- time.Now()
			select {
			case <-proceed:
			case <-ctx.Done():
			}
			return nil
		})
		fill(t, b, "t", 1, 1)
		<-called
		for i := range 5 {
			time.Sleep(2*time.Second + time.Duration(i)*110*time.Millisecond)
			proceed <- struct{}{}
			time.Sleep(60 * time.Millisecond)
			fill(t, b, "t", 1, 1)
			produced := time.Now()
			require.Less(t, (<-called).Sub(produced), 30*time.Millisecond, "on synctest's clock")
		}
	})
}
