package broker_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/formatstest"
)

func TestALoneBrokerLeavesAClusterMembersDirectoryUntouched(t *testing.T) {
	t.Parallel()
	dir, store := t.TempDir(), local.New()
	defer store.Close()
	member := start(t, broker.Config{Dir: dir, Store: store, Listen: "127.0.0.1:0"})
	require.NoError(t, member.Ready(t.Context()))
	require.NoError(t, member.Close())

	formatstest.Untouched(t, dir, func() {
		_, err := broker.Start(t.Context(), broker.Config{Dir: dir})
		require.ErrorIs(t, err, controller.ErrWrongCluster)
	})
}
