package log_test

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// appendTogether queues an append of each value, in order, behind one whose sync is held
// back. It calls before just ahead of their write, and returns the result of each.
func appendTogether(disk *vfs.Mem, l *log.Log, before func(), values ...string) (offsets []int64, errs []error) {
	gate := make(chan struct{})
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpSync {
			<-gate
		}
		return nil
	})
	offsets, errs = make([]int64, 1+len(values)), make([]error, 1+len(values))
	var appending sync.WaitGroup
	for i, value := range append([]string{valueAt(0)}, values...) {
		appending.Go(func() { offsets[i], errs[i] = l.Append(log.Record{Value: []byte(value)}) })
		synctest.Wait()
	}
	disk.Intercept(nil)
	before()
	close(gate)
	appending.Wait()
	return offsets[1:], errs[1:]
}

func valuesFrom(from, to int64) (values []string) {
	for offset := from; offset < to; offset++ {
		values = append(values, valueAt(offset))
	}
	return values
}

func TestAppendsThatWaitTogetherShareAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, writes := vfs.NewMem(), 0
		l := open(t, dir, log.Options{FS: disk})
		offsets, errs := appendTogether(disk, l, func() {
			disk.Intercept(func(c vfs.Call) error {
				if c.Op == vfs.OpWrite && c.Name == segmentFile(0, ".log") {
					writes++
				}
				return nil
			})
		}, valuesFrom(1, 5)...)
		require.Equal(t, make([]error, 4), errs)
		require.Equal(t, []int64{1, 2, 3, 4}, offsets)
		require.Equal(t, 1, writes)
		requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}), 0, 5)
	})
}

func TestAnAppendThatDoesNotFitFailsAloneInItsGroup(t *testing.T) {
	for want, opts := range map[error]log.Options{syscall.ENOSPC: {}, log.ErrFull: {MaxBytes: 40 * filledBatch}} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			opts.FS = disk
			l := open(t, dir, opts)
			offsets, errs := appendTogether(disk, l, func() {
				if opts.MaxBytes == 0 {
					disk.SetCapacity(disk.Used() + 10*filledBatch)
				}
			}, valueAt(1), valueAt(2), strings.Repeat("x", 38*filledBatch), valueAt(3), valueAt(4))
			require.ErrorIs(t, errs[2], want)
			require.Equal(t, []int64{1, 2, -1, 3, 4}, offsets)
			requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil).SetCapacity(-1)}), 0, 5)
		})
	}
}

func TestAFaultAtEachCallOfAGroupThatRollsLosesNothingAcknowledged(t *testing.T) {
	for _, crash := range []bool{false, true} {
		for n, reached := int64(1), true; reached; n++ {
			synctest.Test(t, func(t *testing.T) {
				var calls atomic.Int64
				disk, values := vfs.NewMem(), valuesFrom(1, 20)
				l := open(t, dir, log.Options{FS: disk, SegmentBytes: 8 * filledBatch})
				offsets, errs := appendTogether(disk, l, func() {
					disk.Intercept(func(vfs.Call) error {
						if calls.Add(1) != n {
							return nil
						} else if crash {
							disk.Crash()
						}
						return vfs.ErrInjected
					})
				}, values...)
				synctest.Wait()
				reached = calls.Load() >= n
				usable := !crash && l.Err() == nil
				for draw := range uint64(4) {
					recs := readAll(t, open(t, dir, log.Options{FS: disk.PowerLoss(rand.New(rand.NewPCG(draw, uint64(n))))}))
					acknowledged := 0
					for i, offset := range offsets {
						if errs[i] == nil {
							require.Greater(t, int64(len(recs)), offset, "call %d", n)
							require.Equal(t, values[i], string(recs[offset].Value), "call %d", n)
							acknowledged++
						}
					}
					if usable {
						require.Len(t, recs, 1+acknowledged, "a refused append was stored, at call %d", n)
					}
				}
			})
		}
	}
}

func TestAGroupWhoseFailedWriteCannotBeUndoneFailsTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		_, errs := appendTogether(disk, l, func() {
			disk.Intercept(func(c vfs.Call) error {
				if c.Op == vfs.OpWrite || c.Op == vfs.OpTruncate {
					return syscall.EIO
				}
				return nil
			})
		}, valuesFrom(1, 5)...)
		for _, err := range errs {
			require.ErrorIs(t, err, log.ErrFailed, "half of them are in the file")
		}
	})
}
