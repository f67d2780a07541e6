package log_test

import (
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// duringBackup runs meddle once, as a backup is about to write its first segment.
func duringBackup(disk *vfs.Mem, meddle func()) {
	var done atomic.Bool
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpOpen && strings.Contains(c.Name, ".partial") && !done.Swap(true) {
			meddle()
		}
		return nil
	})
}

func requireNoBackup(t *testing.T, disk vfs.FS) {
	t.Helper()
	names, _ := disk.List(filepath.Dir(backupDir)) // which may itself be missing
	require.Empty(t, names)
}

func TestABackupIsOfOneMomentWhateverFollows(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		disk := vfs.NewMem()
		opts := log.Options{FS: disk, Compact: true, SegmentBytes: 200}
		l := open(t, dir, opts)
		sent := batchOf(t, &record.Producer{ID: 7}, 1)
		_, err := l.AppendAsLeader(sent, 3)
		require.NoError(t, err)
		put(t, l, "a=1", "b=1", "a=2", "b=2", "c=1")
		require.NoError(t, l.DeleteBefore(1))
		b, source := bookmarkAt(t, l, "first", 2), l
		if readOnly {
			source = open(t, dir, log.Options{FS: disk, ReadOnly: true})
		}
		duringBackup(disk, func() {
			put(t, l, "a=3", "b=3", "c=2", "d=1")
			require.NoError(t, l.TruncateEnd(9))
			b.Offset()
			require.NoError(t, b.Move(9))
			require.NoError(t, l.Clean(t.Context()))
			require.Equal(t, "a=3 b=3 c=2", pairs(t, l))
			require.NoError(t, l.DeleteBefore(8))
		})
		span, err := source.Backup(t.Context(), backupDir)
		require.NoError(t, err)
		require.Equal(t, log.Span{From: 1, To: 6}, span)

		opts.FS = disk.PowerLoss(nil)
		copied := open(t, backupDir, opts)
		require.Equal(t, "a=1 b=1 a=2 b=2 c=1", pairs(t, copied))
		require.Equal(t, offsets{"first": 2}, bookmarksOf(t, copied))
		require.EqualValues(t, 3, copied.LastEpoch())
		again, err := copied.AppendAsLeader(sent, 3)
		require.NoError(t, err)
		require.True(t, again.Duplicate)
	}
}

func TestABackupThatCannotBeWholeLeavesNothing(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk, SegmentBytes: 4 * filledBatch})
	fill(t, l, 10)
	requireRefusal := func(ctx context.Context, source *log.Log, to string, want error) {
		t.Helper()
		_, err := source.Backup(ctx, to)
		require.ErrorIs(t, err, want)
		requireNoBackup(t, disk)
	}
	requireRefusal(t.Context(), l, dir, fs.ErrExist)
	requireRefusal(t.Context(), l, "", fs.ErrInvalid)
	ctx, cancel := context.WithCancel(t.Context())
	duringBackup(disk, cancel)
	requireRefusal(ctx, l, backupDir, context.Canceled)
	for _, source := range []*log.Log{l, open(t, dir, log.Options{FS: disk, ReadOnly: true})} {
		duringBackup(disk, func() {
			require.NoError(t, l.TruncateEnd(6))
			fill(t, l, 4)
		})
		requireRefusal(t.Context(), source, backupDir, log.ErrTruncated)
	}

	require.NoError(t, l.Close())
	requireRefusal(t.Context(), l, backupDir, log.ErrClosed)
	editFile(t, disk, segmentFile(0, ".log"), flipBit(filledBatch-1))
	requireRefusal(t.Context(), open(t, dir, log.Options{FS: disk}), backupDir, log.ErrCorrupt)
}

func TestAFaultAtEachCallOfABackupLeavesAllOfItOrNone(t *testing.T) {
	for n, reached := 0, true; reached; n++ {
		for _, powerFails := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				l := open(t, dir, log.Options{FS: disk, SegmentBytes: 4 * filledBatch})
				fill(t, l, 6)
				bookmarkAt(t, l, "first", 5)
				synctest.Wait()
				before := disk.Calls()
				if powerFails {
					interrupt(disk, n, func() { disk.PowerLoss(nil) })
				} else {
					disk.FailAt(n)
				}
				_, err := l.Backup(t.Context(), backupDir)
				reached = err != nil || disk.Calls()-before > n
				after := disk.PowerLoss(rand.New(rand.NewPCG(7, uint64(n))))
				if _, missing := after.Stat(backupDir); missing == nil || err == nil {
					copied := open(t, backupDir, log.Options{FS: after})
					requireFilled(t, copied, 0, 6)
					require.Equal(t, offsets{"first": 5}, bookmarksOf(t, copied))
				}
				requireFilled(t, open(t, dir, log.Options{FS: after}), 0, 6)
			})
		}
	}
}

// Each value is its record's offset, and its key is that modulo keys.
func TestBackupsTakenDuringAppendsCompactionAndRetentionOpenAsLogs(t *testing.T) {
	t.Parallel()
	const keys = 7
	root := t.TempDir()
	opts := log.Options{SegmentBytes: 600, RetentionBytes: 3000, Compact: true, SyncRecords: log.SyncNever}
	l := open(t, filepath.Join(root, "log"), opts)
	b := bookmarkAt(t, l, "first", 0)
	ctx, stop := context.WithCancel(t.Context())
	var busy sync.WaitGroup
	defer busy.Wait()
	defer stop()
	progress := make(chan struct{})
	busy.Go(func() {
		defer close(progress)
		for n := int64(0); ctx.Err() == nil; n++ {
			_, err := l.Append(log.Record{Key: []byte{byte(n % keys)}, Value: fmt.Append(nil, n)})
			if !assert.NoError(t, err) || n%10 != 9 {
				continue
			}
			assert.NoError(t, b.Move(max(n-15, 0)))
			assert.NoError(t, l.Clean(context.Background()))
			select {
			case progress <- struct{}{}:
			default:
			}
		}
	})
	for i := range 15 {
		<-progress
		to := filepath.Join(root, fmt.Sprint("backup-", i))
		before := l.EndOffset()
		span, err := l.Backup(t.Context(), to)
		require.NoError(t, err)
		require.GreaterOrEqual(t, span.To, before)

		copied := open(t, to, log.Options{})
		require.Zero(t, copied.Recovery())
		require.Equal(t, span, log.Span{From: copied.StartOffset(), To: copied.EndOffset()})
		for _, rec := range readAll(t, copied) {
			require.Equal(t, strconv.FormatInt(rec.Offset, 10), string(rec.Value))
		}
		next := bookmarksOf(t, copied)["first"]
		unsent, err := collect(copied, next)
		require.NoError(t, err)
		require.Len(t, unsent, int(span.To-next))
		require.NoError(t, copied.Close())
	}
}
