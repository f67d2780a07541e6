package broker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/formatstest"
)

func TestANewerFormatIsRefusedAndNothingIsTouched(t *testing.T) {
	t.Parallel()
	use := func(t *testing.T, dir string) { require.NoError(t, start(t, broker.Config{Dir: dir}).Close()) }
	upgrade := func(t *testing.T, dir string) { formatstest.Upgrade(t, dir) }
	raise := func(t *testing.T, dir string) {
		store, err := local.Open(filepath.Join(dir, "metadata.db"))
		require.NoError(t, err)
		_, err = store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/state/format", Value: fmt.Append(nil, formatstest.Next())}}})
		require.NoError(t, err)
		require.NoError(t, store.Close())
		require.NoError(t, os.Mkdir(filepath.Join(dir, fmt.Sprintf("t-0.%032d-delete", 1)), 0o700))
	}
	for name, steps := range map[string][]func(*testing.T, string){
		"the directory, with no store": {upgrade},
		"the directory":                {use, upgrade},
		"the store, with no directory": {raise},
		"the store":                    {use, raise},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			for _, step := range steps {
				step(t, dir)
			}
			requireRefused(t, dir, broker.Config{Dir: dir})
		})
	}
	t.Run("a cluster's store or directory", func(t *testing.T) {
		root := t.TempDir()
		raise(t, filepath.Join(root, "raised"))
		upgrade(t, filepath.Join(root, "upgraded"))
		for storeDir, dir := range map[string]string{"raised": "new", "empty": "upgraded"} {
			store, err := local.Open(filepath.Join(root, storeDir, "metadata.db"))
			require.NoError(t, err)
			requireRefused(t, root, broker.Config{Dir: filepath.Join(root, dir), Store: store, Listen: "127.0.0.1:0"})
			require.NoError(t, store.Close())
		}
	})
}

func requireRefused(t *testing.T, root string, cfg broker.Config) {
	formatstest.Untouched(t, root, func() {
		_, err := broker.Start(t.Context(), cfg)
		require.ErrorIs(t, err, brokerkit.ErrFormat)
		require.ErrorContains(t, err, "has format 3, and this release supports only formats 1 to 2: run a later release")
	})
}
