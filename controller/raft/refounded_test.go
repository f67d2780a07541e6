package raft

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// refound empties every voter, gives the new group a cluster id, and puts voter 2's old files back.
func (c *cluster) refound(clusterID string) {
	c.start(1, 2, 3)
	c.put(1, controllercore.ClusterIDKey, "first")
	c.awaitCopy(2, controllercore.ClusterIDKey, "first")
	c.stop(1, 2, 3)
	restore := c.backUp(2)
	for i := range id(3) {
		c.wipe(i + 1)
	}
	c.start(1, 2, 3)
	c.put(1, controllercore.ClusterIDKey, clusterID)
	c.put(1, "/k", "new")
	c.stop(2)
	restore()
}

func TestAnOldVoterJoinsItsClusterThatWasFoundedAgain(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.refound("first")
		c.start(2)
		require.Equal(t, "new", c.get(2, "/k"))
		c.awaitVoters(1, 1, 2, 3)
		require.Equal(t, []string{"superseded"}, c.aside(2))
	})
}

func TestAnOldVoterKeepsItsFilesFromAnotherCluster(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.refound("second")
		require.ErrorContains(t, c.openError(c.config(2)), "it belongs to another cluster")
		require.Empty(t, c.aside(2))
	})
}

func TestAClientStopsOnceAllItsVotersHaveAnotherGroup(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3, 4)
		c.put(4, "/k", "old")
		c.stop(1, 2, 3)
		for i := range id(3) {
			c.wipe(i + 1)
		}
		c.start(1, 2, 3)
		c.put(1, "/k", "new")
		c.awaitClosed(4, errVotersReplaced)
		c.stop(4)
		c.start(4)
		require.Equal(t, "new", c.get(4, "/k"))
	})
}

// restoreCopy does what brokerkit store copy does to emptied voters, and leaves them stopped.
func (c *cluster) restoreCopy(value string) {
	time.Sleep(time.Second)
	for i := range id(3) {
		c.wipe(i + 1)
	}
	c.start(1, 2, 3)
	c.put(1, controllercore.ClusterIDKey, "first")
	c.put(1, "/k", value)
	for i := range id(3) {
		c.awaitCopy(i+1, "/k", value)
	}
	c.stop(1, 2, 3)
}

// restoreSnapshot puts a stopped voter's files back, and recovers from them.
func (c *cluster) restoreSnapshot(i id, putBack func()) {
	time.Sleep(time.Second)
	putBack()
	c.mustRecover(i)
}

// requireOneCluster starts the voters in that order, and checks that all then share a log with that value.
func (c *cluster) requireOneCluster(value string, order ...id) {
	c.t.Helper()
	for _, i := range order {
		c.start(i)
		require.Equal(c.t, value, c.get(i, "/k"))
	}
	c.awaitVoters(order[0], 1, 2, 3)
	for _, i := range order {
		c.awaitCopy(i, "/k", value)
	}
	c.stop(order...)
}

func TestTheLatestRestoreStands(t *testing.T) {
	// c copies, 1 and 2 restore that voter's snapshot of the first group, and 3 restores one of the first copy.
	for _, steps := range []string{"1c2", "c13"} {
		t.Run(steps, func(t *testing.T) {
			simulate(t, 3, func(_ *testing.T, c *cluster) {
				c.restoreCopy("original")
				snapshots := map[id]func(){1: c.backUp(1), 2: c.backUp(2)}
				for _, step := range steps {
					switch step {
					case 'c':
						c.restoreCopy("copied")
						snapshots[3] = c.backUp(3)
					case '1':
						c.restoreSnapshot(1, snapshots[1])
						c.requireOneCluster("original", 1, 2, 3)
					case '2':
						c.restoreSnapshot(2, snapshots[2])
						c.requireOneCluster("original", 2, 3, 1)
					case '3':
						c.restoreSnapshot(3, snapshots[3])
						c.requireOneCluster("copied", 3, 1, 2)
					}
				}
			})
		})
	}
}

func TestVotersOfACopyStopOnMeetingALaterRecovery(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.restoreCopy("original")
		snapshot := c.backUp(1)
		c.restoreCopy("copied")
		c.start(2, 3, 4)
		require.Equal(t, "copied", c.get(4, "/k"))
		snapshot()
		_, err := c.recover(1)
		require.ErrorContains(t, err, "stop every broker first")

		c.cut(1)
		c.restoreSnapshot(1, snapshot)
		c.heal(1)
		c.start(1)
		c.awaitVoters(1, 1, 2, 3)
		c.awaitClosed(2, errSuperseded)
		c.awaitClosed(3, errSuperseded)
		c.awaitClosed(4, errVotersReplaced)
		c.stop(1, 2, 3, 4)
		c.start(1, 2, 3, 4)
		require.Equal(t, "original", c.get(4, "/k"))
	})
}

func TestARecoveredVoterGivesWayToALaterCopyUntilItIsRecoveredAgain(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, c *cluster) {
		c.restoreCopy("original")
		c.mustRecover(1)
		recovered := c.backUp(1)
		c.restoreCopy("copied")
		recovered()
		c.start(2, 3)
		c.launch(1)
		c.awaitCopy(1, "/k", "copied")
		c.awaitVoters(2, 1, 2, 3)
		c.stop(1, 2, 3)

		c.restoreSnapshot(1, recovered)
		c.requireOneCluster("original", 1, 2, 3)
	})
}

func TestARecoveryLeavesAnotherClusterAlone(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.refound("second")
		c.stop(1, 3)
		time.Sleep(time.Second)
		c.mustRecover(2)
		c.start(2, 1, 3)
		time.Sleep(5 * time.Second)
		require.Equal(t, "new", c.get(1, "/k"))
		require.Equal(t, [][]string{{}, {}, {}}, [][]string{c.aside(1), c.aside(2), c.aside(3)})
	})
}

func TestAVoterHalfTakenInByAGroupThatIsGoneJoinsTheLaterOne(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.restoreCopy("copied")
		c.wipe(2)
		c.launch(2)
		v := c.stores[2].voter
		<-v.started
		v.mu.Lock()
		started := v.node
		v.mu.Unlock()
		require.NoError(t, started.disk.joinGroup("1-GONE"))
		c.start(1, 3)
		c.awaitCopy(2, "/k", "copied")
		require.Equal(t, []string{"superseded"}, c.aside(2))
	})
}

func TestGroupsOfTheLastReleaseBeganBeforeAllOthers(t *testing.T) {
	now := time.UnixMilli(1000)
	require.True(t, beganAfter(foundedGroup("1-A", now), "1-B"))
	require.True(t, beganAfter(recoveredGroup("1-A", "2-C", now), "1-B"))
	require.True(t, supersedes(recoveredGroup("1-A", "2-C", now), "1-A"))
	require.False(t, beganAfter("1-A", "1-B"))
	require.False(t, beganAfter("1-B", "1-A"))
	require.True(t, foundedBy("1-A", "1-A"))
}
