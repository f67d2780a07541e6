package log_test

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// busy is how many appends of [fill] in a row make a log pad its segment.
const busy = 60

// padding returns how much longer a log's files are than its batches.
func padding(t *testing.T, disk vfs.FS, l *log.Log) (n int64) {
	t.Helper()
	for _, name := range filesWith(t, disk, ".log") {
		n += int64(len(readFile(t, disk, name)))
	}
	return n - l.Size()
}

func openPadded(t *testing.T, opts log.Options) *log.Log {
	t.Helper()
	l := open(t, dir, opts)
	fill(t, l, busy)
	require.Positive(t, padding(t, opts.FS, l))
	require.LessOrEqual(t, padding(t, opts.FS, l), l.Size())
	return l
}

func TestPaddingIsRemovedForGood(t *testing.T) {
	for name, end := range map[string]func(*log.Log) error{
		"by a pause":      func(*log.Log) error { time.Sleep(2 * time.Second); return nil },
		"by a roll":       (*log.Log).Roll,
		"by closing":      (*log.Log).Close,
		"by a truncation": func(l *log.Log) error { return l.TruncateEnd(busy - 1) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				l := openPadded(t, log.Options{FS: disk})
				require.NoError(t, end(l))
				synctest.Wait()
				require.Zero(t, padding(t, disk.PowerLoss(nil), l))
			})
		})
	}
}

func TestOnlySmallAndFrequentSyncsEarnPadding(t *testing.T) {
	for name, c := range map[string]struct {
		opts  log.Options
		size  int
		pause time.Duration
	}{
		"seldom":           {size: 1000, pause: time.Second / 2},
		"large":            {size: 130 << 10},
		"never":            {size: 1000, opts: log.Options{SyncRecords: log.SyncNever}},
		"in tiny segments": {size: 1000, opts: log.Options{SegmentBytes: 4 << 10}},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.opts.FS = vfs.NewMem()
			l := open(t, dir, c.opts)
			for range 24 {
				_, err := l.Append(log.Record{Value: make([]byte, c.size)})
				require.NoError(t, err)
				time.Sleep(c.pause)
			}
			synctest.Wait()
			require.Zero(t, padding(t, c.opts.FS, l), name)
		})
	}
}

func TestNoReaderTakesPaddingForRecordsOrDamage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := openPadded(t, log.Options{FS: disk})
		other := open(t, dir, log.Options{FS: disk, ReadOnly: true})
		fill(t, l, 2)
		require.Len(t, readAll(t, other), busy+2)
		requireFilled(t, l, 0, busy+2)
		require.Len(t, readRegions(t, l, 0, busy+2, 1<<20), busy+2)
		_, err := l.Backup(t.Context(), backupDir)
		require.NoError(t, err)
		requireFilled(t, open(t, backupDir, log.Options{FS: disk}), 0, busy+2)

		recovered := open(t, dir, log.Options{FS: disk.Crash()})
		require.Zero(t, recovered.Recovery())
		requireFilled(t, recovered, 0, busy+2)
		opts := log.Options{FS: disk.Crash()}
		repaired, err := log.Repair(dir, opts)
		require.NoError(t, err)
		require.Zero(t, repaired)
		requireFilled(t, open(t, dir, opts), 0, busy+2)
	})
}

func TestPaddingCostsAFullDiskNoAppend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const fit = 150
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		fill(t, l, 1)
		disk.SetCapacity(disk.Used() + (fit-1)*filledBatch)
		fill(t, l, fit-1)
		_, err := l.Append(log.Record{})
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.NoError(t, l.Err())
		requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}), 0, fit)
	})
}

// outlivePadding has a log pad, roll, pad again, go quiet, pad and close. It goes on
// after an error, and returns the offsets of the appends that succeeded.
func outlivePadding(opts log.Options) (acknowledged []int64) {
	l, err := log.Open(dir, opts)
	if err != nil {
		return nil
	}
	defer l.Close()
	for i := range 56 {
		switch i {
		case 22:
			_ = l.Roll()
		case 28:
			time.Sleep(2 * time.Second)
		}
		if offset, err := l.Append(log.Record{Value: longValueAt(l.EndOffset())}); err == nil {
			acknowledged = append(acknowledged, offset)
		}
		synctest.Wait()
	}
	return acknowledged
}

// longValueAt crosses a sector, so that its write can be torn.
func longValueAt(offset int64) []byte {
	return bytes.Repeat([]byte(valueAt(offset)), 60)
}

func TestAFaultAtEachCallOfAPaddedLogLosesNothingAcknowledged(t *testing.T) {
	for name, fault := range map[string]func(*vfs.Mem) error{
		"crash":   func(disk *vfs.Mem) error { disk.Crash(); return nil },
		"failure": func(*vfs.Mem) error { return errors.New("the disk refuses") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for n, reached := int64(1), true; reached; n++ {
				synctest.Test(t, func(t *testing.T) {
					var calls atomic.Int64
					disk := vfs.NewMem()
					disk.Intercept(func(vfs.Call) error {
						if calls.Add(1) == n {
							return fault(disk)
						}
						return nil
					})
					acknowledged := outlivePadding(log.Options{FS: disk})
					reached = calls.Load() >= n
					requireLongValues(t, disk.Crash(), acknowledged)
					for draw := range uint64(4) {
						requireLongValues(t, disk.PowerLoss(rand.New(rand.NewPCG(draw, uint64(n)))), acknowledged)
					}
				})
			}
		})
	}
}

// requireLongValues recovers a disk, which may hold one append more than was acknowledged.
func requireLongValues(t *testing.T, disk *vfs.Mem, acknowledged []int64) {
	t.Helper()
	l := open(t, dir, log.Options{FS: disk})
	recs := readAll(t, l)
	require.Contains(t, []int{0, 1}, len(recs)-len(acknowledged))
	require.True(t, slices.Equal(acknowledged, offsetsOf(recs[:len(acknowledged)])))
	for _, rec := range recs {
		require.True(t, bytes.Equal(longValueAt(rec.Offset), rec.Value), "offset %d", rec.Offset)
	}
	require.Zero(t, padding(t, disk, l))
	require.NoError(t, l.Close())
}

func TestZerosCompleteNoAppendThatWasRefused(t *testing.T) {
	for _, stuck := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			l := openPadded(t, log.Options{FS: disk})
			value := make([]byte, 200) // so the half of the batch that is not written is zeros
			require.Greater(t, padding(t, disk, l), int64(filledBatch+len(value)))
			disk.Intercept(func(c vfs.Call) error {
				if c.Op == vfs.OpWrite || stuck && c.Op == vfs.OpTruncate {
					return syscall.EIO
				}
				return nil
			})
			_, err := l.Append(log.Record{Value: value})
			disk.Intercept(nil)
			require.ErrorIs(t, err, syscall.EIO)
			if stuck {
				require.ErrorIs(t, err, log.ErrFailed, "the batch is whole in the file")
				return
			}
			require.NoError(t, l.Err())
			for draw := range uint64(32) {
				requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(rand.New(rand.NewPCG(draw, 0)))}), 0, busy)
			}
		})
	}
}
