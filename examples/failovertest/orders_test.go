package failovertest

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
)

// ordersAfterFailover places an order just before its leader dies, while the followers
// are a moment behind. It returns how many orders the topic has afterwards.
func ordersAfterFailover(t *testing.T, opts []kgo.Opt) (orders int) {
	synctest.Test(t, func(t *testing.T) {
		c := brokertest.Start(t, brokertest.Config{Brokers: 3, InMemory: true})
		c.CreateTopic(broker.Topic{Name: Topic, Assignment: [][]brokerkit.BrokerID{{1, 2, 3}}})
		c.Hold(2)
		c.Hold(3)

		client, placed := c.Client(opts...), make(chan error, 1)
		go func() { placed <- Place(t.Context(), client, "one bicycle") }()
		time.Sleep(time.Second) // on synctest's clock, so it takes no time
		c.Crash(1)
		c.Heal()

		require.NoError(t, <-placed, "the customer is told that the order is safe")
		orders = len(c.Read(Topic)[0])
	})
	return orders
}

func TestWithAcksOneAConfirmedOrderIsLost(t *testing.T) {
	require.Zero(t, ordersAfterFailover(t, Hasty()))
}

func TestWithAcksAllItIsKeptOnce(t *testing.T) {
	require.Equal(t, 1, ordersAfterFailover(t, Careful()))
}
