package raft

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// backUp copies a voter's files, running or not, and returns how to put them back once it has stopped.
func (c *cluster) backUp(i id) (restore func()) {
	synctest.Wait()
	backup := filepath.Join(c.t.TempDir(), dirName)
	require.NoError(c.t, os.CopyFS(backup, os.DirFS(c.files(i))))
	return func() {
		c.wipe(i)
		require.NoError(c.t, os.CopyFS(c.files(i), os.DirFS(backup)))
	}
}

func TestAVoterBackFromAnEmptyMountPointVotesAgain(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		c.put(1, "/k", "early")
		before := c.awaitVoters(1, 1, 2, 3)
		// It is unmounted for longer each time, and so returns at each step of being replaced.
		for away := time.Duration(0); away < 3*defaultElectionTimeout; away += defaultElectionTimeout / 4 {
			c.stop(3)
			mount := c.backUp(3)
			c.wipe(3)
			c.launch(3)
			time.Sleep(away)
			c.stop(3)
			mount()
			c.start(3)
			require.Equal(t, before, c.awaitVoters(1, 1, 2, 3))
		}
		require.Contains(t, c.log.String(), "back on a disk that it had before")
		c.crash(1)
		c.put(3, "/k", "v")
	})
}

func TestAnOlderCopyAmongRunningVotersIsSetAside(t *testing.T) {
	for name, hot := range map[string]bool{"hot": true, "cold": false} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(t *testing.T, c *cluster) {
				c.start(1, 2, 3)
				for i := id(1); i <= 3; i++ {
					before := c.awaitVoters(1, 1, 2, 3)
					if !hot {
						c.stop(i)
					}
					restore := c.backUp(i)
					if !hot {
						c.start(i)
					}
					c.put(1, "/k", host(i))
					c.awaitCopy(i, "/k", host(i))
					c.crash(i)
					restore()
					c.start(i)
					c.await("the files to be set aside", func() bool { return len(c.aside(i)) > 0 })
					require.NotEqual(t, before[i], c.awaitVoters(i, 1, 2, 3)[i])
					require.Equal(t, []string{labelOlder}, c.aside(i))
					c.awaitCopy(i, "/k", host(i))
				}
			})
		})
	}
}

// The commit is on 1 and 3. Voter 2 lacks it, and knows only that 3 has written since the copy.
func TestAnOlderCopyElectsNobodyWhoLacksWhatItAcknowledged(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		restore := c.backUp(3)
		c.put(1, "/k", "early")
		time.Sleep(2 * defaultElectionTimeout)
		c.stop(2)
		c.put(1, "/k", "committed")
		c.crashAll(1, 3)
		restore()

		c.launch(2, 3)
		_, err := c.stores[2].Get(t.Context(), "/k")
		require.ErrorIs(t, err, ErrNoQuorum)
		require.ErrorContains(t, err, errOlderCopy.Error())
		require.Empty(t, c.aside(3))

		c.stop(2, 3) // it remembers, even if the voter that told it forgets
		require.NoError(t, os.Remove(filepath.Join(c.files(2), peersName)))
		c.launch(2, 3)
		_, err = c.stores[2].Get(t.Context(), "/k")
		require.ErrorIs(t, err, ErrNoQuorum)

		c.start(1)
		require.Equal(t, "committed", c.get(2, "/k"))
		c.awaitVoters(1, 1, 2, 3)
	})
}

// Only 1 knows, and it has the commit. The others must hear it out before they elect one of themselves.
func TestAnOlderCopyIsFoundWhenAllStartAtOnce(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		c.put(1, "/k", "early")
		c.stop(2)
		restore := c.backUp(3)
		c.put(1, "/k", "committed")
		c.crashAll(3, 1)
		restore()
		c.start(3, 2, 1)
		require.Equal(t, "committed", c.get(3, "/k"))
		c.awaitVoters(1, 1, 2, 3)
		require.Equal(t, []string{labelOlder}, c.aside(3))
	})
}

