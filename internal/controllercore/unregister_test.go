package controllercore

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAnUnregisteredBrokerIsLeftOutUntilItReturns(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.create("t", ids{2})
	r.kill(3)
	require.Len(t, r.header().Down, 1)
	for range 2 { // a call may be repeated
		require.NoError(t, r.UnregisterBroker(3))
		r.flush()
	}

	r.failOver(2)
	require.Empty(t, r.header().Down)
	require.Equal(t, ids{1, 2}, r.assignableBrokers())
	require.Len(t, r.BalanceStatus(r.now).Brokers, 2)
	require.ErrorContains(t, r.move(tp("t", 0), 2, 3), "broker 3, which is unregistered")

	r.start(3)
	require.Equal(t, ids{1, 2, 3}, r.assignableBrokers())
	require.NoError(t, r.move(tp("t", 0), 2, 3))
}

func TestAnUnregisteredBrokerCanBeRetired(t *testing.T) {
	r := newBalanceRig(t, 3)
	r.kill(3)
	require.NoError(t, r.UnregisterBroker(3))
	r.retire(3, false)
	r.settle()
	require.True(t, r.brokerStatus(3).Retired)
}

func TestUnregisteringIsRefused(t *testing.T) {
	r := newBalanceRig(t, 4)
	r.create("t", ids{1, 3})
	r.kill(3)
	r.kill(4)
	r.retire(4, false)
	require.ErrorContains(t, r.UnregisterBroker(2), "broker 2 is running")
	require.ErrorContains(t, r.UnregisterBroker(3), "broker 3 still has 1 replicas")
	require.ErrorContains(t, r.UnregisterBroker(4), "broker 4 is retiring")
	require.ErrorContains(t, r.UnregisterBroker(5), "broker 5 has never registered")

	r = newRig(t, 2)
	r.kill(2)
	require.ErrorIs(t, r.UnregisterBroker(2), ErrNeedsFormat)
	require.Empty(t, r.header().Down)
}
