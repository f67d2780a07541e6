package broker_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/local"
)

// restorable is a cluster whose store can be backed up and put back. It has a topic "t" on
// brokers 1, 2 and 3.
type restorable struct {
	*brokertest.Cluster
	t     *testing.T
	n     int
	store *local.Store
}

func inRestorable(t *testing.T, brokers int, test func(*testing.T, *restorable)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := &restorable{t: t, n: brokers, store: local.New()}
		c.Cluster = brokertest.Start(t, brokertest.Config{
			Brokers: brokers, InMemory: true,
			Settings:  map[string]string{"broker.session.timeout.ms": "9000"},
			Configure: func(cfg *broker.Config) { cfg.Store = c.store },
		})
		c.CreateTopic(broker.Topic{Name: "t", Assignment: []ids{{1, 2, 3}}})
		test(t, c)
	})
}

func (c *restorable) each(do func(brokerkit.BrokerID)) {
	for id := range brokerkit.BrokerID(c.n) {
		do(id + 1)
	}
}

// backUp stops the cluster for the copy.
func (c *restorable) backUp() *local.Store {
	c.each(c.Stop)
	backup := local.New()
	require.NoError(c.t, controller.Copy(c.t.Context(), backup, c.store))
	c.each(c.Restart)
	c.WaitISR("t", 0, 1, 2, 3)
	return backup
}

// putBack leaves every broker stopped.
func (c *restorable) putBack(backup *local.Store) {
	c.each(c.Stop)
	c.store = local.New()
	require.NoError(c.t, controller.Copy(c.t.Context(), c.store, backup))
}

func (c *restorable) restore(backup *local.Store) {
	c.putBack(backup)
	c.each(c.Restart)
}

func (c *restorable) node() *controller.Node { return c.Broker(1).Controller() }

func (c *restorable) status() controller.RestoreStatus {
	status, err := c.node().RestoreStatus(c.t.Context())
	require.NoError(c.t, err)
	return status
}

func (c *restorable) adopt(name string) error {
	results, err := c.node().AdoptTopics(c.t.Context(), []controller.TopicRef{{Name: name}})
	require.NoError(c.t, err)
	return results[0].Err
}

func (c *restorable) set(topic, name, value string) {
	errs, err := c.node().AlterSettings(c.t.Context(), []controller.SettingsChange{
		{Topic: topic, Edits: []controller.Edit{{Name: name, Value: value}}},
	}, controller.AdminOptions{})
	require.NoError(c.t, err)
	require.NoError(c.t, errs[0])
}

func (c *restorable) delete(topic string) {
	results, err := c.node().DeleteTopics(c.t.Context(), []controller.TopicRef{{Name: topic}})
	require.NoError(c.t, err)
	require.NoError(c.t, results[0].Err)
}

func (c *restorable) values(topic string) (all []string) {
	for _, records := range c.Read(topic) {
		all = append(all, valuesOf(records)...)
	}
	slices.Sort(all)
	return all
}

func (c *restorable) hasLog(id brokerkit.BrokerID, name string) bool {
	synctest.Wait()
	_, err := c.Disk(id).Stat(filepath.Join(brokertest.Dir, name))
	return err == nil
}

func (c *restorable) state(topic string) brokerkit.PartitionState {
	state, _ := c.node().Metadata().Partition(brokerkit.TopicPartition{Topic: topic})
	return state
}

// pastEveryCleanup lets the fake clock pass several checks of retention and compaction.
func pastEveryCleanup() { time.Sleep(20 * time.Minute) }

func TestALoneBrokerIssuesNoProducerIDTwiceAfterItsStoreIsRestored(t *testing.T) {
	t.Parallel()
	// The bubble's clock stands still, so this also shows that it need not advance.
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		file := filepath.Join(dir, "metadata.db")
		var want []string
		issued := map[int64]bool{}
		run := func(produces int) {
			b := start(t, broker.Config{Dir: dir})
			_, err := b.Controller().EnsureTopic(t.Context(), controller.TopicSpec{Name: "t"})
			require.NoError(t, err)
			for range produces {
				want = append(want, fmt.Sprint(len(want)))
				produce(t, b, "t", valued(want[len(want)-1])...)
			}
			unused, err := b.Controller().NextProducerID(t.Context())
			require.NoError(t, err)
			require.False(t, issued[unused], "producer id %d is issued again", unused)
			issued[unused] = true
			require.Equal(t, want, valuesOf(read(t, b)))
			require.NoError(t, b.Close())
		}
		run(0)
		backup, err := os.ReadFile(file)
		require.NoError(t, err)
		for range 3 {
			for range 6 {
				run(1)
			}
			require.NoError(t, os.WriteFile(file, backup, 0o600))
		}
	})
}

