package log_test

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// These tests show that each sync is needed. Most matter only if a process is killed before
// it and the power fails soon after, which random workloads seldom bring about.

// atEachSync runs a trial on copies of a disk, and kills its process just before its first
// sync, then its second and so on, and at last when it has ended. That is when the most is
// unsynced. It gives check what is left, and what the trial returned.
func atEachSync[T any](base *vfs.Mem, trial func(*vfs.Mem) T, check func(*vfs.Mem, T)) {
	for n, reached := int64(1), true; reached; n++ {
		disk := base.Crash()
		var syncs atomic.Int64
		disk.Intercept(func(c vfs.Call) error {
			if (c.Op == vfs.OpSync || c.Op == vfs.OpSyncDir) && syncs.Add(1) == n {
				disk.Crash()
			}
			return nil
		})
		result := trial(disk)
		reached = syncs.Load() >= n
		check(disk, result)
	}
}

// eachOutcome gives check several things that a power failure could leave of a disk.
func eachOutcome(disk *vfs.Mem, draws uint64, check func(*vfs.Mem)) {
	check(disk.PowerLoss(nil))
	for draw := range draws {
		check(disk.PowerLoss(rand.New(rand.NewPCG(draw, uint64(disk.Calls())))))
	}
}

// kill ends a log without letting it sync.
func kill(l *log.Log, disk *vfs.Mem) {
	synctest.Wait()
	disk.Crash()
	_ = l.Close()
}

// changeAndDie opens a log and takes a step. It returns the models that the log may match.
func changeAndDie(t *testing.T, opts log.Options, models []model, next func(model) step) []model {
	l, err := log.Open(dir, opts)
	if err != nil {
		return models
	}
	defer kill(l, opts.FS.(*vfs.Mem))
	if _, err := collect(l, l.StartOffset()); err != nil {
		return models // It was killed while Open saved its indexes.
	}
	m := requireOneOf(t, l, opts, models...) // What a log has once shown, it keeps.
	s := next(m)
	if s.run(l) != nil {
		return []model{m, s.after}
	}
	return []model{s.after}
}

func appendStep(m model) step {
	rec := log.Record{Key: []byte("z"), Value: []byte("later"), Time: epoch}
	return step{"append", func(l *log.Log) error {
		_, err := l.Append(rec)
		return err
	}, m.appended([]log.Record{rec})}
}

func TestAKillAndThenAPowerCutAtEachSyncLoseNothing(t *testing.T) {
	for name, next := range map[string]func(model) step{
		"append": appendStep,
		"truncate": func(m model) step {
			return step{run: func(l *log.Log) error { return l.TruncateEnd(1) }, after: m.within(0, 1)}
		},
		"divide a batch": func(m model) step {
			return step{run: func(l *log.Log) error { return l.TruncateEnd(3) }, after: m.within(0, 3)}
		},
		"reset": func(m model) step {
			return step{run: func(l *log.Log) error { return l.Reset(1) }, after: m.within(1, 1)}
		},
		"delete": func(m model) step {
			return step{run: func(l *log.Log) error { return l.DeleteBefore(4) }, after: m.within(4, m.end)}
		},
		"compact": func(m model) step {
			return step{run: func(l *log.Log) error { return l.Clean(context.Background()) }, after: m}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				opts := log.Options{FS: vfs.NewMem(), Compact: name == "compact"}
				l := open(t, dir, opts)
				put(t, l, "a=1", "k=1")
				require.NoError(t, l.Roll())
				synctest.Wait()
				_, err := l.Append(log.Record{Key: []byte("k"), Value: []byte("2")}, log.Record{Key: []byte("b"), Value: []byte("1")})
				require.NoError(t, err)
				require.NoError(t, l.Roll())
				put(t, l, "c=1")
				m := modelOf(t, l)
				require.NoError(t, l.Close())
				requireKillsLoseNothing(t, opts, m, next)
			})
		})
	}
}

