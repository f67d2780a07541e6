// Package stores tests the back ends against real ZooKeeper and etcd servers.
package stores

import (
	"testing"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/controllertest"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/relay"
)

func TestMain(m *testing.M) { backend.Main(m) }

func TestSuite(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		controllertest.TestStore(t, func(t *testing.T) (a, b controller.Store) {
			root, addr := backend.NewRoot(), kind.Shared(t).Addr
			return kind.Open(t, root, addr), kind.Open(t, root, addr)
		})
	})
}

func TestOutageSuite(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		controllertest.TestOutages(t, func(t *testing.T) controllertest.Network {
			near, far, link := connectTwice(t, kind, backend.NewRoot())
			return controllertest.Network{Near: near, Far: far, Cut: link.Cut, Heal: link.Heal, SessionTimeout: 2 * time.Second}
		})
	})
}

// connectTwice reaches the shared server directly, and through a link.
func connectTwice(t *testing.T, kind *backend.Kind, root string) (near, far backend.Store, link *relay.Relay) {
	addr := kind.Shared(t).Addr
	link = relay.Start(t, addr)
	return kind.Open(t, root, addr), kind.Open(t, root, link.Addr), link
}
