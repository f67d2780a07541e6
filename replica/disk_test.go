package replica

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/replica/internal/datadir"
)

var (
	lost   = []brokerkit.ReplicaStatus{brokerkit.ReplicaLost}
	failed = []brokerkit.ReplicaStatus{brokerkit.ReplicaFailed}
	logDir = filepath.Join(dataDir, "t-0")
)

// removeFromLog removes the files of t-0 that keep does not spare.
func removeFromLog(t *testing.T, disk *vfs.Mem, keep func(name string) bool) {
	names, err := disk.List(logDir)
	require.NoError(t, err)
	for _, name := range names {
		if !keep(name) {
			require.NoError(t, disk.Remove(filepath.Join(logDir, name)))
		}
	}
}

func TestALostLogNeverLeadsAndIsRefilledOnlyOutsideTheISR(t *testing.T) {
	for name, harm := range map[string]func(*testing.T, *testCluster, *vfs.Mem){
		"its directory is gone": func(t *testing.T, _ *testCluster, disk *vfs.Mem) { require.NoError(t, vfs.RemoveAll(disk, logDir)) },
		"its directory is empty": func(t *testing.T, _ *testCluster, disk *vfs.Mem) {
			removeFromLog(t, disk, func(string) bool { return false })
		},
		"only its label is left": func(t *testing.T, _ *testCluster, disk *vfs.Mem) {
			removeFromLog(t, disk, func(name string) bool { return name == datadir.PartitionMetadataFile })
		},
		"its segments are gone": func(t *testing.T, _ *testCluster, disk *vfs.Mem) {
			removeFromLog(t, disk, func(name string) bool { return filepath.Ext(name) != ".log" })
		},
		"the list of logs is gone too": func(t *testing.T, _ *testCluster, disk *vfs.Mem) {
			require.NoError(t, errors.Join(vfs.RemoveAll(disk, logDir), disk.Remove(filepath.Join(dataDir, datadir.CatalogFile))))
		},
		"recovery takes damage for a torn tail": func(_ *testing.T, c *testCluster, disk *vfs.Mem) {
			c.scribble(3, firstSegment, "second", 0)
			c.brokers[3].disk = disk.PowerLoss(nil) // which sets the recovery point back
		},
		"its last segment is short": func(t *testing.T, _ *testCluster, disk *vfs.Mem) {
			data, err := vfs.ReadFile(disk, firstSegment)
			require.NoError(t, errors.Join(err, vfs.ReplaceFile(disk, firstSegment, data[:len(data)-3])))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				c.commit(1, "first", "second")
				c.pass(pastCheckpoint)
				c.brokers[3].disk = c.brokers[3].disk.Crash()
				_ = c.stop(3)
				harm(t, c, c.brokers[3].disk)

				for range 2 { // nothing that it does makes the log look sound to its next run
					c.start(3)
					c.elect(3, 1, 2)
					require.ErrorIs(t, c.on(3).Status().Err, ErrStorage)
					_, err := c.on(3).Append(batchOf(t, nil, "x"), AppendOptions{})
					require.ErrorIs(t, err, ErrStorage)
					require.Contains(t, c.reported(3), brokerkit.ReplicaLost)
					c.requireLogs("first second", 1, 2)
					require.NoError(t, c.stop(3))
				}
				c.start(3)
				c.elect(1, 2)
				c.requireLogs("first second", 1, 2, 3)
				require.Equal(t, ids{1, 2, 3}, c.isr())
			})
		})
	}
}

func TestAnEmptyDiskHasANewIdentityAndRefills(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		before := c.brokers[3].m.Identity()
		require.NoError(t, c.stop(3))
		c.start(3)
		require.Equal(t, before, c.brokers[3].m.Identity())
		require.NoError(t, c.stop(3))

		c.brokers[3].disk = vfs.NewMem()
		c.start(3)
		require.NotEqual(t, before.DirectoryID, c.brokers[3].m.Identity().DirectoryID)
		c.elect(1, 2)
		c.requireLogs("a", 1, 2, 3)
		require.Equal(t, ids{1, 2, 3}, c.isr())
	})
}

