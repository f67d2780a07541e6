package log_test

import (
	"math"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// beginTruncating returns once a truncation is recorded and has yet to change any
// segment. The result lets it finish.
func beginTruncating(t *testing.T, l *log.Log, disk *vfs.Mem, offset int64) (finish func()) {
	t.Helper()
	synctest.Wait()
	gate, done := make(chan struct{}), make(chan error)
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpRemove {
			<-gate
		}
		return nil
	})
	go func() { done <- l.TruncateEnd(offset) }()
	synctest.Wait()
	return func() {
		close(gate)
		require.NoError(t, <-done)
		synctest.Wait()
	}
}

func TestRecordsBegunDuringATruncationStopAtTheNewEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		fill(t, l, 10)
		finish := beginTruncating(t, l, disk, 4)
		read := make(chan int, 1)
		go func() {
			recs, _ := collect(l, 0)
			read <- len(recs)
		}()
		synctest.Wait()
		finish()
		require.Len(t, read, 1, "the reader waits for records that were cut")
		require.Equal(t, 4, <-read)
	})
}

func TestCompactionBegunDuringATruncationTrustsNoUnsyncedRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, gate := vfs.NewMem(), make(chan struct{})
		l := open(t, dir, log.Options{FS: disk, Compact: true, SyncRecords: log.SyncNever})
		put(t, l, "a=synced", "b=1", "c=1")
		require.NoError(t, l.Roll())
		finish := beginTruncating(t, l, disk, 2)
		time.Sleep(16 * time.Second) // for compaction's turn
		var cut atomic.Bool
		disk.Intercept(func(c vfs.Call) error {
			// The truncation ends with a snapshot, and compaction begins with a checkpoint.
			if c.Op == vfs.OpWrite && strings.HasSuffix(c.Name, ".snapshot") {
				cut.Store(true)
			} else if c.Op == vfs.OpSync && cut.Load() {
				<-gate
			}
			return nil
		})
		finish()
		put(t, l, "a=unsynced")
		close(gate)
		synctest.Wait()
		require.Equal(t, "a=synced b=1", pairs(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)})))
	})
}

func TestATruncationLowersTheCleanupLimit(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), Compact: true, HoldCleanup: true})
	put(t, l, "a=committed", "b=1")
	l.SetCleanupLimit(2)
	require.NoError(t, l.TruncateEnd(1))
	put(t, l, "a=uncommitted")
	clean(t, l)
	require.Equal(t, "a=committed a=uncommitted", pairs(t, l))
}

func TestABatchThatCannotBeDividedLeavesTheLogAsItWas(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk, Codec: record.Gzip}
	l := open(t, dir, opts)
	_, err := l.Append(make([]log.Record, 5)...)
	require.NoError(t, err)
	opts.MaxDecompressedBytes = 1
	l = reopen(t, l, opts)
	require.ErrorIs(t, l.TruncateEnd(3), record.ErrTooLarge)
	require.NoError(t, l.SetOptions(log.Options{}))

	disk.SetCapacity(disk.Used())
	require.ErrorIs(t, l.TruncateEnd(3), syscall.ENOSPC)
	require.NoError(t, l.Err())
	l = reopen(t, l, log.Options{FS: disk})
	require.Len(t, readAll(t, l), 5)

	disk.SetCapacity(-1)
	require.NoError(t, l.TruncateEnd(3))
	require.Len(t, readAll(t, l), 3)
}

func TestTheLastOffsetsAreRefusedToLeaderAndFollowerAlike(t *testing.T) {
	const last = math.MaxInt64 - 2
	opts := log.Options{FS: vfs.NewMem()}
	l := open(t, dir, opts)
	require.NoError(t, l.Reset(last))
	require.NoError(t, l.AppendAsFollower(placed(t, last, 0, 1)))
	_, err := l.Append(log.Record{})
	assert.ErrorContains(t, err, "no offsets are left")
	require.ErrorContains(t, l.AppendAsFollower(placed(t, last+1, 0, 1)), "no offsets are left")
	require.Equal(t, []int64{last}, offsetsOf(readAll(t, reopen(t, l, opts))))
}
