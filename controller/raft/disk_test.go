package raft

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	hraft "github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
)

// A faultyFile asks its function before each write, and each read of an entry.
type faultyFile struct {
	logFile
	fault func(call string) error
}

func (f faultyFile) unless(call string, do func() error) error {
	if err := f.fault(call); err != nil {
		return err
	}
	return do()
}

func (f faultyFile) Set(key, value []byte) error {
	return f.unless("write", func() error { return f.logFile.Set(key, value) })
}

func (f faultyFile) StoreLogs(logs []*hraft.Log) error {
	return f.unless("write", func() error { return f.logFile.StoreLogs(logs) })
}

func (f faultyFile) DeleteRange(first, last uint64) error {
	return f.unless("write", func() error { return f.logFile.DeleteRange(first, last) })
}

func (f faultyFile) GetLog(index uint64, l *hraft.Log) error {
	return f.unless("read", func() error { return f.logFile.GetLog(index, l) })
}

// failDisks makes calls of one kind fail on the voters for which failing says so.
func (c *cluster) failDisks(kind string, failing func(id) bool) {
	c.configure = func(cfg *Config) {
		i := cfg.ID
		cfg.wrapFile = func(file logFile) logFile {
			return faultyFile{file, func(call string) error {
				if call == kind && failing(i) {
					return syscall.ENOSPC
				}
				return nil
			}}
		}
	}
}

func TestAVoterThatCannotSaveItsTermCastsNoVote(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		var full atomic.Bool
		c.failDisks("write", func(i id) bool { return i == 2 && full.Load() })
		c.start(1, 2, 3)
		c.put(1, "/k", "v")
		c.awaitCopy(2, "/k", "v")
		c.awaitCopy(3, "/k", "v")
		full.Store(true)
		c.crash(1)

		_, err := c.stores[3].Get(t.Context(), "/k")
		require.ErrorIs(t, err, ErrNoQuorum)
		require.Contains(t, c.log.String(), "save CurrentTerm: "+syscall.ENOSPC.Error())
		require.Equal(t, 1, strings.Count(c.log.String(), "became the leader"))

		full.Store(false)
		require.Equal(t, "v", c.get(2, "/k"))
	})
}

func TestALeaderWhoseDiskFillsGoesOnAsAClient(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		var full atomic.Bool
		c.failDisks("write", func(i id) bool { return i == 1 && full.Load() })
		c.start(1, 2, 3)
		session := c.hold(1, "/ids/1", 6*time.Second)
		before := c.awaitVoters(1, 1, 2, 3)
		full.Store(true)
		c.put(1, "/k", "v")
		time.Sleep(20 * time.Second)
		require.True(t, c.stores[1].sessions.Live(session.ID()))

		full.Store(false)
		c.awaitCopy(1, "/k", "v")
		require.Equal(t, before, c.awaitVoters(1, 1, 2, 3))
	})
}

func TestAnEntryThatCannotBeReadIsNotSkipped(t *testing.T) {
	simulate(t, 3, func(_ *testing.T, c *cluster) {
		var once atomic.Bool
		c.failDisks("read", func(i id) bool { return i == 2 && once.CompareAndSwap(true, false) })
		c.start(1, 2, 3)
		c.put(1, "/k", "v")
		synctest.Wait()
		once.Store(true) // its next read is to apply that entry
		c.put(1, "/later", "v")
		c.await("the failure", func() bool { return strings.Contains(c.log.String(), "read entry") })
		c.awaitCopy(2, "/later", "v")
		c.awaitCopy(2, "/k", "v")
	})
}

// Each write from founding to the first commit fails in turn, until one run has too few.
func TestEachWriteOfALoneVoterFails(t *testing.T) {
	t.Parallel()
	for n, hit := int64(1), true; hit; n++ {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, 1)
			var writes atomic.Int64
			c.failDisks("write", func(id) bool { return writes.Add(1) == n })
			c.start(1)
			_, err := c.stores[1].Commit(t.Context(), creating("/k", "v"))
			require.NoError(t, err)
			hit = writes.Load() >= n
			c.stop(1)
			c.configure = func(*Config) {}
			c.start(1)
			require.Equal(t, "v", c.get(1, "/k"))
		})
	}
}

// snapshotted returns the directory of a voter's snapshot, once it has one.
func (c *cluster) snapshotted(i id) (dir string) {
	c.await("a snapshot", func() bool {
		dirs := snapshotDirs(c.files(i))
		if len(dirs) == 1 && !strings.HasSuffix(dirs[0], ".tmp") {
			dir = dirs[0]
		}
		return dir != ""
	})
	return dir
}

// editLog changes a stopped voter's file.
func (c *cluster) editLog(i id, edit func(*boltStore) error) {
	file, err := openBoltStore(filepath.Join(c.files(i), logName), nil)
	require.NoError(c.t, err)
	require.NoError(c.t, edit(file))
	require.NoError(c.t, file.Close())
}

