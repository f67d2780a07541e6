package broker_test

import (
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/brokertest"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

var allOrders = flag.Bool("all-orders", false, "put an older directory back in every order of stops and starts")

var partitionT = brokerkit.TopicPartition{Topic: "t"}

func TestAnOlderDirectoryOfARaftBrokerCatchesUp(t *testing.T) {
	for _, kind := range []string{"cold", "hot"} {
		t.Run(kind, func(t *testing.T) {
			inRaftTrio(t, func(_ *testing.T, c *raftTrio) {
				c.produce(1, 1000)
				if kind == "cold" {
					c.stop(3)
				}
				putBack := c.copyOf(3)
				if kind == "cold" {
					c.startAll(3)
					c.awaitISR(1, 2, 3)
				}
				c.produce(1, 3000)
				c.stop(1)
				c.produce(2, 1000)
				c.stop(2)
				c.stop(3)
				putBack()
				c.startAll(1, 2, 3)
				c.requireWhole(1, 2, 3)
			})
		})
	}
}

func TestEligibleReplicasLeadWhenTheLastInSyncIsLost(t *testing.T) {
	inRaftTrio(t, func(_ *testing.T, c *raftTrio) {
		c.produce(1, 10)
		c.stop(1)
		c.produce(2, 10)
		c.stop(2)
		c.lose(3)
		c.startAll(1, 2)
		c.requireWhole(1, 2)
	})
}

func TestAWipedRaftBrokerRestartedAtOnceWaitsForItsSessionToEnd(t *testing.T) {
	inRaftTrio(t, func(t *testing.T, c *raftTrio) {
		c.produce(1, 10)
		c.lose(3)
		c.startAll(3)
		require.Contains(t, c.log.String(), "waiting for that session to expire")
		c.requireWhole(3, 1, 2)
	})
}

// A rollback is a cluster with default settings in which directories are put back.
type rollback struct {
	*brokertest.Cluster
	t            *testing.T
	log          syncLog
	store        controller.Store // broker 1's way to it
	acknowledged []string
}

func inRollback(t *testing.T, test func(*testing.T, *rollback)) {
	c := &rollback{}
	cfg := brokertest.Config{Configure: func(cfg *broker.Config) {
		cfg.Logger = slog.New(slog.NewTextHandler(&c.log, nil)).With("on", cfg.ID)
		if cfg.ID == 1 {
			c.store = cfg.Store
		}
	}}
	inCluster(t, cfg, func(t *testing.T, cluster *brokertest.Cluster) {
		c.Cluster, c.t = cluster, t
		t.Cleanup(func() {
			if t.Failed() {
				t.Log(c.log.String())
			}
		})
		test(t, c)
	})
}

func (c *rollback) produce(n int) {
	values := counting(len(c.acknowledged), n)
	c.Seed("t", valued(values...)...)
	c.acknowledged = append(c.acknowledged, values...)
}

// filesIn returns the contents of the files below a directory, and nil for each directory.
func filesIn(t *testing.T, disk vfs.FS, dir string, into map[string][]byte) map[string][]byte {
	names, err := disk.List(dir)
	require.NoError(t, err)
	for _, name := range names {
		name = path.Join(dir, name)
		info, err := disk.Stat(name)
		require.NoError(t, err)
		if info.IsDir() {
			into[name] = nil
			filesIn(t, disk, name, into)
			continue
		}
		data, err := vfs.ReadFile(disk, name)
		require.NoError(t, err)
		into[name] = append([]byte{}, data...)
	}
	return into
}

// copyOf copies a broker's directory, and returns a function that puts the copy back.
func (c *rollback) copyOf(id brokerkit.BrokerID) (putBack func()) {
	synctest.Wait()
	saved := filesIn(c.t, c.Disk(id), brokertest.Dir, map[string][]byte{})
	return func() {
		disk := c.Disk(id)
		for _, name := range slices.Backward(slices.Sorted(maps.Keys(filesIn(c.t, disk, brokertest.Dir, map[string][]byte{})))) {
			require.NoError(c.t, disk.Remove(name))
		}
		for _, name := range slices.Sorted(maps.Keys(saved)) {
			if saved[name] == nil {
				require.NoError(c.t, disk.Mkdir(name))
			} else {
				require.NoError(c.t, vfs.ReplaceFile(disk, name, saved[name]))
			}
		}
	}
}

// keptAside returns the values that a broker has kept aside.
func (c *rollback) keptAside(id brokerkit.BrokerID) (values []string) {
	for name, data := range filesIn(c.t, c.Disk(id), path.Join(brokertest.Dir, "t-0"), map[string][]byte{}) {
		if !strings.HasSuffix(name, ".cut") {
			continue
		}
		require.Contains(c.t, c.log.String(), path.Base(name))
		for batch, err := range record.Split(data) {
			require.NoError(c.t, err)
			for r, err := range batch.Records(1 << 20) {
				require.NoError(c.t, err)
				values = append(values, string(r.Value))
			}
		}
	}
	return values
}

func (c *rollback) requireWhole() {
	c.WaitISR("t", 0)
	c.produce(1)
	require.Equal(c.t, c.acknowledged, valuesOf(c.Read("t")[0]))
}

func (c *rollback) state(on brokerkit.BrokerID) brokerkit.PartitionState {
	s, _ := c.Broker(on).Controller().Metadata().Partition(partitionT)
	return s
}

// outlastWaits lets every grace, session and wait for reports run out.
func outlastWaits() { time.Sleep(time.Minute) }

func TestAnOlderDirectoryLosesNothingInAnyOrderOfStopsAndStarts(t *testing.T) {
	orders := []ids{{1, 2, 3}, {1, 3, 2}, {2, 1, 3}, {2, 3, 1}, {3, 1, 2}, {3, 2, 1}}
	const kinds = 8
	for i := range kinds * len(orders) * len(orders) {
		if !*allOrders && i%17 != 0 {
			continue
		}
		hot, crash, slow := i&1 != 0, i&2 != 0, i&4 != 0
		stops, starts := orders[i/kinds%len(orders)], orders[i/kinds/len(orders)]
		t.Run(fmt.Sprintf("hot=%t,crash=%t,slow=%t,stops=%v,starts=%v", hot, crash, slow, stops, starts), func(t *testing.T) {
			inRollback(t, func(t *testing.T, c *rollback) {
				c.produce(10)
				if !hot {
					c.Stop(3)
				}
				putBack := c.copyOf(3)
				if !hot {
					c.Restart(3)
					c.WaitISR("t", 0)
				}
				for n, id := range stops {
					if n < 2 { // the last alone is too few to commit
						c.produce(10)
					}
					if crash {
						c.Crash(id)
					} else {
						c.Stop(id)
					}
				}
				putBack()
				for _, id := range starts {
					c.Restart(id)
					if slow {
						outlastWaits()
					}
				}
				c.requireWhole()
				require.Equal(t, !hot, strings.Contains(c.log.String(), "older copy of its data directory"))
				require.NotContains(t, c.log.String(), "dropped committed records")
			})
		})
	}
}

func TestAnOlderDirectoryThatReturnsBesideRunningBrokersIsNotCountedOn(t *testing.T) {
	inRollback(t, func(t *testing.T, c *rollback) {
		c.MoveLeader("t", 0, 3)
		c.produce(10)
		putBack := c.copyOf(3)
		c.produce(10)
		c.Crash(3)
		putBack()
		release := c.Hold(3)
		c.Restart(3)
		c.WaitISR("t", 0, 1, 2)
		c.Crash(1)
		c.Crash(2)
		outlastWaits()
		require.Equal(t, brokerkit.NoBroker, c.state(3).Leader)
		release()
		c.Restart(1)
		c.Restart(2)
		c.requireWhole()
	})
}

// Brokers 1 and 3 go on from an older state while 2, which alone has the rest, stays away.
func TestOfTwoCommittedHistoriesNeitherIsDroppedUntilAPersonAsks(t *testing.T) {
	inRollback(t, func(t *testing.T, c *rollback) {
		c.produce(10)
		putBack := c.copyOf(3)
		c.Stop(1)
		c.produce(5)
		outlastWaits()
		c.Stop(2)
		c.Stop(3)
		putBack()
		c.Restart(3)
		c.Restart(1)
		c.WaitISR("t", 0, 1, 3)
		c.Seed("t", valued("fork")...)

		c.Restart(2)
		outlastWaits()
		c.WaitISR("t", 0, 1, 3)
		epoch := c.state(1).LeaderEpoch
		outlastWaits()
		require.Equal(t, epoch, c.state(1).LeaderEpoch, "one election settles it")
		require.Contains(t, c.log.String(), "refusing to drop committed records")
		require.Empty(t, c.keptAside(2))

		results, err := c.Broker(1).Controller().ElectLeaders(t.Context(), controller.UncleanElection, []brokerkit.TopicPartition{partitionT})
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
		c.WaitISR("t", 0)
		require.Equal(t, append(counting(0, 10), "fork"), valuesOf(c.Read("t")[0]))
		require.Equal(t, counting(10, 5), c.keptAside(2))
	})
}

func TestAReplicaThatMissedAnUncleanElectionKeepsItsRecordsAsideAndFollows(t *testing.T) {
	inRollback(t, func(t *testing.T, c *rollback) {
		c.produce(10)
		c.Stop(1)
		c.produce(5)
		c.Stop(2)
		c.Stop(3)
		c.Restart(1)
		outlastWaits()
		results, err := c.Broker(1).Controller().ElectLeaders(t.Context(), controller.UncleanElection, []brokerkit.TopicPartition{partitionT})
		require.NoError(t, err)
		require.NoError(t, results[0].Err)
		c.Restart(1) // so that the unclean leader epoch is not the present one
		c.Restart(2)
		c.Restart(3)
		c.WaitISR("t", 0)
		require.Equal(t, counting(0, 10), valuesOf(c.Read("t")[0]))
		require.Equal(t, counting(10, 5), c.keptAside(2))
		require.Equal(t, counting(10, 5), c.keptAside(3))
	})
}

func TestAPartitionWhoseStoredStateWentBackIsElectedAboveItsLogs(t *testing.T) {
	inRollback(t, func(t *testing.T, c *rollback) {
		const key = "/brokers/topics/t/partitions/0/state"
		backup, err := c.store.Get(t.Context(), key)
		require.NoError(t, err)
		for _, id := range []brokerkit.BrokerID{1, 2, 3, 1, 2, 3} {
			c.Restart(id)
			c.WaitISR("t", 0)
			c.produce(2)
		}
		used := c.state(1).LeaderEpoch
		c.Crash(2)
		c.Crash(3)
		_, err = c.store.Commit(t.Context(), controller.Txn{Then: []controller.Write{{Key: key, Value: backup[0].Value}}})
		require.NoError(t, err)
		c.Crash(1)
		for _, id := range []brokerkit.BrokerID{1, 2, 3} {
			c.Restart(id)
		}
		c.requireWhole()
		require.Greater(t, c.state(1).LeaderEpoch, used)
	})
}

func TestAClusterThatStoppedCleanlyWaitsForNoTimerToLeadAgain(t *testing.T) {
	for _, starts := range []ids{{3}, {1, 2, 3}, {3, 1}} {
		t.Run(fmt.Sprint(starts), func(t *testing.T) {
			inRollback(t, func(t *testing.T, c *rollback) {
				c.produce(10)
				for _, id := range []brokerkit.BrokerID{1, 2, 3} {
					c.Stop(id)
				}
				began := time.Now()
				for _, id := range starts {
					c.Restart(id)
				}
				c.WaitISR("t", 0, starts...)
				require.Less(t, time.Since(began), 9*time.Second, "on the bubble's clock, a session timeout")
			})
		})
	}
}
