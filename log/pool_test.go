package log_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func openPool(t *testing.T, dir string, opts log.PoolOptions) *log.Pool {
	t.Helper()
	pool, err := log.OpenPool(dir, opts)
	require.NoError(t, err)
	t.Cleanup(func() { _ = pool.Close() })
	return pool
}

func TestASecondOpenerIsRefusedWhicheverWayItComes(t *testing.T) {
	root := t.TempDir()
	inside := filepath.Join(root, "a")
	alone := open(t, inside, log.Options{})
	_, err := log.Open(inside, log.Options{})
	require.ErrorIs(t, err, log.ErrLocked)
	_, err = log.Repair(inside, log.Options{})
	require.ErrorIs(t, err, log.ErrLocked)

	pool := openPool(t, root, log.PoolOptions{})
	_, err = log.OpenPool(root, log.PoolOptions{})
	require.ErrorIs(t, err, log.ErrLocked)
	_, err = pool.Open("a", log.Options{})
	require.ErrorIs(t, err, log.ErrLocked)
	require.NoError(t, alone.Close())

	_, err = pool.Open("a", log.Options{})
	require.NoError(t, err)
	_, err = pool.Open("a", log.Options{})
	require.ErrorIs(t, err, log.ErrLocked)
	require.ErrorIs(t, pool.Remove("a"), log.ErrLocked)
	_, err = log.Open(inside, log.Options{})
	require.ErrorIs(t, err, log.ErrLocked)

	require.NoError(t, pool.Close())
	_, err = pool.Open("b", log.Options{})
	require.ErrorIs(t, err, log.ErrClosed)
	open(t, inside, log.Options{})
}

func TestANameCannotLeaveThePool(t *testing.T) {
	pool := openPool(t, "/data", log.PoolOptions{FS: vfs.NewMem()})
	for _, name := range []string{"", ".", "..", "../x", "a/b", `a\b`, "/abs", "x." + strings.Repeat("0", 32) + "-delete"} {
		_, err := pool.Open(name, log.Options{})
		require.ErrorIs(t, err, fs.ErrInvalid, name)
		require.ErrorIs(t, pool.Remove(name), fs.ErrInvalid, name)
	}
}

func TestManyLogsShareFewDescriptorsAndALazyPolicyStillSyncsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const logs, budget = 100, 4
		disk := vfs.NewMem()
		pool := openPool(t, "/data", log.PoolOptions{FS: disk, MaxOpenFiles: budget})
		var all []*log.Log
		for i := range logs {
			l, err := pool.Open(fmt.Sprint(i), log.Options{SyncRecords: log.SyncNever})
			require.NoError(t, err)
			all = append(all, l)
		}
		for range 3 {
			for _, l := range all {
				fill(t, l, 1)
				synctest.Wait()
				require.LessOrEqual(t, disk.OpenFiles(), budget+1, "the budget and the lock")
			}
		}
		unsynced := 0
		for _, l := range all {
			requireFilled(t, l, 0, 3)
			unsynced += int(3 - l.SyncedOffset())
		}
		require.Equal(t, 3*logs, unsynced)
		require.NoError(t, pool.Close())
		require.Zero(t, disk.OpenFiles())
	})
}

func TestRemovalIsAllOrNothing(t *testing.T) {
	for n, reached := 0, true; reached; n++ {
		disk := threeSegments(t).FS.(*vfs.Mem)
		pool := openPool(t, "/data", log.PoolOptions{FS: disk})
		interrupted := interrupt(disk, n, func() { disk.PowerLoss(nil) })
		err := pool.Remove("orders")
		reached, disk = interrupted(), disk.PowerLoss(rand.New(rand.NewPCG(0, uint64(n))))
		pool = openPool(t, "/data", log.PoolOptions{FS: disk})
		names, listErr := disk.List("/data")
		require.NoError(t, listErr)
		if len(names) > 1 {
			require.Error(t, err)
			require.Equal(t, []string{".pool.lock", "orders"}, names)
			l, err := pool.Open("orders", log.Options{})
			require.NoError(t, err)
			requireFilled(t, l, 0, 25)
		}
	}
}

