package controller_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

func TestAStoreThatLacksABrokersRegistrationVouchesForNoLeader(t *testing.T) {
	inCluster(t, ids{1, 2}, func(t *testing.T, c cluster) {
		c.create(2, "t", ids{2})
		states, err := c.Broker(2).ReadStates(c.Context(), []brokerkit.TopicPartition{t0})
		require.NoError(t, err)
		require.EqualValues(t, 2, states[0].Leader)

		c.Broker(2).Link.DropWatchEvents()
		c.byHand(controller.Write{Key: "/brokers/ids/2", Delete: true})
		_, err = c.Broker(2).ReadStates(c.Context(), []brokerkit.TopicPartition{t0})
		require.ErrorIs(t, err, controller.ErrStaleBroker)
	})
}
