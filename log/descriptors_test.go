package log_test

import (
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func needsDescriptor(c vfs.Call) bool {
	return c.Op == vfs.OpOpen || c.Op == vfs.OpList || c.Op == vfs.OpSyncDir
}

func TestAShortageOfDescriptorsThatPassesFailsNothing(t *testing.T) {
	var mu sync.Mutex
	refused := map[vfs.Call]bool{}
	disk := vfs.NewMem().Intercept(func(c vfs.Call) error {
		mu.Lock()
		defer mu.Unlock()
		if refused[c] = needsDescriptor(c) && !refused[c]; refused[c] {
			return syscall.EMFILE
		}
		return nil
	})
	l := open(t, dir, log.Options{FS: disk, Compact: true})
	put(t, l, "a=1", "a=2", "b=1")
	clean(t, l)
	put(t, l, "c=1", "d=1")
	require.NoError(t, l.TruncateEnd(4))
	require.Equal(t, "a=2 b=1 c=1", pairs(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)})))
}

func TestIdleFilesAreClosedWhenDescriptorsRunOut(t *testing.T) {
	opts := threeSegments(t)
	l, disk := open(t, dir, opts), opts.FS.(*vfs.Mem)
	readAll(t, l)
	limit := disk.OpenFiles()
	var refusals atomic.Int32
	disk.Intercept(func(c vfs.Call) error {
		if needsDescriptor(c) && disk.OpenFiles() >= limit {
			refusals.Add(1)
			return syscall.EMFILE
		}
		return nil
	})
	fill(t, l, 10)
	requireFilled(t, l, 0, 35)
	require.Positive(t, refusals.Load(), "descriptors never ran out")
}

func TestAShortageOfDescriptorsThatLastsIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		fill(t, l, 2)
		compactionPass(time.Minute)
		disk.Intercept(func(c vfs.Call) error {
			if needsDescriptor(c) {
				return syscall.ENFILE
			}
			return nil
		})
		began := time.Now()
		require.ErrorIs(t, l.Roll(), syscall.ENFILE)
		require.NoError(t, l.Close())
		require.InDelta(t, 10, time.Since(began).Seconds(), 0.2)
		requireFilled(t, open(t, dir, log.Options{FS: disk.Intercept(nil)}), 0, 2)
	})
}

func TestALaterShortageOfDescriptorsIsWaitedForAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		fill(t, l, 2)
		compactionPass(time.Minute)
		lackFor := func(d time.Duration) {
			until := time.Now().Add(d)
			disk.Intercept(func(c vfs.Call) error {
				if needsDescriptor(c) && time.Now().Before(until) {
					return syscall.EMFILE
				}
				return nil
			})
		}
		lackFor(time.Minute)
		require.ErrorIs(t, l.Roll(), syscall.EMFILE)
		compactionPass(time.Hour)
		lackFor(time.Second)
		require.NoError(t, l.Roll())
	})
}
