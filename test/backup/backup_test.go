package backup

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/serve"
)

// A site is brokers on default settings, and the records that they have acknowledged in "orders".
type site struct {
	shell
	all    []*serve.Broker
	orders []string
}

// newSite starts a lone broker if store is empty, and otherwise three.
func newSite(t *testing.T, store string) *site {
	s := &site{shell: shell{t: t, dir: t.TempDir()}}
	s.all = []*serve.Broker{serve.Spawn(t, serve.Config{ID: 1, Dir: filepath.Join(s.dir, "data"), Store: store})}
	for id := 2; id <= 3 && store != ""; id++ {
		s.all = append(s.all, serve.Spawn(t, serve.Config{ID: id, Store: store}))
	}
	for _, b := range s.all {
		b.AwaitReady()
	}
	s.brokers = s.all[0].Addr
	s.run("brokerkit topics create orders")
	s.produce()
	return s
}

// produce is a new producer each time.
func (s *site) produce() {
	s.orders = append(s.orders, fmt.Sprint("order ", len(s.orders)))
	s.run(fmt.Sprintf("echo %s | brokerkit produce orders", s.orders[len(s.orders)-1]))
}

func (s *site) requireOrders() {
	s.t.Helper()
	require.Equal(s.t, strings.Join(s.orders, "\n")+"\n", s.run("brokerkit consume orders"))
}

func (s *site) eventually(script, want string) {
	s.t.Helper()
	require.EventuallyWithT(s.t, func(c *assert.CollectT) {
		out, err := proc.Run(s.command(script))
		require.NoError(c, err)
		require.Regexp(c, want, out)
	}, proc.Patience, 100*time.Millisecond)
}

func (s *site) awaitFullISRs() { s.eventually("brokerkit topics describe --under-replicated", "^$") }

// killAll saves the last Raft voter its wait for a majority to hand over to.
func (s *site) killAll() {
	for _, b := range s.all {
		b.Kill()
	}
}

func (s *site) startAll() {
	for _, b := range s.all {
		b.Respawn()
	}
	for _, b := range s.all {
		b.AwaitReady()
	}
}

// carryOn makes history that the backup lacks: later epochs, producers, a topic and a group.
func (s *site) carryOn() {
	for range 2 {
		for _, b := range s.all {
			b.Stop()
			b.Restart()
			s.awaitFullISRs()
			s.produce()
		}
	}
	s.run("brokerkit topics create later --partitions 2; echo kept | brokerkit produce later")
	require.Equal(s.t, "kept\n", s.run("brokerkit consume later --group readers"))
}

// finish follows the page's last section, and checks that nothing was lost.
func (s *site) finish() {
	s.eventually("brokerkit restore status --json", `"unconfirmed":true.*"unreported":\[\]`)
	for range 6 {
		s.produce()
	}
	s.requireOrders()
	_, err := proc.Run(s.command("brokerkit restore confirm"))
	require.ErrorContains(s.t, err, "brokerkit restore adopt --all")

	adopt, confirm := section(s.t, "After a restore")
	out := s.run(adopt)
	require.Regexp(s.t, `(?m)^later +\S{22} +2 +1`, out)
	require.Contains(s.t, out, fmt.Sprintf("later: taken back, with 2 partitions and %d replica", len(s.all)))
	require.Equal(s.t, "restore: confirmed\n", s.run(confirm))
	require.Equal(s.t, "No restore awaits confirmation.\n", s.run("brokerkit restore status"))

	s.awaitFullISRs()
	s.run("echo more | brokerkit produce later")
	require.ElementsMatch(s.t, []string{"kept", "more"}, strings.Fields(s.run("brokerkit consume later")))
	require.Equal(s.t, "more\n", s.run("brokerkit consume later --group readers"), "the group's offsets are back too")
	s.requireOrders()
}

func TestALoneBrokersDirectory(t *testing.T) {
	t.Parallel()
	backUp, restore := section(t, "A broker's directory")
	s := newSite(t, "")
	s.all[0].Stop()
	s.run(backUp)
	s.startAll()
	s.carryOn()
	s.all[0].Stop()
	s.run(restore)
	s.startAll()
	s.orders = s.orders[:1]
	s.produce()
	s.requireOrders()
}

func TestADirectoryInACluster(t *testing.T) {
	t.Parallel()
	backUp, restore := section(t, "A broker's directory")
	s := newSite(t, backend.RaftURL(t, 3))
	s.all[0].Stop()
	s.run(backUp)
	s.all[0].Restart()
	s.carryOn()
	s.killAll()
	s.run(restore)
	s.startAll()
	s.produce()
	s.awaitFullISRs()
	s.requireOrders()
	require.Equal(t, "kept\n", s.run("brokerkit consume later"))
	require.Equal(t, "No restore awaits confirmation.\n", s.run("brokerkit restore status"))
}

func TestALoneBrokersMetadata(t *testing.T) {
	t.Parallel()
	backUp, restore := section(t, "A lone broker's metadata")
	s := newSite(t, "")
	s.all[0].Stop()
	s.run(backUp)
	s.startAll()
	s.carryOn()
	s.all[0].Stop()
	s.run(restore)
	s.startAll()
	s.finish()
}

func TestRaft(t *testing.T) {
	t.Parallel()
	backUp, restore := section(t, "Raft")
	s := newSite(t, backend.RaftURL(t, 3))
	s.all[0].Stop()
	s.run(backUp)
	s.all[0].Restart()
	s.carryOn()
	s.killAll()
	s.run(restore)
	s.startAll()
	s.finish()
}

func TestTheServersOwnSnapshots(t *testing.T) {
	t.Parallel()
	for heading, kind := range map[string]*backend.Kind{"etcd": backend.Etcd, "ZooKeeper": backend.ZooKeeper} {
		for _, brokers := range []string{"stopped", "running", "running since before the backup"} {
			t.Run(heading+"/"+brokers, func(t *testing.T) {
				t.Parallel()
				server := kind.Start(t, 1)[0]
				s := newSite(t, kind.URL("/orders", server.Addr))
				here := strings.NewReplacer("127.0.0.1:2379", server.Addr, "etcd-data.old", "etcd-data.old", "etcd-data", server.Dir(), "zookeeper-data/version-2", server.Dir())
				backUp, restore := section(t, heading)
				s.run(here.Replace(backUp))
				if brokers == "running since before the backup" { // so their sessions and the controller's term outlast the restore
					s.run("brokerkit topics create later --partitions 2; echo kept | brokerkit produce later; brokerkit consume later --group readers")
				} else {
					s.carryOn()
				}
				if brokers == "stopped" {
					s.killAll()
				}
				server.Kill()
				s.run(here.Replace(restore))
				require.NoError(t, server.Restart())
				if brokers == "stopped" {
					s.startAll()
				}
				s.finish()
			})
		}
	}
}
