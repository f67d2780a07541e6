package stores

import (
	"errors"
	"fmt"
	"path"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	etcdstore "github.com/brokerkit/brokerkit/controller/etcd"
	zkstore "github.com/brokerkit/brokerkit/controller/zookeeper"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/proc"
)

func strangerAt(t *testing.T, addr string) *zk.Conn {
	conn, _, err := zk.Connect([]string{addr}, 10*time.Second, zk.WithLogInfo(false))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// fill runs a broker that adds a topic and a user.
func fill(t *testing.T, cfg zkstore.Config, dir, name string, partitions int32) {
	store, err := zkstore.Open(t.Context(), cfg)
	require.NoError(t, err)
	defer store.Close()
	b, err := broker.Start(t.Context(), broker.Config{Dir: dir, Listen: ":0", Store: store})
	require.NoError(t, err)
	defer b.Close()
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: name, Partitions: partitions, ReplicationFactor: 1}))
	key := make([]byte, 32)
	errs, err := b.Controller().SetSCRAMCredentials(t.Context(), []brokerkit.SCRAMCredential{
		{User: name, Mechanism: "SCRAM-SHA-256", Iterations: 4096, Salt: key, StoredKey: key, ServerKey: key},
	})
	require.NoError(t, errors.Join(append(errs, err)...))
}

// requireClosed returns how many znodes a stranger can list, and how many it cannot even read.
func requireClosed(t *testing.T, stranger *zk.Conn, znode string) (listed, secret int) {
	children, _, err := stranger.Children(znode)
	if errors.Is(err, zk.ErrNoAuth) {
		_, _, err = stranger.Get(znode)
		require.ErrorIs(t, err, zk.ErrNoAuth)
		return 0, 1
	}
	require.NoError(t, err)
	_, err = stranger.Create(path.Join(znode, "mine"), nil, 0, zk.WorldACL(zk.PermAll))
	require.ErrorIs(t, err, zk.ErrNoAuth, znode)
	_, err = stranger.Set(znode, nil, -1)
	require.ErrorIs(t, err, zk.ErrNoAuth, znode)
	for _, child := range children {
		if child := path.Join(znode, child); child != "/zookeeper" {
			below, hidden := requireClosed(t, stranger, child)
			listed, secret = listed+below, secret+hidden
		}
	}
	return listed + 1, secret
}

func TestAUserAddedToAZooKeeperClusterClosesTheZnodesThatItHas(t *testing.T) {
	shared, own := backend.ZooKeeper.Shared(t).Addr, backend.ZooKeeper.Start(t, 1)[0].Addr
	for root, addr := range map[string]string{backend.NewRoot(): shared, "": own} {
		cfg, dir := zkstore.Config{Servers: []string{addr}, Root: root}, t.TempDir()
		fill(t, cfg, dir, "before", 200)
		cfg.Username, cfg.Password = "u", "p"
		fill(t, cfg, dir, "after", 1)

		stranger := strangerAt(t, addr)
		listed, secret := requireClosed(t, stranger, path.Join("/", root))
		require.Greater(t, listed, 400)
		require.Equal(t, 2, secret)
		_, err := stranger.Create(root+"/admin/delete_topics/before", nil, 0, zk.WorldACL(zk.PermAll))
		require.Error(t, err)
	}
}

func TestAZooKeeperUserWithNoRootIsRefusedWhereOthersShareTheTop(t *testing.T) {
	addr := backend.ZooKeeper.Shared(t).Addr
	_, err := strangerAt(t, addr).Create(fmt.Sprint("/other", time.Now().UnixNano()), nil, 0, zk.WorldACL(zk.PermAll))
	require.NoError(t, err)
	_, err = zkstore.Open(t.Context(), zkstore.Config{Servers: []string{addr}, Username: "u", Password: "p"})
	require.ErrorContains(t, err, "no root of its own")
}

func TestAStoreRefusesProtectionThatItWouldNotGet(t *testing.T) {
	addr, secured := backend.Etcd.Shared(t).Addr, testcert.New(t).Config("")
	for why, cfg := range map[string]etcdstore.Config{
		"is for clear text":      {Endpoints: []string{"http://" + addr}, TLS: secured},
		"one scheme":             {Endpoints: []string{addr, "https://" + addr}},
		"both Username":          {Endpoints: []string{addr}, Username: "u"},
		"has authentication off": {Endpoints: []string{addr}, Username: "u", Password: "p"},
	} {
		_, err := etcdstore.Open(t.Context(), cfg)
		require.ErrorContains(t, err, why)
	}
	_, err := zkstore.Open(t.Context(), zkstore.Config{Servers: []string{addr}, Password: "p"})
	require.ErrorContains(t, err, "both Username")
}

func TestAStoreThatCannotBeReachedSaysWhy(t *testing.T) {
	closed, err := proc.FreeAddr()
	require.NoError(t, err)
	_, err = etcdstore.Open(briefly(t), etcdstore.Config{Endpoints: []string{closed}})
	require.ErrorContains(t, err, "connection refused")
	_, err = zkstore.Open(briefly(t), zkstore.Config{Servers: []string{closed}})
	require.ErrorContains(t, err, "connection refused")
}
