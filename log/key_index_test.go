package log_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/internal/keyindex"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

var collidingKeys = [2]string{"key-21999015", "key-42707722"}

// putKeys appends batches of 100 records, whose keys are a prefix and their offset modulo keys.
func putKeys(t testing.TB, l *log.Log, prefix string, batches int, keys int64) {
	t.Helper()
	recs := make([]log.Record, 100)
	for range batches {
		first := l.EndOffset()
		for i := range recs {
			recs[i] = log.Record{Key: fmt.Append([]byte(prefix), (first+int64(i))%keys), Value: bytes.Repeat([]byte("v"), 50), Time: epoch}
		}
		_, err := l.Append(recs...)
		require.NoError(t, err)
	}
}

func requireLast(t testing.TB, l *log.Log, key string, offset int64) {
	t.Helper()
	rec, err := l.Last([]byte(key))
	if offset < 0 {
		require.ErrorIs(t, err, log.ErrNotFound)
		return
	}
	require.NoError(t, err)
	require.Equal(t, offset, rec.Offset)
}

// countSegmentReads returns a count of the reads of segments from now on.
func countSegmentReads(disk *vfs.Mem) *atomic.Int64 {
	var reads atomic.Int64
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpRead && strings.HasSuffix(c.Name, ".log") {
			reads.Add(1)
		}
		return nil
	})
	return &reads
}

func TestKeysThatShareAHashAreToldApart(t *testing.T) {
	a, b := collidingKeys[0], collidingKeys[1]
	require.Equal(t, keyindex.Hash([]byte(a)), keyindex.Hash([]byte(b)))
	l := openIndexed(t, log.Options{FS: vfs.NewMem()})
	put(t, l, a+"=0")
	requireLast(t, l, b, -1)
	put(t, l, b+"=1", a+"=2", a+"=3")
	for range 2 {
		requireLast(t, l, b, 1)
		require.Equal(t, []int64{0, 2, 3}, drainOffsets(t, l.ByKey([]byte(a))))
		putKeys(t, l, "k", 3, 300)
	}
}

func TestANilKeyIsNoKey(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), IndexKeys: true})
	_, err := l.Append(log.Record{Key: []byte{}}, log.Record{})
	require.NoError(t, err)
	requireLast(t, l, "", 0)
	_, err = l.Last(nil)
	require.ErrorIs(t, err, fs.ErrInvalid)
}

func TestASearchAfterACleanOpenReadsLittle(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk, SegmentBytes: 8000, SyncRecords: log.SyncNever}
	l := openIndexed(t, opts)
	putKeys(t, l, "k", 200, 15_000)
	state := settle(t, l)
	require.Less(t, state.InMemory, 256)
	require.Less(t, state.Runs, 10, "of 78 that were written")
	require.NoError(t, l.Close())
	require.Len(t, indexFiles(t, disk), state.Runs+1)

	reads := countSegmentReads(disk)
	for _, opts.ReadOnly = range []bool{true, false} {
		reads.Store(0)
		l = openIndexed(t, opts)
		requireLast(t, l, "k7000", 7000)
		requireLast(t, l, "absent", -1)
		require.Equal(t, []int64{7, 15_007}, drainOffsets(t, l.ByKey([]byte("k7"))))
		require.NoError(t, l.Close())
		require.Less(t, reads.Load(), int64(60), "of 200 segments")
	}
}

// On the real disk, runs are mapped.
func TestAHotKeyAmongOthers(t *testing.T) {
	l := open(t, t.TempDir(), log.Options{SyncRecords: log.SyncNever})
	log.ShrinkMemtables(l)
	putKeys(t, l, "cold", 10, 1000)
	putKeys(t, l, "hot", 100, 1)
	require.NoError(t, l.SetOptions(log.Options{SyncRecords: log.SyncNever, Codec: record.Snappy}))
	putKeys(t, l, "hot", 20, 1)
	require.NoError(t, l.IndexKeys(t.Context()))
	require.Zero(t, settle(t, l).Gaps)
	requireKeysAgree(t, l, false, "hot0")
	for i := range int64(1000) {
		requireLast(t, l, fmt.Sprint("cold", i), i)
	}
}

func TestTheIndexShrinksWithItsLog(t *testing.T) {
	disk := vfs.NewMem()
	l := openIndexed(t, log.Options{FS: disk, Compact: true, SyncRecords: log.SyncNever})
	putKeys(t, l, "k", 50, 10)
	require.Greater(t, settle(t, l).OnDisk, 4000)
	require.NoError(t, l.Clean(t.Context()))
	state := settle(t, l)
	require.Equal(t, 10, state.OnDisk+state.InMemory)
	requireKeysAgree(t, l, true, "k3")

	require.NoError(t, l.DeleteBefore(l.EndOffset()))
	require.Zero(t, settle(t, l))
	require.Len(t, indexFiles(t, disk), 1)
	requireLast(t, l, "k3", -1)
}

