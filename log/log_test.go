package log_test

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"math"
	"sync"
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

func TestRecordsComeBackAsTheyWentInEveryCodec(t *testing.T) {
	for codec := record.None; codec <= record.Zstd; codec++ {
		t.Run(codec.String(), func(t *testing.T) {
			dir := t.TempDir()
			want := []log.Record{
				{Offset: 0, Time: epoch, Key: []byte("k"), Value: bytes.Repeat([]byte("v"), 1<<20), Headers: []log.Header{{Key: "h", Value: []byte("1")}, {Key: "h"}}},
				{Offset: 1, Time: epoch.Add(-time.Hour), Key: []byte{}, Value: []byte{}},
				{Offset: 2, Time: epoch},
			}
			l := open(t, dir, log.Options{Codec: codec})
			_, err := l.Append(want...)
			require.NoError(t, err)
			require.Equal(t, codec != record.None, l.Size() < 1<<19)
			require.NoError(t, l.Close())
			require.Equal(t, want, readAll(t, open(t, dir, log.Options{})))
		})
	}
}

func TestAppendKeepsNoneOfTheCallersMemoryAndReadersOwnTheirs(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), SegmentBytes: 4000})
	value := make([]byte, 1000)
	for i := range 600 {
		value[0] = byte(i)
		recs := []log.Record{{Value: value}}
		_, err := l.Append(recs...)
		require.NoError(t, err)
		require.Zero(t, recs[0].Time)
	}
	recs := readAll(t, l)
	require.NoError(t, l.Close())
	for i, rec := range recs {
		require.Equal(t, byte(i), rec.Value[0])
		require.WithinDuration(t, time.Now(), rec.Time, time.Hour)
	}
}

func TestAnOffsetOutsideTheLogNamesBothBounds(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	fill(t, l, 10)
	require.NoError(t, l.DeleteBefore(3))
	for _, offset := range []int64{-1, 2, 11, math.MaxInt64} {
		_, readErr := collect(l, offset)
		_, _, regionErr := l.Read(offset, 20, 100, true)
		for _, err := range []error{readErr, regionErr, l.TruncateEnd(offset)} {
			var outside *log.RangeError
			require.ErrorAs(t, err, &outside)
			require.ErrorIs(t, err, log.ErrOutOfRange)
			require.Equal(t, log.RangeError{Offset: offset, Start: 3, End: 10}, *outside)
		}
	}
	require.ErrorIs(t, l.DeleteBefore(11), log.ErrOutOfRange)
	require.NoError(t, l.DeleteBefore(1))
	requireFilled(t, l, 3, 10)
}

func TestBadOptionsAreNamedAndCreateNothing(t *testing.T) {
	for name, opts := range map[string]log.Options{
		"SegmentBytes": {SegmentBytes: 1 << 31}, "SyncRecords": {SyncRecords: -1}, "RetentionAge": {RetentionAge: -1},
		"MinDirtyRatio": {MinDirtyRatio: math.NaN()}, "Codec": {Codec: 9},
	} {
		disk := vfs.NewMem()
		opts.FS = disk
		_, err := log.Open(dir, opts)
		require.ErrorContains(t, err, name)
		require.Zero(t, disk.Calls())
	}
}

func TestAClosedLogRefusesEverything(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	fill(t, l, 3)
	require.NoError(t, l.Close())
	require.NoError(t, l.Close())
	_, appendErr := l.Append(log.Record{})
	_, leaderErr := l.AppendAsLeader(batchOf(t, nil, 1), 0)
	_, readErr := collect(l, 0)
	_, _, findErr := l.FindTime(epoch)
	for i, err := range []error{
		appendErr, leaderErr, readErr, findErr, l.AppendAsFollower(placed(t, 3, 0, 1)),
		l.Sync(), l.Roll(), l.TruncateEnd(1), l.DeleteBefore(1), l.Reset(0), l.Clean(t.Context()),
	} {
		require.ErrorIs(t, err, log.ErrClosed, i)
	}
}

// gatedDisk holds back the syncs of segments until the gate gives way.
func gatedDisk() (disk *vfs.Mem, gate chan struct{}, syncs *atomic.Int64) {
	gate, syncs = make(chan struct{}), new(atomic.Int64)
	return vfs.NewMem().Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpSync && c.Name == segmentFile(0, ".log") {
			syncs.Add(1)
			<-gate
		}
		return nil
	}), gate, syncs
}

