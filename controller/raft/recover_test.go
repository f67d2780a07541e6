package raft

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

func (c *cluster) recover(i id) (Recovery, error) {
	return Recover(c.t.Context(), Config{Dir: filepath.Dir(c.files(i)), Dial: c.network.dialer(host(i))})
}

func (c *cluster) mustRecover(i id) Recovery {
	c.t.Helper()
	r, err := c.recover(i)
	require.NoError(c.t, err)
	return r
}

func (c *cluster) crashAll(ids ...id) {
	for _, i := range ids {
		c.cut(i)
	}
	for _, i := range ids {
		c.crash(i)
	}
}

// aside returns the labels of what a voter has set aside.
func (c *cluster) aside(i id) []string {
	entries, _ := os.ReadDir(filepath.Join(filepath.Dir(c.files(i)), asideName))
	return slicex.Map(entries, func(e os.DirEntry) string {
		require.FileExists(c.t, filepath.Join(filepath.Dir(c.files(i)), asideName, e.Name(), logName))
		_, label, _ := strings.Cut(e.Name(), "-")
		return label
	})
}

// awaitClosed waits until a Store has closed itself for that reason.
func (c *cluster) awaitClosed(i id, why error) {
	c.t.Helper()
	var err error
	c.await("the store to close itself", func() bool {
		_, err = c.stores[i].Get(c.t.Context(), "/k")
		return c.stores[i].client.alive.Err() != nil && err != nil
	})
	require.ErrorIs(c.t, err, controller.ErrStoreClosed)
	require.ErrorIs(c.t, err, why)
}

func TestOneSurvivorRecoversTheCluster(t *testing.T) {
	for survivor, snapshotEvery := range map[id]uint64{1: 1024, 2: 2, 3: 1024} {
		t.Run(host(survivor), func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, c *cluster) {
				c.configure = func(cfg *Config) { cfg.snapshotEvery = snapshotEvery }
				c.start(1, 2, 3)
				a, b := survivor%3+1, (survivor+1)%3+1
				c.hold(a, "/ids/a", time.Hour)
				c.put(1, controllercore.RestoredKey, "an earlier restore")
				c.put(1, "/k", "v")
				c.awaitCopy(survivor, "/k", "v")
				if snapshotEvery == 2 {
					c.snapshotted(survivor)
				}
				c.crashAll(1, 2, 3)
				c.wipe(a)
				c.wipe(b)

				first := c.mustRecover(survivor)
				require.Equal(t, voterAt(survivor), first.Survivor)
				require.ElementsMatch(t, []Voter{voterAt(a), voterAt(b)}, first.Others)
				require.WithinDuration(t, time.Now(), first.LastEntry, time.Minute)
				require.Equal(t, first, c.mustRecover(survivor))

				c.start(1, 2, 3)
				require.JSONEq(t, string(controllercore.EncodeRecovered()), c.get(a, controllercore.RestoredKey))
				require.Empty(t, c.get(a, "/ids/a"))
				c.awaitVoters(1, 1, 2, 3)
				c.crash(survivor)
				require.Equal(t, "v", c.get(b, "/k"))
			})
		})
	}
}

// stranded leaves voter 3 recovered with /k at "early", and the others stopped with it at "late".
func (c *cluster) stranded() {
	c.start(1, 2, 3)
	c.put(1, "/k", "early")
	c.awaitCopy(3, "/k", "early")
	c.crash(3)
	c.put(1, "/k", "late")
	c.crashAll(1, 2)
	c.mustRecover(3)
}

func TestOldVotersThatReturnAreFencedAndRejoin(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.stranded()
		c.start(3, 1, 2)
		for i := range id(3) {
			require.Equal(t, "early", c.get(i+1, "/k"))
		}
		c.awaitVoters(1, 1, 2, 3)
		require.Equal(t, [][]string{{"superseded"}, {"superseded"}, {}}, [][]string{c.aside(1), c.aside(2), c.aside(3)})
	})
}

func TestOldVotersThatFormedAQuorumStopOnMeetingTheRecoveredCluster(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.stranded()
		c.cut(3)
		c.start(3, 1, 2, 4)
		session := c.hold(4, "/ids/4", 6*time.Second)
		c.put(3, "/k", "recovered")
		c.put(1, "/k", "split")

		c.heal(3)
		for _, i := range []id{1, 2, 4} {
			c.awaitClosed(i, errSuperseded)
		}
		<-session.Done()
		c.awaitVoters(3, 1, 2, 3)
		c.stop(1, 4)
		c.start(1, 4)
		require.Equal(t, "recovered", c.get(1, "/k"))
		require.Equal(t, "recovered", c.get(4, "/k"))
	})
}

func TestOfTwoRecoveriesTheLaterStands(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.stranded()
		time.Sleep(time.Second)
		c.mustRecover(1)
		c.start(1, 2, 3)
		c.awaitVoters(3, 1, 2, 3)
		require.Equal(t, "late", c.get(3, "/k"))
		require.Equal(t, []string{"superseded"}, c.aside(3))
	})
}

func TestARecoveredClusterIsRecoveredAgain(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.stranded()
		c.start(3, 1, 2)
		c.awaitVoters(3, 1, 2, 3)
		c.put(3, controllercore.RestoredKey, "handled")
		c.awaitCopy(2, controllercore.RestoredKey, "handled")
		c.crashAll(1, 2, 3)
		c.wipe(1)
		c.mustRecover(2)
		c.start(1, 2, 3)
		c.awaitVoters(3, 1, 2, 3)
		require.JSONEq(t, string(controllercore.EncodeRecovered()), c.get(3, controllercore.RestoredKey))
	})
}

func TestRecoveriesThatWouldLoseMoreAreRefused(t *testing.T) {
	simulate(t, 5, func(t *testing.T, c *cluster) {
		refused := func(i id, want string) {
			t.Helper()
			_, err := c.recover(i)
			require.ErrorContains(t, err, want)
		}
		refused(1, "is not a voter's directory")
		require.NoDirExists(t, c.files(1))
		c.launch(5)
		c.stop(5)
		refused(5, "has no log")

		c.start(1, 2, 3, 4, 5)
		c.put(1, "/k", "early")
		c.awaitCopy(5, "/k", "early")
		refused(5, "in use by another broker")
		c.stop(5)
		refused(5, "needs no recovery")

		c.put(1, "/k", "late")
		c.awaitCopy(4, "/k", "late")
		c.crashAll(1, 2, 3)
		c.await("no leader", func() bool { return !c.stores[4].voter.node.hasLeader() })
		refused(5, "voter 4@host4:9093 has a later log")

		c.stop(4)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, err := Recover(ended, Config{Dir: filepath.Dir(c.files(4)), Dial: c.network.dialer(host(4))})
		require.ErrorIs(t, err, context.Canceled)
		c.mustRecover(4)
		c.start(4)
		refused(5, "has been recovered already")
		c.start(5)
		require.Equal(t, "late", c.get(5, "/k"))
	})
}
