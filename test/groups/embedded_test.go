package groups

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

// Consume joins first, so it leads and makes the plan for clients that have their default strategies.
func TestConsumeSharesAGroupWithOtherClients(t *testing.T) {
	t.Parallel()
	starts := []func(*testing.T, subscription) consumer{startJava, startKcat, startSarama, startKafkaGo}
	members := len(starts) + 1
	c := brokertest.Start(t, brokertest.Config{Patience: 3 * time.Minute})
	c.CreateTopic(broker.Topic{Name: "orders", Partitions: int32(members)})
	b := c.Broker(1)

	var own inbox
	stopped := make(chan error, 1)
	go func() {
		stopped <- b.Consume(t.Context(), broker.Consumer{Group: "mixed", Topics: []string{"orders"}}, func(_ context.Context, m broker.Message) error {
			own.add(m.Value)
			return nil
		})
	}()
	t.Cleanup(func() { require.ErrorIs(t, <-stopped, context.Canceled) })
	c.WaitGroup("mixed", 1)
	lists := []func() []string{own.list}
	for _, start := range starts {
		lists = append(lists, start(t, subscription{addr: b.Addr(), group: "mixed", topic: "orders"}).consumed)
	}
	require.Equal(t, "range", c.WaitGroup("mixed", members).Protocol)

	var want []string
	for partition := range int32(members) {
		want = append(want, value("orders", partition, 0))
		_, err := b.ProduceTo(t.Context(), "orders", partition, broker.Record{Value: []byte(want[partition])})
		require.NoError(t, err)
	}
	var got []string
	for _, list := range lists {
		require.Eventually(t, func() bool { return len(list()) > 0 }, 3*time.Minute, 20*time.Millisecond)
		got = append(got, list()...)
	}
	slices.Sort(got)
	require.Equal(t, want, got)
}