func TestAppendsThatWaitTogetherShareASyncAndBlockNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, gate, syncs := gatedDisk()
		l := open(t, dir, log.Options{FS: disk})
		var appending sync.WaitGroup
		var returned atomic.Int64
		for range 64 {
			appending.Go(func() {
				_, err := l.Append(log.Record{})
				assert.NoError(t, err)
				returned.Add(1)
			})
			synctest.Wait()
		}
		require.Zero(t, returned.Load())
		require.Zero(t, l.SyncedOffset())
		require.Zero(t, l.SafeOffset())
		region, _, err := l.Read(0, 1, 1<<20, true)
		require.NoError(t, err, "a follower reads ahead of the sync")
		require.Positive(t, region.Len())
		region.Close()

		close(gate)
		appending.Wait()
		require.EqualValues(t, 2, syncs.Load())
		require.EqualValues(t, 64, l.SyncedOffset())
	})
}

func TestReadersSeeARecordOnlyOnceItIsSafe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, gate, _ := gatedDisk()
		l := open(t, dir, log.Options{FS: disk})
		_, err := l.AppendAsLeader(batchOf(t, nil, 2), 0)
		require.NoError(t, err)
		read := make(chan int, 1)
		go func() {
			recs, _ := collect(l, 0)
			read <- len(recs)
		}()
		synctest.Wait()
		require.Empty(t, read)
		close(gate)
		require.Equal(t, 2, <-read)
	})
}

func TestLazyPolicies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		byCount := open(t, dir, log.Options{FS: vfs.NewMem(), SyncRecords: 5})
		fill(t, byCount, 12)
		require.EqualValues(t, 10, byCount.SyncedOffset())
		require.EqualValues(t, 12, byCount.SafeOffset())

		byTime := open(t, dir, log.Options{FS: vfs.NewMem(), SyncInterval: time.Second})
		for round := range int64(2) {
			fill(t, byTime, 3)
			time.Sleep(time.Second - 1)
			require.Equal(t, 3*round, byTime.SyncedOffset())
			time.Sleep(2 * time.Nanosecond)
			require.Equal(t, 3*round+3, byTime.SyncedOffset())
		}

		disk := vfs.NewMem()
		byHand := open(t, dir, log.Options{FS: disk, SyncRecords: log.SyncNever})
		fill(t, byHand, 3)
		require.NoError(t, byHand.Sync())
		fill(t, byHand, 3)
		time.Sleep(time.Hour)
		require.EqualValues(t, 3, byHand.SyncedOffset())
		requireFilled(t, byHand, 0, 6)
		requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}), 0, 3)
	})
}

func TestAFullDiskRefusesAppendsUntilThereIsRoom(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk, SegmentBytes: 10 * filledBatch}
	l := open(t, dir, opts)
	fill(t, l, 15)
	l = reopen(t, l, opts)
	disk.SetCapacity(disk.Used() + filledBatch/2)
	for range 3 {
		_, err := l.Append(log.Record{Value: make([]byte, 100)})
		require.ErrorIs(t, err, syscall.ENOSPC)
		require.NoError(t, l.Err())
	}
	requireFilled(t, l, 0, 15)
	require.NoError(t, l.DeleteBefore(12), "deleting needs no room")
	fill(t, l, 2)
	requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}), 12, 17)
}

func TestAFailedSyncIsFinalAndReopeningDiscardsWhatItCovered(t *testing.T) {
	disk := vfs.NewMem()
	told := make(chan struct{}, 10)
	l := open(t, dir, log.Options{FS: disk})
	fill(t, l, 3)
	require.NoError(t, l.SetOptions(log.Options{OnSync: func() { told <- struct{}{} }}))
	var failed atomic.Bool
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpSync && !failed.Swap(true) {
			return syscall.EIO
		}
		return nil
	})
	_, first := l.Append(log.Record{})
	_, second := l.Append(log.Record{})
	<-told
	for _, err := range []error{first, second, l.Sync(), l.Err(), l.TruncateEnd(0)} {
		require.ErrorIs(t, err, log.ErrFailed)
		require.ErrorIs(t, err, syscall.EIO)
	}
	require.EqualValues(t, 3, l.SyncedOffset())

	next := disk.Crash()
	l = open(t, dir, log.Options{FS: next})
	fill(t, l, 2)
	requireFilled(t, open(t, dir, log.Options{FS: next.PowerLoss(nil)}), 0, 5)
}

func TestSegmentsRollByRecordTimeNotByTheClock(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk, SegmentAge: 9 * time.Second})
	fill(t, l, 25)
	require.Equal(t, []string{segmentFile(0, ".log"), segmentFile(10, ".log"), segmentFile(20, ".log")}, filesWith(t, disk, ".log"))
}