func TestNoFlipInTheIndexHidesAKey(t *testing.T) {
	disk := vfs.NewMem()
	l := openIndexed(t, log.Options{FS: disk})
	putKeys(t, l, "k", 3, 100)
	require.Equal(t, 1, settle(t, l).Runs)
	require.NoError(t, l.Close())
	for _, name := range indexFiles(t, disk) {
		size := len(readFile(t, disk, name))
		for position := 0; position < size; position += 1 + size/11 {
			damaged := copyDisk(t, disk)
			editFile(t, damaged, name, flipBit(position))
			l := openIndexed(t, log.Options{FS: damaged})
			for i := range int64(100) {
				require.Equal(t, []int64{i, i + 100, i + 200}, drainOffsets(t, l.ByKey(fmt.Append(nil, "k", i))))
			}
			require.Zero(t, settle(t, l).Gaps)
			require.NoError(t, l.Close())
		}
	}
}

func TestAnIndexOfOtherRecordsIsNotTrusted(t *testing.T) {
	indexed := func() *vfs.Mem {
		disk := vfs.NewMem()
		l := openIndexed(t, log.Options{FS: disk})
		putKeys(t, l, "a", 6, 1000)
		require.NotZero(t, settle(t, l).Runs)
		require.NoError(t, l.Close())
		return disk
	}
	t.Run("truncated without the index, and ending in the same batches", func(t *testing.T) {
		for _, truncations := range [][]int64{{100}, {100, 500}} {
			opts := log.Options{FS: indexed()}
			l := open(t, dir, opts)
			for _, offset := range truncations {
				require.NoError(t, l.TruncateEnd(offset))
				if offset == 100 {
					putKeys(t, l, "b", 1, 1000)
				}
				putKeys(t, l, "a", 6-int(l.EndOffset()/100), 1000)
			}
			require.NoError(t, l.Close())
			requireLast(t, openIndexed(t, opts), "b150", 150)
		}
	})
	t.Run("replaced by a program that counts no truncation", func(t *testing.T) {
		from, disk := indexed(), vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		putKeys(t, l, "b", 6, 1000)
		require.NoError(t, l.Close())
		for _, name := range indexFiles(t, from) {
			require.NoError(t, vfs.ReplaceFile(disk, name, readFile(t, from, name)))
		}
		requireLast(t, openIndexed(t, log.Options{FS: disk}), "b150", 150)
	})
}

func TestDamagedRecordsAreNeverTakenForAbsent(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk}
	l := open(t, dir, opts)
	putKeys(t, l, "k", 6, 1000)
	lost := log.Span{From: 0, To: 100}
	sound := copyOf(t, l, lost)
	require.NoError(t, l.Roll())
	require.NoError(t, l.Close())
	editFile(t, disk, segmentFile(0, ".log"), flipBit(500))

	l = openIndexed(t, opts)
	requireLast(t, l, "k100", 100)
	_, err := l.Last([]byte("k50"))
	require.ErrorIs(t, err, log.ErrCorrupt)
	_, err = l.AppendIf(lastIs("k50", -1))
	require.ErrorIs(t, err, log.ErrCorrupt)
	require.NoError(t, l.Close())

	// Once Repair has given them up they are absent, until another replica supplies them.
	_, err = log.Repair(dir, opts)
	require.NoError(t, err)
	l = openIndexed(t, opts)
	requireLast(t, l, "k50", -1)
	require.Zero(t, settle(t, l).Gaps)
	require.NoError(t, l.Close())
	for _, indexed := range []bool{true, false} {
		opts := repairing(log.Options{FS: copyDisk(t, disk), IndexKeys: indexed})
		l = open(t, dir, opts)
		if indexed {
			requireLast(t, l, "k100", 100)
		}
		require.NoError(t, l.Replace(t.Context(), lost, sound))
		require.NoError(t, l.IndexKeys(t.Context()))
		requireLast(t, l, "k50", 50)
	}
}

func TestABackupBuildsItsOwnIndex(t *testing.T) {
	disk := vfs.NewMem()
	l := openIndexed(t, log.Options{FS: disk})
	putKeys(t, l, "k", 6, 1000)
	settle(t, l)
	_, err := l.Backup(t.Context(), backupDir)
	require.NoError(t, err)
	requireLast(t, open(t, backupDir, log.Options{FS: disk, IndexKeys: true}), "k5", 5)
}

func TestKeysAreFoundOnAFullDisk(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk})
	log.ShrinkMemtables(l)
	putKeys(t, l, "k", 10, 700)
	require.NoError(t, l.Roll())
	require.NoError(t, l.Close())
	l = open(t, dir, log.Options{FS: disk})
	log.ShrinkMemtables(l)
	disk.SetCapacity(disk.Used() + 100)
	require.NoError(t, l.IndexKeys(t.Context()))
	requireKeysAgree(t, l, false, "k1", "k400", "absent")
	state, err := log.SettleKeyIndex(l)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.NotZero(t, state.Gaps)

	disk.SetCapacity(-1)
	require.Zero(t, settle(t, l).Gaps)
	requireKeysAgree(t, l, false, "k1", "k400", "absent")
}