func TestProducerIDsAreNewThoughTheWholeDirectoryIsRestored(t *testing.T) {
	t.Parallel()
	dir, backup := t.TempDir(), t.TempDir()
	take := func(dir string) int64 {
		b := start(t, broker.Config{Dir: dir})
		id, err := b.Controller().NextProducerID(t.Context())
		require.NoError(t, err)
		require.False(t, b.Controller().Metadata().Restored, "nothing here can tell")
		require.NoError(t, b.Close())
		return id
	}
	take(dir)
	require.NoError(t, os.CopyFS(backup, os.DirFS(dir)))
	lost := take(dir)
	require.GreaterOrEqual(t, take(backup), lost+1000)
}

func TestAClusterWorksAfterItsStoreIsRestoredAndTakesLaterTopicsBack(t *testing.T) {
	inRestorable(t, 3, func(t *testing.T, c *restorable) {
		c.Seed("t", valued("a")...)
		backup := c.backUp()
		kept := time.Now()
		time.Sleep(time.Minute)
		for range 2 {
			c.each(func(id brokerkit.BrokerID) {
				c.Restart(id)
				c.WaitISR("t", 0, 1, 2, 3)
			})
		}
		c.Seed("t", valued("b")...)
		c.CreateTopic(broker.Topic{Name: "later", Partitions: 4, Settings: map[string]string{"retention.ms": "-1"}})
		c.Seed("later", valued("w", "x", "y", "z")...)
		lost, later := c.node().Metadata(), c.state("later")
		lostEpoch := c.state("t").PartitionEpoch

		c.restore(backup)
		c.Seed("t", valued("c")...)
		c.WaitISR("t", 0, 1, 2, 3)
		require.Equal(t, []string{"a", "b", "c"}, c.values("t"))
		require.Greater(t, c.state("t").LeaderEpoch, lostEpoch)
		require.Greater(t, c.node().Metadata().ControllerEpoch, lost.ControllerEpoch)
		for i, b := range c.node().Metadata().Brokers {
			require.Greater(t, b.Epoch, lost.Brokers[i].Epoch)
		}

		status := c.status()
		require.True(t, status.Unconfirmed)
		require.WithinDuration(t, kept, status.LastKept, 30*time.Second)
		require.True(t, status.LastLost.After(kept.Add(59*time.Second)))
		require.Equal(t, []controller.UnassignedTopic{{Name: "later", ID: later.TopicID, Partitions: []int32{0, 1, 2, 3}, Brokers: ids{1, 2, 3}}}, status.Unassigned)
		_, err := c.node().EnsureTopic(t.Context(), controller.TopicSpec{Name: "later"})
		require.ErrorIs(t, err, controller.ErrUnassignedLogs, "a new topic would displace it")

		for range 2 {
			require.NoError(t, c.adopt("later"))
		}
		require.ErrorIs(t, c.adopt("never"), controller.ErrUnknownTopic)
		require.Empty(t, c.status().Unassigned)
		require.NoError(t, c.node().ConfirmRestore(t.Context()))
		require.False(t, c.status().Unconfirmed)
		c.WaitISR("later", 3, 1, 2, 3)
		require.Equal(t, later.TopicID, c.state("later").TopicID)
		require.Equal(t, []string{"w", "x", "y", "z"}, c.values("later"))
		topic, _ := c.node().Metadata().Topic("later")
		require.Equal(t, map[string]string{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}, topic.Settings)

		c.each(c.Stop)
		c.each(c.Restart)
		require.False(t, c.status().Unconfirmed, "the same restore is not noticed again")
	})
}

func TestRestoredSettingsDeleteNothingUntilTheyAreConfirmed(t *testing.T) {
	inRestorable(t, 3, func(t *testing.T, c *restorable) {
		c.set("t", "retention.ms", "1000")
		c.CreateTopic(broker.Topic{Name: "keyed", Settings: map[string]string{"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0"}})
		backup := c.backUp()
		c.set("t", "retention.ms", "-1")
		c.set("keyed", "cleanup.policy", "delete")
		c.Seed("t", valued("a")...)
		for _, value := range []string{"1", "2", "3"} {
			c.Seed("keyed", broker.Record{Key: []byte("k"), Value: []byte(value)})
			time.Sleep(2 * time.Second) // so that each has a segment
		}

		c.restore(backup)
		pastEveryCleanup()
		c.each(c.Restart) // the hold outlasts brokers and controllers
		pastEveryCleanup()
		require.Equal(t, []string{"a"}, c.values("t"))
		require.Equal(t, []string{"1", "2", "3"}, c.values("keyed"))
		require.True(t, c.Broker(2).Stats().Restored)

		require.NoError(t, c.node().ConfirmRestore(t.Context()))
		pastEveryCleanup()
		require.Empty(t, c.values("t"), "the settings were all that kept the records")
		require.Equal(t, []string{"2", "3"}, c.values("keyed"))
		require.False(t, c.Broker(2).Stats().Restored)
	})
}

