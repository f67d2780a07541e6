package replica

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

func TestOnlyARemovalThatNamesTheTopicDeletesALog(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		held := c.on(1)
		remove := func(id brokerkit.TopicID) {
			require.NoError(t, c.tell(1, func(u *brokerkit.Update) {
				u.Partitions, u.Removals = nil, []brokerkit.Removal{{TopicPartition: t0, TopicID: id}}
			}))
		}
		remove(brokerkit.NewTopicID())
		_, err := c.brokers[1].m.Partition(t0)
		require.ErrorIs(t, err, ErrUnknownPartition)
		_, err = held.Append(batchOf(t, nil, "b"), AppendOptions{})
		require.ErrorIs(t, err, ErrNotLeader)
		c.elect(1, 2, 3)
		c.requireLogs("a", 1, 2, 3)

		c.reported(1)
		c.locked(func() { c.loseReplies = 1 })
		remove(held.TopicID())
		c.pass(time.Second)
		require.Empty(t, c.files(1, "t-0*"))
		require.Equal(t, []brokerkit.ReplicaStatus{brokerkit.ReplicaRemoved}, c.reported(1))

		c.elect(2, 3)
		c.requireLogs("a", 1, 2, 3)
	})
}

func TestARecreatedTopicServesNoOldRecord(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "old")
		c.elect(1, 2, 3)
		old := c.on(1).TopicID()
		require.NoError(t, c.stop(3))
		c.locked(func() { c.deaf = ids{2} })
		c.create(1)
		require.NoError(t, c.tell(2, func(u *brokerkit.Update) { u.Full = false }))
		c.start(3)
		c.heal()
		c.commit(1, "new")
		c.requireLogs("new", 1, 2, 3)
		require.Zero(t, c.states[0].PartitionEpoch)

		require.NoError(t, c.tell(3, func(u *brokerkit.Update) { u.Removals = []brokerkit.Removal{{TopicPartition: t0, TopicID: old}} }))
		c.requireLogs("new", 3)
		require.Len(t, c.files(3, "t-0.*-stray"), 1)
	})
}

func TestAForeignDirectoryIsRefused(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		cfg := c.brokers[1].config()
		_, err := Open(cfg)
		require.ErrorIs(t, err, log.ErrLocked)
		err = c.tell(1, func(u *brokerkit.Update) { u.ClusterID = "other" })
		require.ErrorIs(t, err, ErrForeignDirectory)
		require.ErrorContains(t, err, "belongs to cluster cluster, and this is cluster other")
		require.NoError(t, c.stop(1))

		cfg.ID = 2
		_, err = Open(cfg)
		require.ErrorIs(t, err, ErrForeignDirectory)
		require.ErrorContains(t, err, "belongs to broker 1, and this is broker 2")

		name := filepath.Join(dataDir, datadir.IdentityFile)
		for text, want := range map[string]string{
			"version=1\nnode.id=2\n": "another program wrote it",
			"brokerkit.format=3\n":   "has format 3",
			"brokerkit.format=1\n":   "needs both node.id and directory.id",
		} {
			require.NoError(t, vfs.ReplaceFile(cfg.FS, name, []byte(text)))
			_, err = Open(cfg)
			require.ErrorContains(t, err, want)
		}
		require.NoError(t, cfg.FS.Remove(name))
		_, err = Open(cfg)
		require.ErrorContains(t, err, "is missing from a directory that has been used")
		require.Zero(t, c.brokers[1].disk.OpenFiles())
	})
}

func TestABadConfigurationIsRefused(t *testing.T) {
	for want, edit := range map[string]func(*Config){
		"is negative":             func(c *Config) { c.ID = -1 },
		"no data directory":       func(c *Config) { c.Dir = "" },
		"no controller":           func(c *Config) { c.Controller = nil },
		"replica.lag.time.max.ms": func(c *Config) { c.Settings["replica.lag.time.max.ms"] = "soon" },
	} {
		cfg := (&testBroker{disk: vfs.NewMem()}).config()
		edit(&cfg)
		_, err := Open(cfg)
		require.ErrorContains(t, err, want)
	}
}

func TestABadUpdateIsRefusedAndTouchesNoFile(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		before := c.files(1, "*")
		for want, edit := range map[string]func(*brokerkit.Update){
			"../t":                   func(u *brokerkit.Update) { u.Partitions[0].Topic = "../t" },
			"no topic id":            func(u *brokerkit.Update) { u.Removals = []brokerkit.Removal{{TopicPartition: t0}} },
			"names t-0 twice":        func(u *brokerkit.Update) { u.Partitions = append(u.Partitions, u.Partitions[0]) },
			"negative epoch":         func(u *brokerkit.Update) { u.Partitions[0].LeaderEpoch = -1 },
			"not among the replicas": func(u *brokerkit.Update) { u.Partitions[0].Replicas = ids{2} },
			"cluster id":             func(u *brokerkit.Update) { u.ClusterID = "" },
			"not in its ISR":         func(u *brokerkit.Update) { u.Partitions[0].ISR = ids{2} },
			"not all among":          func(u *brokerkit.Update) { u.Partitions[0].ISR = ids{1, 4} },
		} {
			require.ErrorContains(t, c.tell(1, edit), want)
		}
		require.Equal(t, before, c.files(1, "*"))
	})
}

func TestCloseFailsWhatWaitsAndReleasesEverything(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		c.isolate(3)
		m, p, waited := c.brokers[1].m, c.on(1), make(chan error, 2)
		pending := c.append(1, AcksAll, "b")
		go func() { waited <- wait(pending) }()
		go func() { _, err := p.DeleteBefore(t.Context(), -1); waited <- err }()
		c.pass(time.Second)

		began := time.Now()
		for id := brokerkit.BrokerID(1); id <= 3; id++ {
			require.NoError(t, c.stop(id))
		}
		require.ErrorIs(t, <-waited, ErrNotLeader)
		require.ErrorIs(t, <-waited, ErrNotLeader)
		require.Zero(t, time.Since(began), "it waited for a timer")
		for _, b := range c.brokers {
			require.Zero(t, b.disk.OpenFiles())
		}

		require.NoError(t, m.Close())
		_, err := m.Partition(t0)
		require.ErrorIs(t, err, ErrClosed)
		_, err = p.Read(readAt(0))
		require.ErrorIs(t, err, ErrNotLeader)
		require.ErrorIs(t, m.Apply(t.Context(), brokerkit.Update{}), ErrClosed)
		require.ErrorIs(t, m.Handle(t.Context(), nil, nil), ErrClosed)
	})
}
