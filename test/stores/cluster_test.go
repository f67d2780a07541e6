package stores

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/testing/fakecluster"
	"github.com/brokerkit/brokerkit/test/internal/backend"
	"github.com/brokerkit/brokerkit/test/internal/relay"
	"github.com/brokerkit/brokerkit/test/internal/zookeeper"
)

type ids = []brokerkit.BrokerID

var t0 = brokerkit.TopicPartition{Topic: "t"}

// startCluster starts brokers 1 to 3, whose sessions are short.
func startCluster(t *testing.T, store controller.Store) *fakecluster.Cluster {
	c := fakecluster.New(t, store)
	c.Configure = func(cfg *controller.Config) { cfg.Settings = map[string]string{"broker.session.timeout.ms": "3000"} }
	c.Start(1, 2, 3)
	return c
}

func create(t *testing.T, c *fakecluster.Cluster, name string, assignment ...ids) {
	t.Helper()
	results, err := c.Broker(3).CreateTopics(c.Context(), []controller.TopicSpec{{Name: name, Assignment: assignment}}, controller.AdminOptions{})
	require.NoError(t, err, c.Logged())
	require.NoError(t, results[0].Err)
}

// awaitHealthy waits until t-0 has a leader and all three brokers in sync, each of
// which has registered at least that many times.
func awaitHealthy(c *fakecluster.Cluster, registrations int64) {
	c.Await("3 brokers, 3 in sync, led=true", func(m *controller.Metadata) string {
		s, _ := m.Partition(t0)
		brokers := slices.DeleteFunc(slices.Clone(m.Brokers), func(b controller.Broker) bool { return b.Epoch < registrations })
		return fmt.Sprintf("%d brokers, %d in sync, led=%v", len(brokers), len(s.ISR), s.Leader != brokerkit.NoBroker)
	})
}

func TestAClusterRecoversFromALongOutage(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		server := kind.Start(t, 1)[0]
		store := kind.Open(t, backend.NewRoot(), server.Addr)
		c := startCluster(t, store)
		create(t, c, "t", ids{1, 2, 3})
		awaitHealthy(c, 1)

		witness, err := store.OpenSession(c.Context(), 2*shortSession)
		require.NoError(t, err)
		server.Kill()
		<-witness.Done() // the brokers' sessions are shorter
		require.Len(t, c.Running(), 3)
		require.NotEqual(t, brokerkit.NoBroker, c.Broker(1).Replicas.State(t0).Leader)

		require.NoError(t, server.Restart())
		awaitHealthy(c, 2)
		create(t, c, "after", ids{3, 2, 1})
	})
}

func TestAClusterOutlivesEachServerOfAnEnsemble(t *testing.T) {
	for _, kind := range backend.Kinds { // one at a time, for they are heavy
		t.Run(kind.Name, func(t *testing.T) {
			servers := kind.Start(t, 3)
			c := startCluster(t, kind.Open(t, backend.NewRoot(), servers[0].Addr, servers[1].Addr, servers[2].Addr))
			create(t, c, "t", ids{1, 2, 3})
			for i, server := range servers {
				server.Kill()
				create(t, c, fmt.Sprint("without-", i), ids{3, 1, 2})
				require.NoError(t, server.Restart())
			}
			awaitHealthy(c, 1)
		})
	}
}

func TestAControllerWhoseCommitGoesUnansweredIsReplaced(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		link := relay.Start(t, kind.Shared(t).Addr)
		c := startCluster(t, kind.Open(t, backend.NewRoot(), link.Addr))
		create(t, c, "t", ids{1, 2, 3})
		before := c.Broker(3).Metadata()
		leader := c.Broker(before.Controller).Link
		leader.OnCommit(func(_ controller.Txn, commit func() error) error {
			leader.OnCommit(nil)
			defer link.Heal()
			link.DropReplies()
			return commit()
		})
		_, err := c.Broker(3).NextProducerID(c.Context())
		require.NoError(t, err)
		create(t, c, "u", ids{3, 2, 1})
		require.Greater(t, c.Broker(3).Metadata().ControllerEpoch, before.ControllerEpoch)
		awaitHealthy(c, 1)
	})
}

func TestACrashedControllerIsReplacedWhenItsSessionExpires(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		near, far, link := connectTwice(t, kind, backend.NewRoot())
		c := fakecluster.New(t, near)
		c.Configure = func(cfg *controller.Config) {
			if cfg.ID == 1 {
				cfg.Store, cfg.Settings = far, map[string]string{"broker.session.timeout.ms": "3000"}
			}
		}
		c.Start(1, 2, 3)
		create(t, c, "t", ids{1, 2, 3})
		link.Cut()
		require.NoError(t, c.Broker(1).Close())
		c.AwaitPartition(t0, "replicas=[1 2 3] isr=[2 3] leader=2")
		link.Heal()
	})
}

func TestALargeTopicIsDeletedWithoutATrace(t *testing.T) {
	backend.Each(t, func(t *testing.T, kind *backend.Kind) {
		store := kind.Open(t, backend.NewRoot(), kind.Shared(t).Addr)
		c := fakecluster.New(t, store)
		c.Start(3)
		create(t, c, "t", slices.Repeat([]ids{{3}}, 3000)...)
		results, err := c.Broker(3).DeleteTopics(c.Context(), []controller.TopicRef{{Name: "t"}})
		require.NoError(t, errors.Join(err, results[0].Err))
		entries, err := store.Get(c.Context(), "/brokers/topics/t", "/brokers/topics/t/partitions/2999/state", "/config/topics/t", "/state/topics/t")
		require.NoError(t, err)
		require.False(t, slices.ContainsFunc(entries, controller.Entry.Exists))
		create(t, c, "t", ids{3})
		require.NotContains(t, c.Logged(), "WARN")
	})
}

func TestZkCliShowsKafkasKeysAndStartsDuties(t *testing.T) {
	root, addr := backend.NewRoot(), backend.ZooKeeper.Shared(t).Addr
	c := fakecluster.New(t, backend.ZooKeeper.Open(t, root, addr))
	c.Start(1, 2, 3)
	cli := func(commands ...string) string { return zookeeper.CLI(t, addr+root, commands...) }

	cli(`create /brokers/topics/bad {"version":`, `create /brokers/topics/t {"version":1,"partitions":{"0":[1,2]}}`)
	c.AwaitPartition(t0, "replicas=[1 2] isr=[1 2] leader=1")
	shown := cli("ls /brokers/ids", "get /controller", "get /brokers/topics/t/partitions/0/state",
		`create /admin/reassign_partitions {"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[3,1]}]}`)
	require.Contains(t, shown, "[1, 2, 3]")
	require.Regexp(t, `\{"version":1,"brokerid":1,"timestamp":"\d+"\}`, shown)
	require.Contains(t, shown, `{"version":1,"leader":1,"leader_epoch":0,"controller_epoch":1,"isr":[1,2],`)
	c.AwaitPartition(t0, "replicas=[3 1] isr=[1 3] leader=1")
	cli(`create /admin/preferred_replica_election {"version":1,"partitions":[{"topic":"t","partition":0}]}`)
	c.AwaitPartition(t0, "replicas=[3 1] isr=[3 1] leader=3")
	cli("create /admin/delete_topics/t")
	c.AwaitPartition(t0, "gone")
	require.Contains(t, c.Logged(), "key=/brokers/topics/bad")
}
