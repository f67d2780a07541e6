package stores

import (
	"context"
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/brokerkit/brokerkit/broker"
	etcdstore "github.com/brokerkit/brokerkit/controller/etcd"
	zkstore "github.com/brokerkit/brokerkit/controller/zookeeper"
	"github.com/brokerkit/brokerkit/internal/testing/testcert"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/etcd"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
	"github.com/brokerkit/brokerkit/test/internal/zookeeper"
)

// requireWorks runs a broker on a store.
func requireWorks(t *testing.T, store backend.Store, err error) {
	require.NoError(t, err)
	defer store.Close()
	b, err := broker.Start(t.Context(), broker.Config{Dir: t.TempDir(), Listen: ":0", Store: store})
	require.NoError(t, err)
	defer b.Close()
	require.NoError(t, b.CreateTopic(t.Context(), broker.Topic{Name: "t", ReplicationFactor: 1}))
}

// requireServes does the same with the program, on a root of its own.
func requireServes(t *testing.T, url string, ca *testcert.Authority, user, password string) {
	secrets := filepath.Join(t.TempDir(), "secrets.properties")
	require.NoError(t, os.WriteFile(secrets, []byte("password="+password), 0o600))
	b := serve.Start(t, serve.Config{Store: url + "/served", Settings: map[string]string{
		"store.ssl.keystore.location": ca.Issue("broker").File, "store.ssl.truststore.location": ca.File,
		"store.username": user, "store.password": "${file:" + secrets + ":password}",
	}})
	b.Stop()
	require.NotContains(t, b.Process().Output(), password)
}

// briefly bounds an attempt that is to fail, and would otherwise be made again and again.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func TestZooKeeperOverMutualTLS(t *testing.T) {
	t.Parallel()
	ca := testcert.New(t)
	addr, err := proc.FreeAddr()
	require.NoError(t, err)
	server, err := zookeeper.LaunchTLS(addr, ca.Issue("zookeeper").File, ca.File)
	require.NoError(t, err)
	defer server.Close()
	config := func(name string) zkstore.Config {
		return zkstore.Config{Servers: []string{addr}, Dial: (&tls.Dialer{Config: ca.Config(name)}).DialContext, Username: "broker", Password: "secret"}
	}

	store, err := zkstore.Open(t.Context(), config("broker"))
	requireWorks(t, store, err)
	requireServes(t, "zk://"+addr, ca, "broker", "secret")
	_, err = zkstore.Open(briefly(t), config(""))
	require.Error(t, err)
	require.NotContains(t, err.Error(), "secret")
}

func TestEtcdOverMutualTLSWithAPassword(t *testing.T) {
	t.Parallel()
	ca := testcert.New(t)
	addr, err := proc.FreeAddr()
	require.NoError(t, err)
	server, err := etcd.LaunchTLS(addr, ca.Issue("etcd").File, ca.File)
	require.NoError(t, err)
	defer server.Close()
	admin, err := clientv3.New(clientv3.Config{Endpoints: []string{server.Addr}, Logger: zap.NewNop()})
	require.NoError(t, err)
	defer admin.Close()
	_, err = admin.UserAdd(t.Context(), "root", "right-secret")
	require.NoError(t, err)
	_, err = admin.UserGrantRole(t.Context(), "root", "root")
	require.NoError(t, err)
	_, err = admin.AuthEnable(t.Context())
	require.NoError(t, err)
	config := func(name, password string) etcdstore.Config {
		return etcdstore.Config{Endpoints: []string{addr}, TLS: ca.Config(name), Username: "root", Password: password}
	}

	store, err := etcdstore.Open(t.Context(), config("broker", "right-secret"))
	requireWorks(t, store, err)
	requireServes(t, "etcd://"+addr, ca, "root", "right-secret")
	for _, wrong := range []etcdstore.Config{config("", "right-secret"), config("broker", "wrong-secret")} {
		_, err = etcdstore.Open(briefly(t), wrong)
		require.Error(t, err)
		require.NotContains(t, err.Error(), "secret")
	}
}