// follow pulls from Follow, and gives each record's offset or the error.
func follow(ctx context.Context, t *testing.T, l *log.Log, from int64) func() (int64, error) {
	next, stop := iter.Pull2(l.Follow(ctx, from))
	t.Cleanup(stop)
	return func() (int64, error) {
		rec, err, _ := next()
		return rec.Offset, err
	}
}

func TestAReaderNeverSkipsSilently(t *testing.T) {
	for name, c := range map[string]struct {
		upset func(*log.Log, context.CancelFunc) error
		want  error
	}{
		"deleted":   {func(l *log.Log, _ context.CancelFunc) error { return l.DeleteBefore(7) }, log.ErrOutOfRange},
		"truncated": {func(l *log.Log, _ context.CancelFunc) error { return l.TruncateEnd(4) }, log.ErrTruncated},
		"refilled": {func(l *log.Log, _ context.CancelFunc) error {
			defer fill(t, l, 20)
			return l.TruncateEnd(4)
		}, log.ErrTruncated},
		"reset":     {func(l *log.Log, _ context.CancelFunc) error { return l.Reset(100) }, log.ErrOutOfRange},
		"closed":    {func(l *log.Log, _ context.CancelFunc) error { return l.Close() }, log.ErrClosed},
		"cancelled": {func(_ *log.Log, cancel context.CancelFunc) error { cancel(); return nil }, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			l := open(t, dir, log.Options{FS: vfs.NewMem()})
			fill(t, l, 10)
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			next := follow(ctx, t, l, 0)
			for want := range int64(5) {
				offset, err := next()
				require.NoError(t, err)
				require.Equal(t, want, offset)
			}
			require.NoError(t, c.upset(l, cancel))
			_, err := next()
			require.ErrorIs(t, err, c.want)
		})
	}
}

func TestAWaitingFollowerWakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, dir, log.Options{FS: vfs.NewMem()})
		results := make(chan error)
		go func() {
			for _, err := range l.Follow(t.Context(), 0) {
				results <- err
			}
		}()
		synctest.Wait()
		fill(t, l, 1)
		require.NoError(t, <-results)
		synctest.Wait()
		require.NoError(t, l.Close())
		require.ErrorIs(t, <-results, log.ErrClosed)
	})
}

func TestAReaderAheadOfWhichTheLogIsCutSeesTheNewRecords(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	_, err := l.Append(log.Record{Value: []byte("a")}, log.Record{Value: []byte("b")}, log.Record{Value: []byte("old")})
	require.NoError(t, err)
	var seen []string
	for rec, err := range l.Follow(t.Context(), 0) {
		require.NoError(t, err)
		if seen = append(seen, string(rec.Value)); len(seen) == 1 {
			require.NoError(t, l.TruncateEnd(2))
			put(t, l, "k=new")
		} else if len(seen) == 3 {
			break
		}
	}
	require.Equal(t, []string{"a", "b", "new"}, seen)
}

func TestEverythingAtOnce(t *testing.T) {
	t.Parallel()
	const writers, each = 8, 150
	pool, err := log.OpenPool(t.TempDir(), log.PoolOptions{MaxOpenFiles: 3, RetentionInterval: time.Millisecond, CompactionInterval: time.Millisecond})
	require.NoError(t, err)
	defer pool.Close()
	l, err := pool.Open("l", log.Options{SegmentBytes: 8000, IndexIntervalBytes: 200, Compact: true, MinDirtyRatio: 0.01, SyncRecords: 20})
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	var writing, reading sync.WaitGroup
	for w := range writers {
		writing.Go(func() {
			for i := range each {
				_, err := l.Append(log.Record{Key: fmt.Append(nil, w, i%20), Value: fmt.Append(nil, i)})
				assert.NoError(t, err)
			}
		})
	}
	for range 2 {
		reading.Go(func() {
			for last := int64(-1); ctx.Err() == nil; last = -1 {
				for rec, err := range l.Records(0) {
					assert.NoError(t, err)
					assert.Greater(t, rec.Offset, last)
					last = rec.Offset
				}
				_, _, err := l.FindTime(time.Now())
				assert.NoError(t, err)
				region, _, err := l.Read(max(last/2, 0), last, 3000, true)
				assert.NoError(t, err)
				_, err = region.AppendTo(nil)
				assert.NoError(t, err)
				region.Close()
			}
		})
	}
	writing.Wait()
	require.NoError(t, l.Roll())
	require.NoError(t, l.Clean(ctx))
	stop()
	reading.Wait()
	recs := readAll(t, l)
	require.Len(t, recs, writers*20)
	for _, rec := range recs {
		require.GreaterOrEqual(t, string(rec.Value), fmt.Sprint(each-20))
	}
}