func TestSnapshotsTrimTheLogAndBringAVoterBack(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.configure = func(cfg *Config) { cfg.snapshotEvery = 4 }
		c.start(1, 2, 3, 4)
		session := c.hold(4, "/ids/4", time.Minute)
		c.stop(3)
		for i := range 20 {
			c.put(1, fmt.Sprint("/p/", i), "v")
		}
		c.snapshotted(1)
		before, err := c.stores[4].List(t.Context(), "/p")
		require.NoError(t, err)
		c.start(3)
		c.awaitCopy(3, "/p/19", "v")
		c.put(1, "/last", "v")
		c.awaitCopy(3, "/last", "v")

		c.crash(1)
		c.crash(2)
		c.crash(3)
		for _, i := range []id{1, 3} {
			c.editLog(i, func(file *boltStore) error {
				first, err := file.FirstIndex()
				require.Greater(t, first, uint64(15), "voter %d", i)
				return err
			})
		}
		c.start(1, 3)
		after, err := c.stores[4].List(t.Context(), "/p")
		require.NoError(t, err)
		require.Equal(t, before, after)
		require.NoError(t, session.Close())
		require.Empty(t, c.get(4, "/ids/4"))
	})
}

func TestASnapshotTakesThePlaceOfEntriesNeverCommitted(t *testing.T) {
	simulate(t, 3, func(t *testing.T, c *cluster) {
		c.configure = func(cfg *Config) { cfg.snapshotEvery = 4 }
		c.start(1, 2, 3)
		c.cut(1)
		_, err := c.stores[1].Commit(t.Context(), putting("/k", "never committed"))
		require.ErrorContains(t, err, "may or may not")
		for range 10 {
			c.put(2, "/k", "v")
		}
		time.Sleep(21 * defaultElectionTimeout) // the longest between looks at the length of the log
		c.heal(1)
		c.awaitCopy(1, "/k", "v")
		c.crash(1)
		c.editLog(1, func(file *boltStore) error {
			first, err := file.FirstIndex()
			require.True(t, first == 0 || first > 10, "the log starts at %d", first)
			return err
		})
	})
}

func replaceInFile(t *testing.T, path, old, with string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, bytes.Contains(data, []byte(old)))
	require.NoError(t, os.WriteFile(path, bytes.ReplaceAll(data, []byte(old), []byte(with)), 0o600))
}

func TestALoneVotersDamagedFilesAreRefusedAndKept(t *testing.T) {
	for name, damage := range map[string]func(t *testing.T, log, snapshot string){
		"an entry":     func(t *testing.T, log, _ string) { replaceInFile(t, log, "in the log", "in the bog") },
		"the vote":     func(t *testing.T, log, _ string) { replaceInFile(t, log, "@host1:9093", "@host2:9093") },
		"an empty log": func(t *testing.T, log, _ string) { require.NoError(t, os.Truncate(log, 0)) },
		"a short log":  func(t *testing.T, log, _ string) { require.NoError(t, os.Truncate(log, int64(2*os.Getpagesize()))) },
		"no log":       func(t *testing.T, log, _ string) { require.NoError(t, os.Remove(log)) },
		"no snapshot":  func(t *testing.T, _, dir string) { require.NoError(t, os.RemoveAll(dir)) },
		"the snapshot": func(t *testing.T, _, dir string) { replaceInFile(t, filepath.Join(dir, "state.bin"), "early", "earls") },
		"the snapshot's index": func(t *testing.T, _, dir string) {
			require.NoError(t, os.Remove(filepath.Join(dir, metaCopyName)))
			replaceInFile(t, filepath.Join(dir, "meta.json"), `"Index":`, `"Index":9`)
		},
		"the snapshot's label": func(t *testing.T, _, dir string) {
			require.NoError(t, os.Remove(filepath.Join(dir, metaCopyName)))
			replaceInFile(t, filepath.Join(dir, "meta.json"), "{", "[")
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, func(t *testing.T, c *cluster) {
				c.configure = func(cfg *Config) { cfg.snapshotEvery = 2 }
				c.start(1)
				for range 3 {
					c.put(1, "/k", "early")
				}
				snapshot := c.snapshotted(1)
				c.put(1, "/k", "in the log")
				c.stop(1)
				damage(t, filepath.Join(c.files(1), logName), snapshot)
				for range 2 {
					require.ErrorContains(t, c.openError(c.config(1)), "damaged")
				}
			})
		})
	}
}

func TestADirectoryIsOneVotersAtATime(t *testing.T) {
	simulate(t, 2, func(t *testing.T, c *cluster) {
		c.launch(1)
		c.configure = func(cfg *Config) { cfg.Dir = filepath.Dir(c.files(1)) }
		require.ErrorContains(t, c.openError(c.config(2)), "in use by another broker")
		c.stop(1)
		require.ErrorContains(t, c.openError(c.config(2)), "it belongs to voter 1, and this is voter 2")
	})
}
