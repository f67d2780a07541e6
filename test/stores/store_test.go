package stores

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/goleak"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/zookeeper"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/relay"
)

const shortSession = 3 * time.Second

func put(ctx context.Context, store controller.Store, key string) error {
	_, err := store.Commit(ctx, controller.Txn{Then: []controller.Write{{Key: key, Value: []byte("v")}}})
	return err
}

// watch returns a function that waits for the next event of a watch that is in place.
func watch(t *testing.T, store controller.Store, key string) (next func() controller.WatchEvent) {
	events := make(chan controller.WatchEvent, 100)
	var watching sync.WaitGroup
	watching.Go(func() { _ = store.Watch(t.Context(), key, func(e controller.WatchEvent) { events <- e }) })
	t.Cleanup(watching.Wait)
	next = func() controller.WatchEvent {
		select {
		case e := <-events:
			return e
		case <-time.After(proc.Patience):
			t.Fatal("the watch reported nothing")
			return controller.WatchEvent{}
		}
	}
	require.True(t, next().Resync)
	return next
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	for _, kind := range backend.Kinds {
		addr := kind.Shared(t).Addr
		others := goleak.IgnoreCurrent()
		store, err := kind.Dial(t.Context(), backend.NewRoot(), addr)
		require.NoError(t, err)
		session, err := store.OpenSession(t.Context(), shortSession)
		require.NoError(t, err)
		watch(t, store, "/k")
		require.NoError(t, store.Close())
		<-session.Done()
		require.ErrorIs(t, put(t.Context(), store, "/k"), controller.ErrStoreClosed)
		goleak.VerifyNone(t, others)
	}
}

func TestOpenSaysWhatIsWrong(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		addr, err := proc.FreeAddr()
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		_, err = kind.Dial(ctx, "/root")
		require.ErrorContains(t, err, "at least one server")
		_, err = kind.Dial(ctx, "relative", addr)
		require.ErrorContains(t, err, `root "relative" is not a path`)
		_, err = kind.Dial(ctx, "/root", addr)
		require.ErrorContains(t, err, addr)
	})
}

func TestRootsKeepClustersApart(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		root, addr := backend.NewRoot(), kind.Shared(t).Addr
		require.NoError(t, put(t.Context(), kind.Open(t, root+"/ab", addr), "/k"))
		for other, want := range map[string]int{"/a": 0, "/ab/": 1} {
			entries, err := kind.Open(t, root+other, addr).List(t.Context(), "/")
			require.NoError(t, err)
			require.Len(t, entries, want)
		}
	})
}

func TestAWatchOnAConnectionThatHangsCatchesUp(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		near, far, link := connectTwice(t, kind, backend.NewRoot())
		next := watch(t, far, "/p")
		link.Hang()
		require.NoError(t, put(t.Context(), near, "/p/k"))
		require.True(t, next().Resync)
	})
}

func TestAnEtcdWatchResyncsPastACompaction(t *testing.T) {
	near, far, link := connectTwice(t, backend.Etcd, backend.NewRoot())
	require.NoError(t, put(t.Context(), near, "/p/k"))
	next := watch(t, far, "/p")
	link.Cut()
	_, err := near.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/p/k", Delete: true}}})
	require.NoError(t, err)

	admin, err := clientv3.NewFromURL(backend.Etcd.Shared(t).Addr)
	require.NoError(t, err)
	defer admin.Close()
	now, err := admin.Get(t.Context(), "any")
	require.NoError(t, err)
	_, err = admin.Compact(t.Context(), now.Header.Revision, clientv3.WithCompactPhysical())
	require.NoError(t, err)
	link.Heal()
	require.True(t, next().Resync)
}

func TestOnlyItsZooKeeperUserChangesACluster(t *testing.T) {
	root, addr := backend.NewRoot(), backend.ZooKeeper.Shared(t).Addr
	anonymous := backend.ZooKeeper.Open(t, root, addr)
	require.NoError(t, put(t.Context(), anonymous, "/open")) // so that the shared ancestors are nobody's
	owner, err := zookeeper.Open(t.Context(), zookeeper.Config{Servers: []string{addr}, Root: root, Username: "u", Password: "p"})
	require.NoError(t, err)
	defer owner.Close()
	for range 2 {
		require.NoError(t, put(t.Context(), owner, "/k"))
	}
	require.ErrorContains(t, put(t.Context(), anonymous, "/k"), "not authenticated")
	entries, err := anonymous.Get(t.Context(), "/k")
	require.NoError(t, err)
	require.Equal(t, "v", string(entries[0].Value))
}

// Under -race, this shows whether a reply can overtake the client's restoring of its watches.
func TestAZooKeeperWatchMissesNothingWhenReadsCrossAReconnect(t *testing.T) {
	root, addr := backend.NewRoot(), backend.ZooKeeper.Shared(t).Addr
	link := relay.Start(t, addr)
	far, err := zookeeper.Open(t.Context(), zookeeper.Config{Servers: []string{link.Addr}, Root: root, Username: "u", Password: "p"})
	require.NoError(t, err)
	defer far.Close()
	require.NoError(t, put(t.Context(), far, "/p/k"))
	next := watch(t, far, "/p")

	ctx, stop := context.WithCancel(t.Context())
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop()
	reading.Go(func() {
		for ctx.Err() == nil {
			_, _ = far.Get(ctx, slices.Repeat([]string{"/other"}, 100)...) // it fails at each reconnect
		}
	})
	for range 40 {
		link.Heal()
		for resynced := false; !resynced; {
			resynced = next().Resync
		}
		require.NoError(t, put(t.Context(), far, "/p/k"))
		require.Equal(t, []string{"/p/k"}, next().Keys)
	}
}
