package log_test

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// afterPowerLoss returns the log "orders", as its pool recovers it if nothing unsynced survives.
func afterPowerLoss(t *testing.T, disk *vfs.Mem) *log.Log {
	t.Helper()
	return openIn(t, newPool(t, log.PoolOptions{FS: disk.PowerLoss(nil)}), "orders")
}

func TestLogsThatWaitTogetherShareOneSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk, MaxOpenFiles: 8})
		var logs []*log.Log
		for i := range 50 {
			logs = append(logs, attached(t, p, fmt.Sprint("log-", i)))
		}
		gate := make(chan struct{})
		disk.Intercept(func(c vfs.Call) error {
			if isWALSync(c) {
				<-gate
			}
			return nil
		})
		var appends sync.WaitGroup
		for _, l := range logs {
			appends.Go(func() {
				_, err := l.Append(log.Record{Value: []byte(valueAt(1))})
				assert.NoError(t, err)
			})
			synctest.Wait()
			require.EqualValues(t, 1, l.SafeOffset(), "it is safe before its sync")
		}
		syncs := countSyncs(disk)
		close(gate)
		appends.Wait()
		require.EqualValues(t, 1, syncs.wal.Load(), "after the first log's")
		require.Zero(t, syncs.segments.Load())
		require.LessOrEqual(t, disk.OpenFiles(), 8+5)

		recovered := newPool(t, log.PoolOptions{FS: disk.PowerLoss(nil), MaxOpenFiles: 8})
		for i := range logs {
			requireFilled(t, openIn(t, recovered, fmt.Sprint("log-", i)), 0, 2)
		}
	})
}

func TestALargeAppendSyncsItsSegmentAndTheNextSmallOneDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders")
		syncs := countSyncs(disk)
		_, err := l.Append(log.Record{Value: make([]byte, 1<<20)})
		require.NoError(t, err)
		put(t, l, "a=1")
		require.Equal(t, []int64{1, 1}, []int64{syncs.segments.Load(), syncs.wal.Load()})
		require.Len(t, readAll(t, afterPowerLoss(t, disk)), 3)
	})
}

func TestReplayBringsBackNothingTruncatedOrRemoved(t *testing.T) {
	for name, change := range map[string]func(*testing.T, *log.Pool, *log.Log) *log.Log{
		"truncated": func(t *testing.T, _ *log.Pool, l *log.Log) *log.Log {
			require.NoError(t, l.TruncateEnd(0))
			return l
		},
		"removed": func(t *testing.T, p *log.Pool, l *log.Log) *log.Log {
			require.NoError(t, l.Close())
			require.NoError(t, p.Remove("orders"))
			return openIn(t, p, "orders")
		},
		"renamed": func(t *testing.T, p *log.Pool, l *log.Log) *log.Log {
			require.NoError(t, l.Close())
			require.NoError(t, p.Rename("orders", "old"))
			return openIn(t, p, "orders")
		},
	} {
		for appends := range 4 {
			t.Run(fmt.Sprint(name, ", and ", appends, " appends"), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					disk := vfs.NewMem()
					p := newPool(t, log.PoolOptions{FS: disk})
					l := attached(t, p, "orders")
					put(t, l, "a=1", "b=2", "c=3", "d=4", "e=5")
					fill(t, change(t, p, l), appends)
					requireFilled(t, afterPowerLoss(t, disk), 0, int64(appends))
				})
			})
		}
	}
}

func TestAnIdleLogDoesNotKeepTheWALFromBeingReused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk, MaxWALBytes: 4 * smallestWAL})
		fill(t, attached(t, p, "orders"), 1)
		busy := attached(t, p, "busy")
		syncs := countSyncs(disk)
		for range 200 {
			fill(t, busy, 1)
			synctest.Wait()
			require.LessOrEqual(t, walBytes(t, disk), int64(4*smallestWAL))
		}
		require.Less(t, syncs.segments.Load(), int64(20))
		requireFilled(t, afterPowerLoss(t, disk), 0, 2)
	})
}