func TestRenameReplacesNothing(t *testing.T) {
	disk := threeSegments(t).FS
	pool := openPool(t, "/data", log.PoolOptions{FS: disk})
	require.NoError(t, disk.Mkdir("/data/taken"))
	require.ErrorIs(t, pool.Rename("orders", "taken"), fs.ErrExist)
	require.NoError(t, pool.Rename("orders", "aside"))
	l, err := pool.Open("aside", log.Options{})
	require.NoError(t, err)
	requireFilled(t, l, 0, 25)
}

func TestMappingsAreBoundedAndReturned(t *testing.T) {
	root := t.TempDir()
	pool := openPool(t, root, log.PoolOptions{MaxOpenFiles: 4})
	opts := log.Options{SegmentBytes: 10 * filledBatch, IndexIntervalBytes: 100, SyncRecords: log.SyncNever}
	l, err := pool.Open("a", opts)
	require.NoError(t, err)
	fill(t, l, 200)
	require.NoError(t, l.Close())
	l, err = pool.Open("a", opts)
	require.NoError(t, err)
	require.Len(t, readRegions(t, l, 0, 200, 1), 200)
	mapped := func() int {
		maps, _ := os.ReadFile("/proc/self/maps")
		return strings.Count(string(maps), root)
	}
	require.True(t, mapped() == 4 || runtime.GOOS != "linux", mapped())
	require.NoError(t, pool.Close())
	require.Zero(t, mapped())
}

func TestReadOnlyChangesNothingEvenWhereRecoveryWould(t *testing.T) {
	opts := threeSegments(t)
	editFile(t, opts.FS, segmentFile(20, ".log"), func(data []byte) []byte { return append(data, "torn"...) })
	require.NoError(t, opts.FS.Remove(segmentFile(0, ".index")))
	var changes atomic.Int64
	opts.FS.(*vfs.Mem).Intercept(func(c vfs.Call) error {
		if c.Op != vfs.OpOpen && c.Op != vfs.OpRead && c.Op != vfs.OpStat && c.Op != vfs.OpList {
			changes.Add(1)
		}
		return nil
	})
	before := image(t, opts.FS)
	opts.ReadOnly, opts.RetentionBytes = true, 1
	l := open(t, dir, opts)
	requireFilled(t, l, 0, 25)
	_, appendErr := l.Append(log.Record{})
	for _, err := range []error{appendErr, l.Sync(), l.TruncateEnd(1), l.DeleteBefore(1), l.Reset(1), l.Roll(), l.Clean(t.Context())} {
		require.ErrorIs(t, err, log.ErrReadOnly)
	}
	require.NoError(t, l.Close())
	_, err := log.Open("/data/none", opts)
	require.ErrorIs(t, err, fs.ErrNotExist)
	require.Zero(t, changes.Load())
	require.Equal(t, before, image(t, opts.FS))
}

func TestReadOnlyFollowsALiveWriter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		writer := open(t, dir, log.Options{FS: disk, SegmentBytes: 10 * filledBatch, Compact: true})
		next := follow(t.Context(), t, open(t, dir, log.Options{FS: disk, ReadOnly: true}), 0)
		for want := range int64(60) {
			if want%4 == 0 {
				fill(t, writer, 4)
			}
			switch want {
			case 25:
				require.NoError(t, writer.DeleteBefore(22))
			case 45:
				require.NoError(t, writer.SetOptions(log.Options{Compact: true}))
				clean(t, writer)
			}
			offset, err := next()
			require.NoError(t, err)
			require.Equal(t, want, offset)
		}
		require.NoError(t, writer.TruncateEnd(58))
		fill(t, writer, 10)
		_, err := next()
		require.ErrorIs(t, err, log.ErrTruncated)
	})
}

func TestReadOnlyOpensBesideABusyWriter(t *testing.T) {
	t.Parallel()
	root := t.TempDir()
	writer := open(t, root, log.Options{SegmentBytes: 5 * filledBatch, RetentionBytes: 20 * filledBatch, Compact: true, SyncRecords: log.SyncNever})
	done := make(chan struct{})
	go func() {
		defer close(done)
		for range 40 {
			fill(t, writer, 7)
			_ = writer.Clean(t.Context())
		}
	}()
	for busy := true; busy; {
		select {
		case <-done:
			busy = false
		default:
		}
		l := open(t, root, log.Options{ReadOnly: true})
		recs, err := collect(l, l.StartOffset())
		if err != nil {
			require.ErrorIs(t, err, log.ErrOutOfRange)
		}
		for _, rec := range recs {
			require.Equal(t, valueAt(rec.Offset), string(rec.Value))
		}
		require.NoError(t, l.Close())
	}
}