func TestCopiesOfEveryVoterFromDifferentMomentsElectTheLatest(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		var restores []func()
		for i := id(1); i <= 3; i++ {
			c.put(1, "/k", host(i))
			time.Sleep(2 * savePeerProgressEvery * defaultElectionTimeout)
			restores = append(restores, c.backUp(i))
		}
		c.put(1, "/k", "after the copies")
		c.crashAll(1, 2, 3)
		for _, restore := range restores {
			restore()
		}
		c.start(1, 2, 3)
		require.Equal(t, host(3), c.get(1, "/k"))
		require.Contains(t, c.log.String(), "too many voters have older copies")
		c.awaitVoters(1, 1, 2, 3)
		c.crash(3)
		c.put(1, "/k", "v")
	})
}

func TestRestartsAreNotTakenForOlderCopies(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		for i := range id(9) {
			c.put(1, "/k", "v")
			c.crash(i%3 + 1)
			c.start(i%3 + 1)
		}
		c.stop(1, 2, 3)
		restores := []func(){c.backUp(1), c.backUp(2), c.backUp(3)}
		c.start(1, 2, 3)
		c.put(1, "/k", "after the copies")
		c.stop(1, 2, 3)
		for _, restore := range restores {
			restore()
		}
		c.start(1, 2, 3)
		c.awaitVoters(1, 1, 2, 3)
		require.NotContains(t, c.log.String(), "older cop")
	})
}

// grow makes three voters of one, and returns how to put back its files from before.
func (c *cluster) grow() (restore func()) {
	c.start(1)
	restore = c.backUp(1)
	c.voters = []Voter{voterAt(1), voterAt(2), voterAt(3)}
	c.start(2, 3)
	for _, v := range c.voters[1:] {
		require.NoError(c.t, c.stores[1].AddVoter(c.t.Context(), v))
	}
	c.put(1, "/k", "first")
	c.stop(1)
	c.voters = c.voters[:1]
	return restore
}

func TestAnEmptyVoterThatListsOnlyItselfRejoins(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.grow()
		c.wipe(1)
		c.start(1)
		require.Equal(t, "first", c.get(1, "/k"))
		c.awaitVoters(1, 1, 2, 3)
		require.Empty(t, c.aside(1))
	})
}

func TestAVoterThatWasReachedFoundsNothing(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.grow()
		c.wipe(1)
		c.crash(3) // so 2 can only ask for votes
		time.Sleep(4 * defaultElectionTimeout)
		c.configure = func(cfg *Config) { cfg.ElectionTimeout = 2 * defaultElectionTimeout } // longer than 2 takes to ask again
		require.ErrorContains(t, c.openError(c.config(1)), "a cluster has a seat for it")
		c.stop(2)
		require.ErrorContains(t, c.openError(c.config(1)), "a cluster has a seat for it")
	})
}

func TestASecondClusterEndsOnceTheFirstReachesIt(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.grow()
		c.wipe(1)
		c.cut(1)
		c.start(1)
		c.put(1, "/k", "second")
		c.heal(1)
		c.await("the files to be set aside", func() bool { return len(c.aside(1)) > 0 })
		c.awaitClosed(1, errSecondCluster)
		require.Equal(t, []string{"second-cluster"}, c.aside(1))
		c.awaitVoters(2, 1, 2, 3)

		c.stop(1)
		c.wipe(1)
		c.cut(1)
		require.ErrorContains(t, c.openError(c.config(1)), "has been a voter of a larger cluster")
		c.heal(1)
		c.start(1)
		require.Equal(t, "first", c.get(1, "/k"))
	})
}

func TestACopyFromBeforeTheClusterGrewStopsLeadingOnceItIsReached(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		restore := c.grow()
		restore()
		c.cut(1)
		c.start(1)
		c.put(1, "/k", "second")
		c.heal(1)
		c.awaitClosed(1, errOlderCopy)
		c.awaitVoters(2, 1, 2, 3)
		c.awaitCopy(1, "/k", "first")
		require.Equal(t, []string{labelOlder}, c.aside(1))
	})
}