func TestAnIdlePoolsLogsStandAloneAndItGivesBackSpaceThatIsNeeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders")
		fill(t, l, 50)
		require.Greater(t, walBytes(t, disk), int64(50*walBlock))
		disk.SetCapacity(walBytes(t, disk))
		time.Sleep(2 * time.Minute)
		synctest.Wait()
		require.LessOrEqual(t, walBytes(t, disk), int64(6*walBlock))
		calls := disk.Calls()
		time.Sleep(time.Hour)
		require.Equal(t, calls, disk.Calls(), "an idle pool uses the disk")

		after := disk.PowerLoss(nil)
		require.NoError(t, vfs.RemoveAll(after, walDir))
		requireFilled(t, open(t, dir, log.Options{FS: after}), 0, 51)
	})
}

func TestACleanCloseLeavesEverythingInTheSegments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk})
		fill(t, attached(t, p, "orders"), 9)
		format := func(disk vfs.FS) []byte { return readFile(t, disk, filepath.Join(dir, "log-checkpoint"))[:2] }
		require.Equal(t, []byte{0, 2}, format(disk), "which a release without a WAL refuses")
		require.NoError(t, p.Close())
		require.Zero(t, disk.OpenFiles())
		_, err := disk.Stat(walDir)
		require.ErrorIs(t, err, fs.ErrNotExist)

		after := disk.PowerLoss(nil)
		require.NoError(t, vfs.RemoveAll(after, walDir))
		require.Equal(t, []byte{0, 1}, format(after))
		l := open(t, dir, log.Options{FS: after})
		require.Zero(t, l.Recovery())
		requireFilled(t, l, 0, 10)
	})
}

func TestADisabledWALIsNotUsedUntilItIsEnabled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk, DisableWAL: true})
		l := attached(t, p, "orders")
		syncs := countSyncs(disk)
		fill(t, l, 3)
		require.Zero(t, syncs.wal.Load())
		p.EnableWAL()
		fill(t, l, 3)
		require.EqualValues(t, 3+1, syncs.segments.Load())
		recovered := newPool(t, log.PoolOptions{FS: disk.PowerLoss(nil), DisableWAL: true})
		requireFilled(t, openIn(t, recovered, "orders"), 0, 7)
	})
}

func TestAWALThatFailsOrFindsTheDiskFullFailsNoLog(t *testing.T) {
	for name, c := range map[string]struct {
		op  vfs.Op
		err error
	}{
		"a full disk":   {vfs.OpWrite, syscall.ENOSPC},
		"a failed sync": {vfs.OpSync, syscall.EIO},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				l := attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders")
				fill(t, l, 2)
				failed := failCalls(disk, c.err, func(call vfs.Call) bool { return call.Op == c.op && isWALFile(call) })
				fill(t, l, 5)
				require.EqualValues(t, 1, failed.Load(), "it is tried once, and then left alone")

				disk.Intercept(nil)
				time.Sleep(31 * time.Second)
				fill(t, l, 1)
				syncs := countSyncs(disk)
				fill(t, l, 2)
				require.Equal(t, []int64{0, 2}, []int64{syncs.segments.Load(), syncs.wal.Load()})
				requireFilled(t, afterPowerLoss(t, disk), 0, 11)
			})
		})
	}
}

func TestTheWALLeavesMostOfASmallDiskToTheRecords(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const capacity = 1 << 20
		disk := vfs.NewMem()
		disk.SetCapacity(capacity)
		l := attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders")
		var acknowledged int64
		for {
			first, err := l.Append(log.Record{Value: make([]byte, 2000)})
			if err != nil {
				require.True(t, vfs.IsFull(err), "%v", err)
				break
			}
			acknowledged = first + 1
			synctest.Wait()
		}
		require.NoError(t, l.Err())
		require.Greater(t, l.Size(), int64(capacity*3/4))
		require.LessOrEqual(t, walBytes(t, disk), int64(capacity/8))
		require.Equal(t, acknowledged, afterPowerLoss(t, disk).EndOffset())
	})
}