func TestDeletionsInARestoredStoreWaitAndNewOnesDoNot(t *testing.T) {
	inRestorable(t, 3, func(t *testing.T, c *restorable) {
		for _, name := range []string{"half", "asked", "new"} {
			c.CreateTopic(broker.Topic{Name: name})
			c.WaitISR(name, 0, 1, 2, 3)
		}
		c.Stop(3)
		c.delete("half")
		c.Stop(1)
		c.Stop(2)
		backup := local.New()
		require.NoError(t, controller.Copy(t.Context(), backup, c.store))
		_, err := backup.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: "/admin/delete_topics/asked"}}})
		require.NoError(t, err)
		c.Restart(1)
		c.Stop(1)

		c.store = backup
		c.each(c.Restart)
		require.Equal(t, []string{"asked", "half"}, c.status().HeldDeletions)
		require.Empty(t, c.status().Unassigned)
		c.delete("new")
		require.False(t, c.hasLog(3, "new-0"))
		require.True(t, c.hasLog(3, "half-0") && c.hasLog(3, "asked-0"))

		require.NoError(t, c.node().ConfirmRestore(t.Context()))
		require.False(t, c.hasLog(3, "half-0") || c.hasLog(3, "asked-0"))
	})
}

func TestAPartitionThatMovedAfterTheBackupIsFoundWhereItIs(t *testing.T) {
	inRestorable(t, 4, func(t *testing.T, c *restorable) {
		c.CreateTopic(broker.Topic{Name: "moved", Assignment: []ids{{1}}})
		backup := c.backUp()
		errs, err := c.node().Reassign(t.Context(), []controller.Reassignment{{TopicPartition: c.state("moved").TopicPartition, Replicas: ids{4}}})
		require.NoError(t, err)
		require.NoError(t, errs[0])
		c.WaitISR("moved", 0, 4)
		c.Seed("moved", valued("a")...)
		require.False(t, c.hasLog(1, "moved-0"))

		c.putBack(backup)
		for _, id := range (ids{1, 2, 3}) {
			c.Restart(id)
		}
		time.Sleep(time.Minute)
		status := c.status()
		require.Contains(t, status.Offline, "moved", "broker 1 must not lead it empty")
		require.Equal(t, ids{4}, status.Unreported)

		c.Restart(4)
		c.WaitISR("moved", 0, 1, 4)
		require.Equal(t, []string{"a"}, c.values("moved"))
	})
}

func TestATopicThatWasMadeAgainOrGrownAfterTheBackupIsTakenBack(t *testing.T) {
	inRestorable(t, 3, func(t *testing.T, c *restorable) {
		c.CreateTopic(broker.Topic{Name: "again"})
		c.Seed("again", valued("old")...)
		backup := c.backUp()
		c.delete("again")
		c.CreateTopic(broker.Topic{Name: "again"})
		c.Seed("again", valued("new")...)
		grow := func() error {
			results, err := c.node().CreatePartitions(t.Context(), []controller.PartitionsSpec{{Topic: "t", Count: 3}}, controller.AdminOptions{})
			require.NoError(t, err)
			return results[0].Err
		}
		require.NoError(t, grow())
		var want []string
		for i := range 20 {
			want = append(want, fmt.Sprintf("%02d", i))
			c.Seed("t", broker.Record{Key: []byte(want[i]), Value: []byte(want[i])})
		}

		c.restore(backup)
		for partition := range int32(3) {
			c.WaitLeader("t", partition)
		}
		require.Len(t, c.status().Unassigned, 1, "further partitions need no decision")
		require.Equal(t, []string{"again"}, c.status().Offline)
		require.ErrorIs(t, grow(), controller.ErrInvalidPartitions)
		require.NoError(t, c.adopt("again"))
		c.WaitISR("again", 0, 1, 2, 3)
		c.WaitISR("t", 2, 1, 2, 3)
		require.Equal(t, []string{"new"}, c.values("again"))
		require.Equal(t, want, c.values("t"))
	})
}

func TestARestoreIsNoticedHoweverLateItsOnlyWitnessReturns(t *testing.T) {
	inRestorable(t, 3, func(t *testing.T, c *restorable) {
		backup := c.backUp()
		c.putBack(backup)
		for _, id := range (ids{1, 2}) {
			require.NoError(t, c.Disk(id).Remove(filepath.Join(brokertest.Dir, "store.version")))
		}
		for range 5 { // the restored store counts on, past where the lost one had got
			c.Restart(1)
			c.Restart(2)
		}
		require.False(t, c.status().Unconfirmed)
		c.Restart(3)
		require.True(t, c.status().Unconfirmed)
	})
}

func TestABrokerThatWasDownForManyTermsIsNoSignOfARestore(t *testing.T) {
	inRestorable(t, 3, func(t *testing.T, c *restorable) {
		c.Stop(3)
		c.Stop(2)
		for range 70 {
			c.Restart(1)
		}
		c.Restart(3)
		require.False(t, c.status().Unconfirmed)
	})
}
