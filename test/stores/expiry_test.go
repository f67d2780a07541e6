package stores

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/test/internal/backend"
)

// ZooKeeper's client drops every watch when the session of their connection expires.
func TestAZooKeeperWatchOutlastsItsConnectionsSession(t *testing.T) {
	t.Parallel()
	near, far, link := connectTwice(t, backend.ZooKeeper, backend.NewRoot())
	witness, err := far.OpenSession(t.Context(), 10*time.Second) // longer than that connection's
	require.NoError(t, err)
	_, err = far.Commit(t.Context(), controller.Txn{Session: witness.ID(), Then: []controller.Write{{Key: "/witness", Ephemeral: true}}})
	require.NoError(t, err)
	next, expiry := watch(t, far, "/p"), watch(t, near, "/witness")

	link.Cut()
	for gone := false; !gone; {
		expiry()
		entries, err := near.Get(t.Context(), "/witness")
		require.NoError(t, err)
		gone = !entries[0].Exists()
	}
	link.Heal()
	require.True(t, next().Resync)
	require.NoError(t, put(t.Context(), near, "/p/k"))
	for event := next(); !slices.Contains(event.Keys, "/p/k"); {
		require.NoError(t, put(t.Context(), near, "/p/k"))
		event = next()
	}
}
