package stores

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/testing/formatstest"
	"github.com/brokerkit/brokerkit/test/internal/backend"
)

// everyKey returns a cluster's keys with their versions, which any write would change.
func everyKey(t *testing.T, store controller.Store) (all []controller.Entry) {
	keys := map[string][]byte{}
	for _, dir := range append(controllercore.CopiedDirs(), "/", "/state") {
		entries, err := store.List(t.Context(), dir)
		require.NoError(t, err)
		for _, e := range entries {
			all, keys[e.Key] = append(all, e), e.Value
		}
	}
	entries, err := store.Get(t.Context(), append(controllercore.CopiedKeys(keys), controllercore.ClusterIDKey)...)
	require.NoError(t, err)
	return append(all, entries...)
}

func TestANewerFormatIsRefusedAndNoKeyIsTouched(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		store := kind.Open(t, backend.NewRoot(), kind.Shared(t).Addr)
		c := startCluster(t, store)
		create(t, c, "t", ids{1, 2})
		status, err := controller.ReadFormat(t.Context(), store)
		require.NoError(t, err)
		require.Equal(t, controller.FormatStatus{Format: 2, Brokers: []controller.BrokerFormats{
			{ID: 1, Min: 1, Max: 2, Live: true, HoldsReplicas: true},
			{ID: 2, Min: 1, Max: 2, Live: true, HoldsReplicas: true},
			{ID: 3, Min: 1, Max: 2, Live: true},
		}}, status)
		for _, b := range c.Running() {
			require.NoError(t, b.Close())
		}
		sound := local.New()
		require.NoError(t, controller.Copy(t.Context(), sound, store))
		_, err = store.Commit(t.Context(), controller.Txn{Then: []controller.Write{
			{Key: controllercore.FormatKey, Value: controllercore.EncodeFormat(formatstest.Next())},
		}})
		require.NoError(t, err)

		before, dir := everyKey(t, store), t.TempDir()
		formatstest.Untouched(t, dir, func() {
			_, err = broker.Start(t.Context(), broker.Config{ID: 4, Dir: dir, Listen: "127.0.0.1:0", Store: store})
		})
		require.ErrorIs(t, err, brokerkit.ErrFormat)
		_, err = c.Launch(1, c.Broker(1).Replicas.Disk)
		require.ErrorIs(t, err, brokerkit.ErrFormat)
		require.ErrorIs(t, controller.Copy(t.Context(), local.New(), store), brokerkit.ErrFormat)
		require.ErrorIs(t, controller.Copy(t.Context(), store, sound), brokerkit.ErrFormat)
		require.Equal(t, before, everyKey(t, store))
	})
}