func requireKillsLoseNothing(t *testing.T, opts log.Options, m model, next func(model) step) {
	t.Helper()
	on := func(disk *vfs.Mem) log.Options { return log.Options{FS: disk, Compact: opts.Compact} }
	first := func(disk *vfs.Mem) []model { return changeAndDie(t, on(disk), []model{m}, next) }
	atEachSync(opts.FS.(*vfs.Mem), first, func(disk *vfs.Mem, models []model) {
		second := func(disk *vfs.Mem) []model { return changeAndDie(t, on(disk), models, appendStep) }
		atEachSync(disk, second, func(disk *vfs.Mem, models []model) {
			eachOutcome(disk, 8, func(disk *vfs.Mem) {
				l, err := log.Open(dir, on(disk))
				require.NoError(t, err)
				defer kill(l, disk)
				requireOneOf(t, l, opts, models...)
			})
		})
	})
}

// inPool opens a log as a broker does, where nothing but the log syncs its directory's name.
func inPool(disk *vfs.Mem, use func(*log.Pool, *log.Log) error) error {
	pool, err := log.OpenPool("/data", log.PoolOptions{FS: disk})
	if err != nil {
		return err
	}
	defer pool.Close()
	defer disk.Crash()
	l, err := pool.Open("orders", log.Options{})
	if err != nil {
		return err
	}
	return use(pool, l)
}

func TestANewLogThatWasKilledKeepsItsNextRecord(t *testing.T) {
	appendOne := func(_ *log.Pool, l *log.Log) error { return appendStep(model{}).run(l) }
	atEachSync(vfs.NewMem(), func(disk *vfs.Mem) error { return inPool(disk, appendOne) }, func(disk *vfs.Mem, _ error) {
		disk = disk.Crash()
		require.NoError(t, inPool(disk, appendOne))
		require.NotEmpty(t, readAll(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)})))
	})
}

func TestAPoolsNamesAreDurableOnceItSaysSo(t *testing.T) {
	disk := vfs.NewMem()
	require.NoError(t, inPool(disk, func(pool *log.Pool, _ *log.Log) error { return pool.Sync() }))
	disk = disk.PowerLoss(nil)
	require.NoError(t, openPool(t, "/data", log.PoolOptions{FS: disk}).Rename("orders", "aside"))
	names, err := disk.PowerLoss(nil).List("/data")
	require.NoError(t, err)
	require.Equal(t, []string{".pool.lock", "aside"}, names)
}

func TestABookmarkInANewLogIsDurable(t *testing.T) {
	disk := vfs.NewMem()
	require.NoError(t, inPool(disk, func(_ *log.Pool, l *log.Log) error {
		_, err := openBookmark(l, "first")
		return err
	}))
	require.Equal(t, offsets{"first": 0}, bookmarksOf(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)})))
}

func TestABookmarkThatASecondProcessFindsIsDurable(t *testing.T) {
	create := func(disk *vfs.Mem) error {
		l, err := log.Open(dir, log.Options{FS: disk})
		if err != nil {
			return err
		}
		defer l.Close()
		defer disk.Crash()
		_, err = openBookmark(l, "first")
		return err
	}
	atEachSync(threeSegments(t).FS.(*vfs.Mem), create, func(disk *vfs.Mem, _ error) {
		disk = disk.Crash()
		require.NoError(t, create(disk))
		require.Equal(t, offsets{"first": 0}, bookmarksOf(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)})))
	})
}

func TestALazyLogSyncsWhatItDeletesOrCopies(t *testing.T) {
	for name, c := range map[string]struct {
		do    func(*log.Log) error
		start int64
	}{
		"delete":   {func(l *log.Log) error { return l.DeleteBefore(3) }, 3},
		"truncate": {func(l *log.Log) error { return l.TruncateEnd(5) }, 0},
		"close":    {(*log.Log).Close, 0},
		"back up": {func(l *log.Log) error {
			_, err := l.Backup(context.Background(), backupDir)
			return err
		}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			disk := vfs.NewMem()
			l := open(t, dir, log.Options{FS: disk, SyncRecords: log.SyncNever})
			fill(t, l, 6)
			require.NoError(t, c.do(l))
			requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}), c.start, l.EndOffset())
		})
	}
}