func TestADamagedListOfLogsIsRebuiltAndCostsNoRecords(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a")
		require.NoError(t, c.stop(3))
		c.scribble(3, filepath.Join(dataDir, datadir.CatalogFile), "t-0", 0)
		c.start(3)
		c.elect(3)
		require.Equal(t, "a", consume(t, c.on(3), 0))
		c.create(2)
		for _, p := range c.brokers[3].m.Partitions() {
			require.NoError(t, p.Status().Err)
		}
	})
}

func TestAFailedDiskGivesUpLeadershipUntilARestart(t *testing.T) {
	for _, op := range []vfs.Op{vfs.OpSync, vfs.OpWrite, vfs.OpRead} {
		t.Run(string(op), func(t *testing.T) {
			inCluster(t, func(t *testing.T, c *testCluster) {
				c.commit(1, "a")
				c.locked(func() { c.loseReplies = 2 })
				c.fail(1, op, syscall.EIO)
				pending, err := c.on(1).Append(batchOf(t, nil, "b"), AppendOptions{})
				if err == nil {
					err = wait(pending)
				}
				require.ErrorIs(t, err, ErrStorage)
				require.ErrorIs(t, err, syscall.EIO)
				c.pass(time.Second)
				require.False(t, c.on(1).Status().Leading)
				require.Equal(t, failed, c.reported(1))

				c.brokers[1].disk.Intercept(nil)
				c.elect(2, 3)
				require.Equal(t, ids{2, 3}, c.isr())
				c.cutPower(1)
				c.start(1)
				c.elect(2, 3)
				require.Equal(t, ids{1, 2, 3}, c.isr())
				c.requireLogs(consume(t, c.on(2), 0), 1, 2, 3)
			})
		})
	}
}

func TestAFollowerWhoseSyncFailsIsNotCounted(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.fail(3, vfs.OpSync, syscall.EIO)
		pending := c.append(1, AcksAll, "a")
		c.pass(time.Second)
		require.False(t, pending.Ready())
		require.Equal(t, failed, c.reported(3))
	})
}

func TestAFullDiskRefusesWritesOnlyUntilThereIsRoom(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		leader, follower := c.brokers[1].disk, c.brokers[3].disk
		leader.SetCapacity(leader.Used() + 10)
		follower.SetCapacity(follower.Used() + 10)
		_, err := c.on(1).Append(batchOf(t, nil, "refused"), AppendOptions{})
		require.ErrorIs(t, err, ErrStorage)
		require.ErrorIs(t, err, syscall.ENOSPC)

		leader.SetCapacity(-1)
		c.pass(2 * spaceCheckInterval)
		c.commit(1, "a")
		require.Equal(t, ids{1, 2}, c.isr())
		follower.SetCapacity(-1)
		c.pass(2 * spaceCheckInterval)
		require.Equal(t, ids{1, 2, 3}, c.isr())
		c.requireLogs("a", 1, 2, 3)
	})
}

func TestADamagedLeaderWhosePeersCannotSendCopiesStepsDownAndRefills(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.refuseCopies()
		c.isolate(3)
		c.commit(1, "first", "second")
		c.scribble(1, firstSegment, "first", 0)
		c.heal()
		require.Equal(t, lost, c.reported(1))
		err := c.on(1).Status().Err
		require.ErrorIs(t, err, log.ErrCorrupt)
		require.NotErrorIs(t, err, record.ErrCorrupt, "which would blame a producer")
		c.requireLogs("", 3)

		c.elect(2)
		c.requireLogs("first second", 1, 2, 3)
		require.Len(t, c.files(1, "t-0.*-stray"), 1)
	})
}

