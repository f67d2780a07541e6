// Package backend lets one test run on every kind of store that needs a server.
//
//	func TestMain(m *testing.M) { backend.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		backend.Each(t, func(t *testing.T, kind *backend.Kind) {
//			store := kind.Open(t, backend.NewRoot(), kind.Shared(t).Addr)
//		})
//	}
package backend

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/brokerkit/brokerkit/controller"
	etcdstore "github.com/brokerkit/brokerkit/controller/etcd"
	zkstore "github.com/brokerkit/brokerkit/controller/zookeeper"
	"github.com/brokerkit/brokerkit/test/internal/etcd"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/zookeeper"
)

// A Store is a connection that its opener closes.
type Store interface {
	controller.Store
	Close() error
}

// A Server is one running server of any kind.
type Server struct {
	Addr string
	process
}

type process interface {
	Kill()
	Restart() error
	// Dir returns the directory of the server's data.
	Dir() string
	Signal(sig os.Signal) error
	Close()
}

// A Kind is one kind of store.
type Kind struct {
	Name string
	// Dial connects to the servers at addrs.
	Dial func(ctx context.Context, root string, addrs ...string) (Store, error)

	scheme   string
	launch   func(n int) ([]Server, error)
	launchAt func(host string) (Server, error)

	once      sync.Once
	shared    []Server
	sharedErr error
}

// The kinds.
var (
	ZooKeeper = &Kind{
		Name: "zookeeper", scheme: "zk",
		Dial: func(ctx context.Context, root string, addrs ...string) (Store, error) {
			return zkstore.Open(ctx, zkstore.Config{Servers: addrs, Root: root})
		},
		launch: func(n int) (servers []Server, err error) {
			launched, err := zookeeper.Launch(n)
			for _, s := range launched {
				servers = append(servers, Server{s.Addr, s})
			}
			return servers, err
		},
		launchAt: func(host string) (Server, error) {
			s, err := zookeeper.LaunchAt(host)
			if err != nil {
				return Server{}, err
			}
			return Server{s.Addr, s}, nil
		},
	}
	Etcd = &Kind{
		Name: "etcd", scheme: "etcd",
		Dial: func(ctx context.Context, root string, addrs ...string) (Store, error) {
			return etcdstore.Open(ctx, etcdstore.Config{Endpoints: addrs, Root: root})
		},
		launch: func(n int) (servers []Server, err error) {
			launched, err := etcd.Launch(n)
			for _, s := range launched {
				servers = append(servers, Server{s.Addr, s})
			}
			return servers, err
		},
		launchAt: func(host string) (Server, error) {
			s, err := etcd.LaunchAt(host)
			if err != nil {
				return Server{}, err
			}
			return Server{s.Addr, s}, nil
		},
	}
	Kinds = []*Kind{ZooKeeper, Etcd}
)

// Main runs the tests, and then closes the shared servers.
func Main(m *testing.M) {
	m.Run()
	for _, kind := range Kinds {
		for _, s := range kind.shared {
			s.Close()
		}
	}
}

// Each runs test for each kind, in parallel with each other.
func Each(t *testing.T, test func(t *testing.T, kind *Kind)) {
	for _, kind := range Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// Shared returns a server that lasts until [Main] returns. Use it under a [NewRoot].
func (k *Kind) Shared(t testing.TB) Server {
	t.Helper()
	k.once.Do(func() { k.shared, k.sharedErr = k.launch(1) })
	if k.sharedErr != nil {
		t.Fatal(k.sharedErr)
	}
	return k.shared[0]
}

// Start runs an ensemble of n servers for the length of the test.
func (k *Kind) Start(t testing.TB, n int) []Server {
	t.Helper()
	servers, err := k.launch(n)
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range servers {
		t.Cleanup(s.Close)
	}
	return servers
}

// StartAt runs one server for the length of the test, at an address in a network
// namespace that the test has made.
func (k *Kind) StartAt(t testing.TB, host string) Server {
	t.Helper()
	s, err := k.launchAt(host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Open connects for the length of the test.
func (k *Kind) Open(t testing.TB, root string, addrs ...string) Store {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	store, err := k.Dial(ctx, root, addrs...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := store.Close(); err != nil {
			t.Error(err)
		}
	})
	return store
}

// URL returns the argument of brokerkit serve's --store.
func (k *Kind) URL(root string, addrs ...string) string {
	return k.scheme + "://" + strings.Join(addrs, ",") + root
}

// RaftURL returns the argument of --store for a new cluster whose brokers 1 to voters
// keep the metadata themselves. Raft has no server and so no [Kind]. At the first
// start no broker is ready until all the voters run, so spawn them and then wait.
func RaftURL(t testing.TB, voters int) string {
	t.Helper()
	var list []string
	for id := 1; id <= voters; id++ {
		addr, err := proc.FreeAddr()
		if err != nil {
			t.Fatal(err)
		}
		list = append(list, fmt.Sprintf("%d@%s", id, addr))
	}
	return "raft://" + strings.Join(list, ",")
}

var roots atomic.Int64

// NewRoot returns a root that no other test in this process has.
func NewRoot() string { return fmt.Sprintf("/test/c%d", roots.Add(1)) }