func TestAPoolsLockIsNoLog(t *testing.T) {
	pool := openPool(t, "/data", log.PoolOptions{FS: vfs.NewMem()})
	require.ErrorIs(t, pool.Remove(".pool.lock"), fs.ErrInvalid)
}

func TestANewLogsDirectoryIsDurableWithItsFirstRecord(t *testing.T) {
	disk := vfs.NewMem()
	l, err := openPool(t, "/data", log.PoolOptions{FS: disk}).Open("orders", log.Options{})
	require.NoError(t, err)
	fill(t, l, 1)
	requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}), 0, 1)
}

func TestReadOnlyNoticesATruncationWhileItReadsTheDirectory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		writer := open(t, dir, log.Options{FS: disk})
		fill(t, writer, 2)
		next := follow(t.Context(), t, open(t, dir, log.Options{FS: disk, ReadOnly: true}), 1)
		_, err := next()
		require.NoError(t, err)
		require.NoError(t, writer.Roll())
		synctest.Wait()
		var lists atomic.Int64
		disk.Intercept(func(c vfs.Call) error {
			// The first shows the reader a new segment, and the second is to read them all again.
			if c.Op == vfs.OpList && lists.Add(1) == 2 {
				require.NoError(t, writer.TruncateEnd(1))
				fill(t, writer, 5)
			}
			return nil
		})
		_, err = next()
		require.ErrorIs(t, err, log.ErrTruncated)
	})
}

func TestReadOnlyDoesNotTakeATruncationForCorruption(t *testing.T) {
	disk := vfs.NewMem()
	writer := open(t, dir, log.Options{FS: disk})
	fill(t, writer, 10)
	reader := open(t, dir, log.Options{FS: disk, ReadOnly: true})
	require.NoError(t, writer.TruncateEnd(3))
	_, _, err := reader.Read(5, 10, 1000, true)
	require.ErrorIs(t, err, log.ErrOutOfRange)
}

func TestLookupsRacingWithEveryChangeLeaveNoMappingOrDescriptor(t *testing.T) {
	root := t.TempDir()
	pool := openPool(t, root, log.PoolOptions{MaxOpenFiles: 2})
	l, err := pool.Open("a", log.Options{SegmentBytes: 10 * filledBatch, IndexIntervalBytes: 100, SyncRecords: log.SyncNever})
	require.NoError(t, err)
	var readers sync.WaitGroup
	for r := range uint64(3) {
		readers.Go(func() {
			for rng := rand.New(rand.NewPCG(r, 0)); ; runtime.Gosched() {
				offset := l.StartOffset() + rng.Int64N(60)
				region, _, readErr := l.Read(offset, offset+3, 1000, true)
				region.Close()
				at, found, findErr := l.FindTime(epoch.Add(time.Duration(offset) * time.Second))
				if errors.Is(readErr, log.ErrClosed) || errors.Is(findErr, log.ErrClosed) {
					return
				}
				if readErr != nil && !errors.Is(readErr, log.ErrOutOfRange) || findErr != nil || found && at.Offset < offset {
					t.Errorf("offset %d: %v, %v, %+v", offset, readErr, findErr, at)
					return
				}
			}
		})
	}
	for range 6 {
		fill(t, l, 45)
		require.NoError(t, l.TruncateEnd(l.EndOffset()-12))
		require.NoError(t, l.DeleteBefore(max(l.EndOffset()-50, 0)))
	}
	require.NoError(t, pool.Close())
	readers.Wait()

	maps, _ := os.ReadFile("/proc/self/maps") // which only Linux has
	require.NotContains(t, string(maps), root)
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range descriptors {
		name, _ := os.Readlink(fd)
		require.NotContains(t, name, root)
	}
}