// Since the copy was made, every voter has gone back, so it has seen more of the others than they have.
func TestAFormerDiskSilencesNoVoterThatHasALeader(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.start(1, 2, 3)
		c.stop(1, 2, 3)
		early := []func(){c.backUp(1), c.backUp(2), c.backUp(3)}
		c.start(1, 2, 3)
		for i := range 100 {
			c.put(1, "/k", fmt.Sprint(i))
		}
		time.Sleep(2 * defaultElectionTimeout)
		c.stop(1, 2, 3)
		former := c.backUp(3)
		for _, restore := range early {
			restore()
		}
		c.wipe(3)
		c.start(1, 2, 3)
		before := c.awaitVoters(1, 1, 2, 3)

		c.stop(3)
		c.put(1, "/k", "kept")
		time.Sleep(defaultElectionTimeout)
		former()
		c.start(3)
		after := c.awaitVoters(1, 1, 2, 3)
		require.Equal(t, []string{before[1], before[2]}, []string{after[1], after[2]})
		c.awaitCopy(3, "/k", "kept")
		require.Equal(t, []string{labelOlder}, c.aside(3))
	})
}

// abandonHistory has the three voters write "abandoned" many times, restores them all to before
// that, and has them write "kept" as often as asked. It returns how to put back voter 1's abandoned files.
func (c *cluster) abandonHistory(writesSince int) (putBack func()) {
	c.start(1, 2, 3)
	c.stop(1, 2, 3)
	early := []func(){c.backUp(1), c.backUp(2), c.backUp(3)}
	write := func(key string, times int) {
		c.start(1, 2, 3)
		for range times {
			c.put(1, key, "v")
		}
		time.Sleep(3 * defaultElectionTimeout)
	}
	write("/abandoned", 40)
	c.stop(1, 2, 3)
	putBack = c.backUp(1)
	for _, restore := range early {
		restore()
	}
	write("/kept", writesSince)
	return putBack
}

func (c *cluster) requireRefilledFromTheKeptHistory() {
	c.await("the files to be set aside", func() bool { return len(c.aside(1)) > 0 })
	c.awaitVoters(2, 1, 2, 3)
	for i := id(1); i <= 3; i++ {
		c.awaitCopy(i, "/kept", "v")
		c.awaitCopy(i, "/abandoned", "")
	}
	require.Empty(c.t, append(c.aside(2), c.aside(3)...))
}

func TestADiskFromBeforeARestoreOfAllVotersRefills(t *testing.T) {
	for _, writesSince := range []int{5, 40, 80} {
		for _, allStop := range []bool{false, true} {
			t.Run(fmt.Sprint(writesSince, allStop), func(t *testing.T) {
				simulate(t, 3, func(_ *testing.T, c *cluster) {
					putBack := c.abandonHistory(writesSince)
					stopped := []id{1}
					if allStop {
						stopped = []id{1, 2, 3}
					}
					c.stop(stopped...)
					putBack()
					c.start(stopped...)
					c.requireRefilledFromTheKeptHistory()
				})
			})
		}
	}
}

func TestAFollowerWhoseLogContradictsTheLeadersRefills(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		putBack := c.abandonHistory(80)
		for range 4 { // past the abandoned history's terms
			c.stop(1, 2, 3)
			c.start(1, 2, 3)
		}
		c.stop(1, 2, 3)
		putBack()
		for i := id(1); i <= 3; i++ {
			require.NoError(t, os.Remove(filepath.Join(c.files(i), peersName)))
		}
		c.start(2, 3)
		c.start(1)
		c.requireRefilledFromTheKeptHistory()
		require.Contains(t, c.log.String(), "from another history")
	})
}