func TestALogWhoseSegmentCannotBeSyncedKeepsWhatTheWALAcknowledged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk, MaxWALBytes: 4 * smallestWAL})
		l := attached(t, p, "orders")
		fill(t, l, 4)
		busy := attached(t, p, "busy")
		failed := failCalls(disk, syscall.EIO, func(c vfs.Call) bool { return isSegmentSync(c) && filepath.Dir(c.Name) == dir })
		for range 100 {
			fill(t, busy, 1)
			synctest.Wait()
		}
		require.Positive(t, failed.Load())
		require.ErrorIs(t, l.Err(), log.ErrFailed)
		require.LessOrEqual(t, walBytes(t, disk), int64(4*smallestWAL))

		disk.Intercept(nil)
		require.Error(t, l.Close())
		requireFilled(t, openIn(t, p, "orders"), 0, 5)
		time.Sleep(time.Minute)
		fill(t, busy, 2)
		syncs := countSyncs(disk)
		fill(t, busy, 1)
		require.Zero(t, syncs.segments.Load(), "the WAL is still full")
		requireFilled(t, afterPowerLoss(t, disk), 0, 5)
	})
}

func TestAStrandedLogCostsTheOthersOnlyTheirSharedSyncs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		p := newPool(t, log.PoolOptions{FS: disk, MaxWALBytes: 4 * smallestWAL})
		healthy, stranded := attached(t, p, "orders"), attached(t, p, "stranded")
		fill(t, stranded, 1)
		failCalls(disk, syscall.EIO, func(c vfs.Call) bool { return isSegmentSync(c) && filepath.Dir(c.Name) != dir })
		time.Sleep(time.Minute)
		require.ErrorIs(t, stranded.Err(), log.ErrFailed)

		syncs := countSyncs(disk)
		for range 100 {
			fill(t, healthy, 1)
			time.Sleep(time.Second)
		}
		require.Greater(t, syncs.segments.Load(), int64(50), "the WAL is not full")
		require.LessOrEqual(t, walBytes(t, disk), int64(4*smallestWAL))
		requireFilled(t, afterPowerLoss(t, disk), 0, 101)
	})
}

func TestALogThatCannotBeRecoveredOnAFullDiskIsLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		fill(t, attached(t, newPool(t, log.PoolOptions{FS: disk}), "orders"), 4)
		disk = disk.PowerLoss(nil)
		failCalls(disk, syscall.ENOSPC, func(c vfs.Call) bool { return c.Op == vfs.OpWrite && filepath.Dir(c.Name) == dir })
		for range 2 {
			p := newPool(t, log.PoolOptions{FS: disk})
			_, err := p.Open("orders", log.Options{})
			require.ErrorIs(t, err, syscall.ENOSPC)
			fill(t, attached(t, p, "other"), 3)
			require.NoError(t, p.Close())
		}
		requireFilled(t, afterPowerLoss(t, disk), 0, 5)
	})
}

func TestAWriteThatWasLostWhileItsFileWasClosedFailsTheSync(t *testing.T) {
	disk := vfs.NewMem()
	p := newPool(t, log.PoolOptions{FS: disk, MaxOpenFiles: 1})
	lazy := log.Options{SyncRecords: log.SyncNever}
	other, err := p.Open("other", lazy)
	require.NoError(t, err)
	fill(t, other, 1)
	l, err := p.Open("orders", lazy)
	require.NoError(t, err)
	fill(t, l, 2)
	require.NoError(t, l.Sync())
	fill(t, l, 2)

	// This is what the kernel shows once it has failed to write a file, and has then dropped it.
	editFile(t, disk, segmentFile(0, ".log"), func(data []byte) []byte {
		clear(data[3*filledBatch:])
		return data
	})
	err = l.Sync()
	require.ErrorIs(t, err, log.ErrFailed)
	require.ErrorContains(t, err, "does not hold what was written")
	require.EqualValues(t, 2, l.SyncedOffset())
}

func TestAPoolRefusesTheNamesAndSizesThatItsWALCannotHave(t *testing.T) {
	_, err := log.OpenPool(poolDir, log.PoolOptions{FS: vfs.NewMem(), MaxWALBytes: smallestWAL - 1})
	require.ErrorIs(t, err, fs.ErrInvalid)
	_, err = newPool(t, log.PoolOptions{FS: vfs.NewMem()}).Open(filepath.Base(walDir), log.Options{})
	require.ErrorIs(t, err, fs.ErrInvalid)
}