func TestAnUncleanElectionSalvagesWhatCanBeRead(t *testing.T) {
	for damaged, want := range map[string]string{"second": "first third", "third": "first second"} {
		inCluster(t, func(t *testing.T, c *testCluster) {
			c.set("min.insync.replicas", "2")
			c.isolate(3)
			c.commit(1, "first", "second", "third")
			require.NoError(t, c.stop(2))
			c.scribble(1, firstSegment, damaged, 0)
			c.set("unclean.leader.election.enable", "true")
			c.heal()
			c.pass(repairWait)
			require.Equal(t, lost, c.reported(1))

			c.change(func() { c.electLocked(ids{1}, true) })
			require.Empty(t, c.reported(1), "a report would depose it")
			require.Equal(t, ids{1, 3}, c.isr())
			c.commit(1, "new")
			c.requireLogs(want+" new", 1, 3)
		})
	}
}

func TestAFollowerThatMeetsDamageInTruncatingRepairsItFirst(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *testCluster) {
		c.commit(1, "first")
		c.isolate(1)
		c.append(1, AcksLeader, "uncommitted")
		c.elect(2, 3, 1)
		c.flip(1, 0, inValue)
		c.heal()
		c.commit(2, "second")
		c.requireRepaired("first second", 1, 0, 0)
	})
}

func TestAFollowerTooDamagedToTruncateStartsAgain(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.refuseCopies()
		c.commit(1, "first")
		c.isolate(1)
		c.append(1, AcksLeader, "uncommitted")
		c.elect(2, 3, 1)
		c.scribble(1, firstSegment, "first", -59) // its length
		c.heal()
		require.Equal(t, int64(2), c.on(1).Status().End, "it keeps what it has while it is in the ISR")
		c.commit(2, "second")
		c.pass(repairWait)
		require.Equal(t, ids{1, 2, 3}, c.isr())
		c.requireLogs("first second", 1, 2, 3)
	})
}

func TestTheWatermarkSurvivesARestartWithTooFewReplicas(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.set("min.insync.replicas", "2")
		c.commit(1, "a")
		c.isolate(1)
		c.append(1, AcksLeader, "uncommitted")
		require.NoError(t, c.stop(1))
		c.start(1)
		c.elect(1)
		require.Equal(t, "a", consume(t, c.on(1), 0))
	})
}

func TestASavedWatermarkNeverCoversRecordsWrittenAfterALoss(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.set("min.insync.replicas", "2")
		c.set("flush.messages", "1000")
		c.commit(1, "forgotten")
		c.pass(10 * time.Second)
		c.isolate(1)
		for _, value := range []string{"uncommitted", ""} {
			c.cutPower(1)
			c.start(1)
			c.elect(1)
			c.set("flush.messages", "1")
			require.Empty(t, consume(t, c.on(1), 0))
			require.NoError(t, wait(c.append(1, AcksLeader, value)))
		}
	})
}

// The power fails after each call in turn while a broker first joins and fills a log.
func TestNoCrashOfANewBrokerLeavesItUnableToFollow(t *testing.T) {
	inCluster(t, func(t *testing.T, c *testCluster) {
		c.commit(1, "a", "b")
		b := c.brokers[3]
		for calls, crashed := 0, true; crashed; calls++ {
			require.NoError(t, c.stop(3))
			c.elect(1, 2)
			disk, left := vfs.NewMem(), make(chan struct{}, calls)
			b.disk = disk.Intercept(func(vfs.Call) error {
				select {
				case left <- struct{}{}:
					return nil
				default:
					return vfs.ErrCrashed
				}
			})
			if m, err := Open(b.config()); err == nil {
				c.change(func() { b.m, b.epoch, c.deaf = m, b.epoch+1, ids{3} })
				_ = c.tell(3, func(*brokerkit.Update) {})
				c.pass(time.Second)
			}
			crashed = len(left) == calls
			inSync := len(c.isr()) == 3
			c.cutPower(3)

			c.isolate(3)
			c.start(3)
			c.change(func() { c.deaf = nil; c.electLocked(ids{1, 2}, false) })
			if inSync {
				c.requireLogs("a b", 3)
			}
			c.heal()
			c.requireLogs("a b", 1, 3)
		}
	})
}
