package raft

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
	"github.com/brokerkit/brokerkit/controller/internal/boltfile/boltfiletest"
)

var everyByte = flag.Bool("every-byte", false, "flip a bit of every byte, and not of a sample")

// fill gives every voter a snapshot, and a log of several pages after it.
func (c *cluster) fill(ids ...id) {
	c.configure = func(cfg *Config) { cfg.snapshotEvery = 16 }
	c.start(ids...)
	for i := range 24 {
		c.put(1, fmt.Sprint("/p/", i), strings.Repeat("v", 200))
		if i == 15 {
			for _, voter := range ids {
				c.snapshotted(voter)
			}
		}
	}
	c.put(1, "/k", "last")
	for _, voter := range ids {
		c.awaitCopy(voter, "/k", "last")
	}
}

// readStopped returns all that a stopped voter's files say, without writing to them.
func readStopped(cfg *Config) (string, error) {
	d, dir := newDisk(), filepath.Join(cfg.Dir, dirName)
	if err := d.openFile(cfg, filepath.Join(dir, logName), true); err != nil {
		return "", err
	}
	defer d.close()
	d.snapshots, _ = newSnapshotStore(cfg, dir, d.fail)
	if err := d.loadIdentity(cfg.ID); err != nil {
		return "", err
	}
	s, err := replayDisk(d)
	if err != nil {
		return "", err
	}
	vote, _ := d.Get([]byte(voteKey))
	voteTerm, _ := d.GetUint64([]byte(voteTermKey))
	return fmt.Sprint(s.identity, s.group, s.term, s.commits, s.last, s.members, string(vote), voteTerm, s.state.snapshot()), d.err()
}

// flipEach returns how many flips were refused. The others must change nothing.
func flipEach(t *testing.T, cfg *Config, path string, before func()) (refused int) {
	want, err := readStopped(cfg)
	require.NoError(t, err)
	image, err := os.ReadFile(path)
	require.NoError(t, err)
	for at, bit := range boltfiletest.Flips(image, *everyByte || filepath.Base(path) == metaName) {
		before()
		boltfiletest.Flip(t, path, at, bit)
		if got, err := readStopped(cfg); err != nil {
			require.ErrorIs(t, err, boltfile.ErrDamaged, "bit %#x of byte %d", bit, at)
			refused++
		} else {
			require.Equal(t, want, got, "bit %#x of byte %d", bit, at)
		}
		boltfiletest.Restore(t, path, image)
	}
	return refused
}

func TestAFlipAnywhereIsRefusedOrHarmless(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.fill(1, 2, 3)
		cfg, snapshot := c.stores[1].cfg, c.snapshotted(1)
		c.crashAll(1, 2, 3)
		nothing := func() {}
		require.Greater(t, flipEach(t, &cfg, filepath.Join(c.files(1), logName), nothing), 100)
		require.Positive(t, flipEach(t, &cfg, filepath.Join(snapshot, stateName), nothing))
		require.Zero(t, flipEach(t, &cfg, filepath.Join(snapshot, metaName), nothing))
		require.Zero(t, flipEach(t, &cfg, filepath.Join(snapshot, metaCopyName), nothing))
		require.Contains(t, c.log.String(), "restored a damaged file from its copy")
		require.Contains(t, c.log.String(), "restored a header page")

		asEarlierReleases := func() { require.NoError(t, os.RemoveAll(filepath.Join(snapshot, metaCopyName))) }
		require.Greater(t, flipEach(t, &cfg, filepath.Join(snapshot, metaName), asEarlierReleases), 100)
	})
}

func TestALoneVoterLosesNothingWithEitherHeader(t *testing.T) {
	simulate(t, 1, func(t *testing.T, c *cluster) {
		c.start(1)
		for page := range 4 {
			c.put(1, "/k", fmt.Sprint(page))
			c.stop(1)
			path := filepath.Join(c.files(1), logName)
			image, err := os.ReadFile(path)
			require.NoError(t, err)
			clear(image[page%2*os.Getpagesize():][:512])
			boltfiletest.Restore(t, path, image)
			c.start(1)
			require.Equal(t, fmt.Sprint(page), c.get(1, "/k"))
		}
		require.Equal(t, 4, strings.Count(c.log.String(), "restored a header page"))
	})
}

func TestADamagedVoterRefillsByItself(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.fill(1, 2, 3)
		for round := range maxReplaceable + 2 {
			c.put(1, "/k", fmt.Sprint("round ", round))
			c.awaitCopy(3, "/k", fmt.Sprint("round ", round))
			c.stop(3)
			replaceInFile(t, filepath.Join(c.files(3), logName), "CurrentTerm", "CurrentTerl")
			c.start(3)
			c.awaitVoters(3, 1, 2, 3)
			require.Len(t, c.aside(3), min(round+1, maxReplaceable))
		}
		c.crash(1)
		c.put(3, "/k", "v")
	})
}

func TestADamagedVoterKeepsItsFilesUntilTheOthersHaveALeader(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.fill(1, 2, 3)
		c.crashAll(1, 2, 3)
		replaceInFile(t, filepath.Join(c.files(3), logName), "last", "lost")
		c.launch(2)
		err := c.openError(c.config(3))
		require.ErrorIs(t, err, ErrNoQuorum)
		require.ErrorContains(t, err, "damaged")
		require.Empty(t, c.aside(3))

		c.start(3, 1)
		c.awaitVoters(3, 1, 2, 3)
		c.awaitCopy(3, "/k", "last")
		require.Equal(t, []string{labelDamaged}, c.aside(3))
	})
}

func TestDamageThatNothingReadsIsFoundWhileRunning(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.fill(1, 2, 3)
		c.stop(2)
		boltfiletest.Flip(t, filepath.Join(c.snapshotted(1), stateName), 100, 1)
		time.Sleep((scrubEvery + 1) * defaultElectionTimeout)
		require.Contains(t, c.log.String(), "too few others are up")
		require.NoError(t, c.stores[1].voter.node.disk.verify(), "a new snapshot has replaced it")

		c.start(2)
		boltfiletest.Flip(t, filepath.Join(c.snapshotted(1), stateName), 100, 1)
		time.Sleep(scrubEvery * defaultElectionTimeout)
		c.awaitVoters(1, 1, 2, 3)
		require.Equal(t, []string{labelDamaged}, c.aside(1))
	})
}

func TestFlipsUnderRunningVotersLoseNothing(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.fill(1, 2, 3)
		rng, rounds := rand.New(rand.NewPCG(5, 6)), 12
		if *everyByte {
			rounds = 500
		}
		for round := range rounds {
			victim, value := id(1+rng.IntN(3)), fmt.Sprint(round)
			path := filepath.Join(c.files(victim), logName)
			synctest.Wait()
			info, err := os.Stat(path)
			require.NoError(t, err)
			for page := 2 * os.Getpagesize(); page < int(info.Size()); page += os.Getpagesize() {
				if rng.IntN(3) == 0 {
					boltfiletest.Flip(t, path, page+rng.IntN(64), 1<<rng.IntN(8))
				}
			}
			c.put(1, "/k", value)
			c.crash(victim)
			c.start(victim)
			c.awaitVoters(victim, 1, 2, 3)
			c.awaitCopy(victim, "/k", value)
			c.awaitCopy(victim, "/p/0", strings.Repeat("v", 200))
		}
		require.Contains(t, c.log.String(), "set the voter's files aside")
	})
}