func TestARepairIsDurableWhereverAnEarlierOneWasKilled(t *testing.T) {
	base := threeSegments(t).FS.(*vfs.Mem)
	editFile(t, base, segmentFile(10, ".log"), flipBit(4*filledBatch-1))
	editFile(t, base, segmentFile(20, ".log"), func(data []byte) []byte { return data[:3*filledBatch] })
	atEachSync(base, repairOn, func(disk *vfs.Mem, err error) {
		eachOutcome(disk, 24, func(disk *vfs.Mem) {
			if err != nil {
				require.NoError(t, repairOn(disk))
			}
			l := open(t, dir, log.Options{FS: disk})
			require.Len(t, readAll(t, l), 22)
			require.EqualValues(t, 25, l.EndOffset())
			require.NoError(t, l.Close())
		})
	})
}

// A directory of Kafka's has no checkpoint, whose first sync would cover the swap's name.
func TestASwapThatAnotherProcessLeftIsDurableBeforeWhatItReplacesGoes(t *testing.T) {
	base := threeSegments(t).FS.(*vfs.Mem)
	removeFiles(t, base, "log-checkpoint", ".summary")
	merged := append(readFile(t, base, segmentFile(0, ".log")), readFile(t, base, segmentFile(10, ".log"))...)
	require.NoError(t, vfs.ReplaceFile(base, segmentFile(0, ".log.cleaned"), merged))
	require.NoError(t, base.Rename(segmentFile(0, ".log.cleaned"), segmentFile(0, ".log.swap")))
	reopen := func(disk *vfs.Mem) error {
		l, err := log.Open(dir, log.Options{FS: disk})
		if err != nil {
			return err
		}
		return l.Close()
	}
	atEachSync(base, reopen, func(disk *vfs.Mem, _ error) {
		eachOutcome(disk, 40, func(disk *vfs.Mem) {
			l := open(t, dir, log.Options{FS: disk})
			requireFilled(t, l, 0, 25)
			require.NoError(t, l.Close())
		})
	})
}

func TestALazyLogThatIsKilledWhileTruncatingKeepsAPrefix(t *testing.T) {
	truncate := func(disk *vfs.Mem) error {
		l, err := log.Open(dir, log.Options{FS: disk, SyncRecords: log.SyncNever})
		if err != nil {
			return err
		}
		defer l.Close()
		fill(t, l, 6)
		return l.TruncateEnd(5)
	}
	atEachSync(vfs.NewMem(), truncate, func(disk *vfs.Mem, _ error) {
		l := open(t, dir, log.Options{FS: disk.PowerLoss(nil)})
		requireFilled(t, l, 0, l.EndOffset())
	})
}

func TestTheTailOfATruncationThatFailedIsNotTakenByTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		require.NoError(t, l.AppendAsFollower(placed(t, 0, 0, 3)))
		put(t, l, "a=1", "b=1")
		compactionPass(time.Minute)
		var failed atomic.Bool
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpSyncDir && !failed.Swap(true) {
				return vfs.ErrInjected
			}
			return nil
		})
		require.ErrorIs(t, l.TruncateEnd(1), vfs.ErrInjected)
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpSyncDir {
				disk.Crash()
			}
			return nil
		})
		require.ErrorIs(t, l.TruncateEnd(4), vfs.ErrCrashed)
		eachOutcome(disk, 100, func(disk *vfs.Mem) {
			l := open(t, dir, log.Options{FS: disk})
			require.Equal(t, "k=v k=v k=v a=1", pairs(t, l))
			require.NoError(t, l.Close())
		})
	})
}

// The batches can restore the epochs for us, but Kafka believes the file.
func TestEpochsAndTheRecoveryPointAreDurableAfterClose(t *testing.T) {
	opts := threeSegments(t)
	l := open(t, dir, opts)
	_, err := l.AppendAsLeader(batchOf(t, nil, 1), 3)
	require.NoError(t, err)
	require.NoError(t, l.Close())

	opts.FS = opts.FS.(*vfs.Mem).PowerLoss(nil)
	require.Equal(t, "0\n1\n3 25\n", string(readFile(t, opts.FS, dir+"/leader-epoch-checkpoint")))
	editFile(t, opts.FS, segmentFile(20, ".log"), flipBit(5*filledBatch+65))
	requireCorrupt(t, opts, segmentFile(20, ".log"), 5*filledBatch)
}
