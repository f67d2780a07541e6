package local_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	"go.uber.org/goleak"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/controllertest"
	"github.com/brokerkit/brokerkit/controller/local"
	"github.com/brokerkit/brokerkit/internal/testing/formatstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, path string) *local.Store {
	t.Helper()
	store, err := local.Open(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}

func commit(t *testing.T, store controller.Store, session controller.SessionID, writes ...controller.Write) {
	t.Helper()
	_, err := store.Commit(t.Context(), controller.Txn{Then: writes, Session: session})
	require.NoError(t, err)
}

func TestInMemory(t *testing.T) {
	controllertest.TestStore(t, func(*testing.T) (a, b controller.Store) {
		store := local.New()
		return store, store
	})
}

func TestOnDisk(t *testing.T) {
	controllertest.TestStore(t, func(t *testing.T) (a, b controller.Store) {
		store := open(t, filepath.Join(t.TempDir(), "store"))
		return store, store
	})
}

func TestACrashKeepsCommitsAndDropsSessions(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "store")
	store := open(t, path)
	session, err := store.OpenSession(t.Context(), time.Hour)
	require.NoError(t, err)
	commit(t, store, session.ID(),
		controller.Write{Key: "/kept", Value: []byte("v")}, controller.Write{Key: "/empty"},
		controller.Write{Key: "/gone/below"}, controller.Write{Key: "/controller", Ephemeral: true})
	commit(t, store, 0, controller.Write{Key: "/gone", Delete: true})

	// A copy of the open file is what kill -9 leaves.
	image, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path+"2", image, 0o600))
	entries, err := open(t, path+"2").Get(t.Context(), "/kept", "/empty", "/gone/below", "/controller")
	require.NoError(t, err)
	require.Equal(t, "v", string(entries[0].Value))
	for i, exists := range []bool{true, true, false, false} {
		require.Equal(t, exists, entries[i].Exists(), entries[i].Key)
	}
}

func TestSessionsAndChecksDoNotTouchTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store")
	store := open(t, path)
	before, err := os.ReadFile(path)
	require.NoError(t, err)

	session, err := store.OpenSession(t.Context(), time.Hour)
	require.NoError(t, err)
	commit(t, store, session.ID(), controller.Write{Key: "/controller", Ephemeral: true})
	commit(t, store, 0, controller.Write{Key: "/controller", Delete: true})
	commit(t, store, 0)

	after, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, bytes.Equal(before, after))
}

func TestAFileHasOneUser(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store")
	first := open(t, path)
	_, err := local.Open(path)
	require.ErrorContains(t, err, "in use by another broker")
	require.NoError(t, first.Close())
	open(t, path)
}

func TestAFileOfANewerFormatIsRefusedAndUntouched(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store")
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{NoFreelistSync: true})
	require.NoError(t, err)
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucket([]byte("keys.v2"))
		return err
	}))
	require.NoError(t, db.Close())
	formatstest.Untouched(t, filepath.Dir(path), func() { _, err = local.Open(path) })
	require.ErrorIs(t, err, brokerkit.ErrFormat)
	require.ErrorContains(t, err, `the file holds "keys.v2"`)
}

func TestDamageIsRefusedOrHarmless(t *testing.T) {
	dir := t.TempDir()
	store := open(t, filepath.Join(dir, "store"))
	value := bytes.Repeat([]byte("metadata"), 1000)
	commit(t, store, 0, controller.Write{Key: "/k", Value: value})
	commit(t, store, 0, controller.Write{Key: "/later"})
	require.NoError(t, store.Close())
	image, err := os.ReadFile(filepath.Join(dir, "store"))
	require.NoError(t, err)

	damaged := map[string][]byte{
		"a changed value": bytes.ReplaceAll(image, []byte("metadata"), []byte("metadatA")),
		"not a store":     value,
		"emptied":         {},
		"cut short":       image[:3*os.Getpagesize()],
	}
	for name, image := range damaged {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, image, 0o600))
		for range 2 { // the first try must not leave the file locked
			_, err := local.Open(path)
			require.ErrorContains(t, err, path)
			require.NotContains(t, err.Error(), "in use")
		}
	}
	for at := 0; at < len(image); at += os.Getpagesize() {
		path := filepath.Join(t.TempDir(), "store")
		zeroed := bytes.Clone(image)
		clear(zeroed[at : at+os.Getpagesize()])
		require.NoError(t, os.WriteFile(path, zeroed, 0o600))
		if store, err := local.Open(path); err == nil {
			entries, err := store.Get(t.Context(), "/k")
			require.NoError(t, err)
			require.Equal(t, value, entries[0].Value, "with the page at %d zeroed", at)
			require.NoError(t, store.Close())
		}
	}
}

func TestCloseEndsEverythingUnderSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := open(t, filepath.Join(t.TempDir(), "store"))
		session, err := store.OpenSession(t.Context(), time.Second)
		require.NoError(t, err)
		watched := make(chan error)
		go func() { watched <- store.Watch(t.Context(), "/k", func(controller.WatchEvent) {}) }()
		time.Sleep(time.Hour)
		commit(t, store, session.ID(), controller.Write{Key: "/k", Ephemeral: true})

		require.NoError(t, store.Close())
		require.ErrorIs(t, <-watched, controller.ErrStoreClosed)
		<-session.Done()
		require.NoError(t, session.Close())
		_, err = store.Get(t.Context(), "/k")
		require.ErrorIs(t, err, controller.ErrStoreClosed)
	})
}