func TestAFailureAtAnyCallOfTheIndexLosesNoKey(t *testing.T) {
	for n, failed := int64(0), true; failed; n++ {
		disk := vfs.NewMem()
		var calls atomic.Int64
		disk.Intercept(func(c vfs.Call) error {
			if strings.Contains(c.Name, "key-index") && calls.Add(1) == n+1 {
				return vfs.ErrInjected
			}
			return nil
		})
		l := openIndexed(t, log.Options{FS: disk})
		putKeys(t, l, "k", 8, 500)
		_, _ = log.SettleKeyIndex(l)
		failed = calls.Load() > n
		require.True(t, failed || n > 10, "the index made only %d calls", n)
		disk.Intercept(nil)
		requireLast(t, l, "k400", 400)
		after := disk.PowerLoss(rand.New(rand.NewPCG(uint64(n), 1)))
		_ = l.Close()
		l = openIndexed(t, log.Options{FS: after})
		require.Equal(t, []int64{7, 507}, drainOffsets(t, l.ByKey([]byte("k7"))))
		require.NoError(t, l.Close())
	}
}

func TestBuildingTheIndexBlocksNoAppend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		putKeys(t, l, "k", 3, 1000)
		gate := make(chan struct{})
		var held atomic.Bool
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpRead && c.Name == segmentFile(0, ".log") {
				held.Store(true)
				<-gate
			}
			return nil
		})
		require.NoError(t, l.SetOptions(log.Options{IndexKeys: true}))
		var conditional sync.WaitGroup
		conditional.Go(func() {
			_, err := l.AppendIf(lastIs("k5", 5), keyedRecord("k5", "late"))
			assert.ErrorIs(t, err, log.ErrConflict)
		})
		synctest.Wait()
		require.True(t, held.Load())
		put(t, l, "k5=early")
		close(gate)
		conditional.Wait()
		requireLast(t, l, "k5", 300)
	})
}

func TestManyIndexesShareTheirPoolsMemory(t *testing.T) {
	disk := vfs.NewMem()
	pool, err := log.OpenPool(filepath.Dir(dir), log.PoolOptions{FS: disk, MaxOpenFiles: 4})
	require.NoError(t, err)
	opts := log.Options{IndexKeys: true, SyncRecords: log.SyncNever}
	first, err := pool.Open(filepath.Base(dir), opts)
	require.NoError(t, err)
	putKeys(t, first, "k", 100, 10_000)
	require.Equal(t, 10_000, settle(t, first).InMemory)
	for i := range 127 {
		_, err := pool.Open(fmt.Sprint(i), opts)
		require.NoError(t, err)
	}
	require.Zero(t, settle(t, first).InMemory)
	requireLast(t, first, "k5", 5)
	require.NoError(t, pool.Close())
	require.Zero(t, disk.OpenFiles())
}

func TestLastNeverMissesAKeyThatIsBeingCompacted(t *testing.T) {
	l := openIndexed(t, log.Options{FS: vfs.NewMem(), Compact: true, SyncRecords: log.SyncNever})
	putKeys(t, l, "k", 1, 10)
	var stop atomic.Bool
	var reading sync.WaitGroup
	defer reading.Wait()
	defer stop.Store(true)
	reading.Go(func() {
		for seen := int64(0); !stop.Load(); {
			rec, err := l.Last([]byte("k3"))
			if !assert.NoError(t, err) || !assert.GreaterOrEqual(t, rec.Offset, seen) {
				return
			}
			seen = rec.Offset
		}
	})
	for range 60 {
		putKeys(t, l, "k", 2, 10)
		require.NoError(t, l.Clean(t.Context()))
	}
}

func TestSearchesGoOnThroughTruncationsAndClosing(t *testing.T) {
	l := openIndexed(t, log.Options{FS: vfs.NewMem(), SegmentBytes: 20_000, SyncRecords: log.SyncNever})
	putKeys(t, l, "k", 3, 100)
	search := func() error {
		rec, err := l.Last([]byte("k7"))
		if err == nil && rec.Offset%100 != 7 {
			return fmt.Errorf("the last record is said to be at %d", rec.Offset)
		} else if err != nil {
			return err
		}
		recs, err := drain(l.ByKey([]byte("k7")))
		for i := 1; i < len(recs); i++ {
			assert.Equal(t, recs[i-1].Offset+100, recs[i].Offset)
		}
		if errors.Is(err, log.ErrTruncated) || errors.Is(err, log.ErrOutOfRange) {
			return nil
		}
		return err
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	defer l.Close()
	for range 2 {
		reading.Go(func() {
			var err error
			for err == nil {
				err = search()
			}
			assert.ErrorIs(t, err, log.ErrClosed)
		})
	}
	for range 20 {
		putKeys(t, l, "k", 7, 100)
		require.NoError(t, l.TruncateEnd(l.EndOffset()-350))
		require.NoError(t, l.DeleteBefore(l.StartOffset()+200))
	}
}
