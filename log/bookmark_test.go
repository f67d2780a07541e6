package log_test

import (
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

type offsets = map[string]int64

func bookmarkAt(t *testing.T, l *log.Log, name string, offset int64) *log.Bookmark {
	t.Helper()
	b, err := openBookmark(l, name)
	require.NoError(t, err)
	require.NoError(t, b.Move(offset))
	return b
}

func TestABookmarkHoldsRetentionBackUntilItMovesOrLetsGo(t *testing.T) {
	for name, opts := range map[string]log.Options{"size": {RetentionBytes: 1}, "age": {RetentionAge: time.Hour}} {
		t.Run(name, func(t *testing.T) {
			opts.FS, opts.SegmentBytes = vfs.NewMem(), 4*filledBatch
			l := open(t, dir, opts)
			bookmarkAt(t, l, "first", 0)
			loose := bookmarkAt(t, l, "loose", 0)
			fill(t, l, 14)
			bookmarkAt(t, l, "second", 9)
			requireStart := func(want int64) {
				t.Helper()
				require.NoError(t, l.Clean(t.Context()))
				requireFilled(t, l, want, 14)
			}
			l = reopen(t, l, opts)
			requireStart(0)
			first := bookmarkAt(t, l, "first", 7)
			requireStart(4)
			_, err := collect(l, loose.Offset())
			require.ErrorIs(t, err, log.ErrOutOfRange, "a reader that was overtaken must find out")

			require.NoError(t, first.Delete())
			require.ErrorIs(t, first.Move(8), fs.ErrNotExist)
			requireStart(8)
			_, err = l.Bookmark("second", log.BookmarkOptions{Loose: true})
			require.NoError(t, err)
			l = reopen(t, l, opts)
			require.NoError(t, l.Clean(t.Context()))
			require.GreaterOrEqual(t, l.StartOffset(), int64(12))
			require.Equal(t, offsets{"second": 9, "loose": 0}, bookmarksOf(t, l))
		})
	}
}

func TestAReaderCannotMoveItsBookmarkOverRecordsThatReplacedThoseItRead(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	fill(t, l, 10)
	behind, ahead := bookmarkAt(t, l, "first", 2), bookmarkAt(t, l, "second", 9)
	require.NoError(t, l.TruncateEnd(5))
	fill(t, l, 7)
	require.Equal(t, offsets{"first": 2, "second": 5}, bookmarksOf(t, l))
	require.ErrorIs(t, behind.Move(10), log.ErrTruncated)
	require.ErrorIs(t, ahead.Move(10), log.ErrTruncated)
	require.NoError(t, behind.Move(5))
	require.EqualValues(t, 5, ahead.Offset())
	require.NoError(t, ahead.Move(10))
}

// The first process loses records that its bookmark had passed. The second is killed as
// it recovers, and the third appends.
func TestABookmarkThatRecoveryPullsBackStaysBack(t *testing.T) {
	for n, reached := 0, true; reached; n++ {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			l := open(t, dir, log.Options{FS: disk, SyncRecords: log.SyncNever})
			fill(t, l, 3)
			require.NoError(t, l.Sync())
			fill(t, l, 4)
			bookmarkAt(t, l, "first", 6)

			second := disk.PowerLoss(nil)
			interrupted := interrupt(second, n, func() { second.Crash() })
			if l, err := log.Open(dir, log.Options{FS: second}); err == nil {
				require.Equal(t, 1, l.Recovery().PulledBackBookmarks)
				_ = l.Close()
			}
			reached = interrupted()
			third := second.Crash()
			fill(t, open(t, dir, log.Options{FS: third}), 5)
			l = open(t, dir, log.Options{FS: third.PowerLoss(nil)})
			requireFilled(t, l, 0, 8)
			require.Equal(t, offsets{"first": 3}, bookmarksOf(t, l))
		})
	}
}

func TestADamagedBookmarkSkipsNothing(t *testing.T) {
	disk, file := vfs.NewMem(), filepath.Join(dir, "bookmark-first")
	l := open(t, dir, log.Options{FS: disk})
	fill(t, l, 9)
	require.NoError(t, l.DeleteBefore(2))
	bookmarkAt(t, l, "first", 7)
	damage := func(bytes ...int) {
		require.NoError(t, l.Close())
		for _, at := range bytes {
			editFile(t, disk, file, flipBit(at))
		}
		l = open(t, dir, log.Options{FS: disk})
	}
	size := len(readFile(t, disk, file))
	for at := range size {
		damage(at)
		require.Equal(t, offsets{"first": 7}, bookmarksOf(t, l), "byte %d", at)
	}
	damage(5, size-5)
	require.Equal(t, offsets{"first": 2}, bookmarksOf(t, l))
	require.Equal(t, log.Recovery{DamagedBookmarks: 1}, l.Recovery())
	damage()
	require.Zero(t, l.Recovery())
}

func TestBookmarksRefuseWhatMakesNoSense(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk})
	for _, name := range []string{"", "../up", "a/b", "Capital", "a.tmp", "a b", strings.Repeat("x", 101)} {
		_, err := l.Bookmark(name, log.BookmarkOptions{})
		require.ErrorIs(t, err, fs.ErrInvalid, name)
	}
	fill(t, l, 4)
	require.NoError(t, l.DeleteBefore(1))
	b := bookmarkAt(t, l, "first", 2)
	require.ErrorIs(t, b.Move(0), log.ErrOutOfRange)
	require.ErrorIs(t, b.Move(5), log.ErrOutOfRange)

	watcher := open(t, dir, log.Options{FS: disk, ReadOnly: true})
	_, err := watcher.Bookmark("first", log.BookmarkOptions{})
	require.ErrorIs(t, err, log.ErrLocked)
	fill(t, l, 2)
	require.NoError(t, b.Move(6))
	require.Equal(t, offsets{"first": 6}, bookmarksOf(t, watcher))
	require.NoError(t, l.Close())
	require.ErrorIs(t, b.Move(3), log.ErrClosed)
}

// fillUntil appends until it meets an error, and returns the end of the log.
func fillUntil(t *testing.T, l *log.Log, refusal error) int64 {
	t.Helper()
	for range 1000 {
		end := l.EndOffset()
		if _, err := l.Append(log.Record{Value: []byte(valueAt(end))}); err != nil {
			require.ErrorIs(t, err, refusal)
			require.NoError(t, l.Err())
			require.Equal(t, end, l.EndOffset())
			return end
		}
	}
	require.Fail(t, "no append was refused")
	return 0
}

func TestAFullLogRefusesAppendsUntilRecordsAreForwarded(t *testing.T) {
	for _, segmentBytes := range []int64{0, 3 * filledBatch} {
		for _, capacity := range []int64{1, 5, 64} {
			opts := log.Options{FS: vfs.NewMem(), MaxBytes: capacity * filledBatch, SegmentBytes: segmentBytes}
			l, rng := open(t, dir, opts), rand.New(rand.NewPCG(1, uint64(capacity)))
			b := bookmarkAt(t, l, "first", 0)
			bookmarkAt(t, l, "loose", 0)
			require.Equal(t, capacity, fillUntil(t, l, log.ErrFull))
			for range 12 {
				sent := b.Offset() + rng.Int64N(l.EndOffset()-b.Offset()+1)
				require.NoError(t, b.Move(sent))
				end := fillUntil(t, l, log.ErrFull)
				require.LessOrEqual(t, l.Size(), opts.MaxBytes)
				require.LessOrEqual(t, l.StartOffset(), sent)
				require.GreaterOrEqual(t, end-sent, capacity*7/8, "more than a segment is forwarded and not freed")
				requireFilled(t, l, l.StartOffset(), end)
			}
		}
	}
}

func TestACapOnALogThatIsLargerAlreadyDeletesOnlyWhatItIsToldTo(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem()}
	l := open(t, dir, opts)
	fill(t, l, 20)
	opts.MaxBytes = 8 * filledBatch
	l = reopen(t, l, opts)
	_, err := l.Append(log.Record{Value: []byte(valueAt(20))})
	var full *log.FullError
	require.ErrorAs(t, err, &full)
	require.Equal(t, log.FullError{Size: 20 * filledBatch, Needed: filledBatch, MaxBytes: opts.MaxBytes}, *full)
	_, err = l.AppendAsLeader(batchOf(t, nil, 1), 0)
	require.ErrorIs(t, err, log.ErrFull)

	b := bookmarkAt(t, l, "first", 20)
	require.EqualValues(t, 28, fillUntil(t, l, log.ErrFull))
	require.NoError(t, b.Delete())
	require.EqualValues(t, 28, fillUntil(t, l, log.ErrFull), "without a bookmark nothing counts as forwarded")
	require.NoError(t, l.DeleteBefore(23))
	require.EqualValues(t, 31, fillUntil(t, l, log.ErrFull))
	requireFilled(t, l, 23, 31)

	_, err = l.Append(log.Record{Value: make([]byte, opts.MaxBytes)})
	require.ErrorIs(t, err, record.ErrTooLarge)
	require.NotErrorIs(t, err, log.ErrFull, "waiting would not help")
}

func TestCuttingThePowerAtEachCallOfACappedLogLosesNothingUnsent(t *testing.T) {
	t.Parallel()
	for n, reached := 0, true; reached; n++ {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			opts := log.Options{FS: disk, MaxBytes: 3 * filledBatch}
			l := open(t, dir, opts)
			b, sent, end := bookmarkAt(t, l, "first", 0), int64(0), int64(0)
			interrupted := interrupt(disk, n, func() { disk.PowerLoss(nil) })
			for _, forward := range []int64{0, 0, 0, 1, 4, 4, 4} {
				if b.Move(forward) != nil {
					break
				}
				sent = forward
				if _, err := l.Append(log.Record{Value: []byte(valueAt(end))}); err != nil {
					break
				}
				end++
				synctest.Wait()
			}
			reached = interrupted()
			require.True(t, reached || end == 7)
			opts.FS = disk.PowerLoss(rand.New(rand.NewPCG(6, uint64(n))))
			l = open(t, dir, opts)
			require.GreaterOrEqual(t, l.EndOffset(), end)
			require.GreaterOrEqual(t, bookmarksOf(t, l)["first"], sent)
			require.LessOrEqual(t, l.StartOffset(), sent)
			requireFilled(t, l, l.StartOffset(), l.EndOffset())
		})
	}
}

func TestAnOutboxDrainsOnAFullDisk(t *testing.T) {
	for _, segmentBytes := range []int64{0, 4 * filledBatch} {
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			opts := log.Options{FS: disk, SegmentBytes: segmentBytes}
			l := open(t, dir, opts)
			bookmarkAt(t, l, "first", 0)
			disk.SetCapacity(disk.Used() + 40*filledBatch)
			end := fillUntil(t, l, syscall.ENOSPC)
			synctest.Wait()
			disk = disk.Crash()
			opts.FS = disk.SetCapacity(disk.Used())
			l = open(t, dir, opts)

			_, err := l.Bookmark("second", log.BookmarkOptions{})
			require.ErrorIs(t, err, syscall.ENOSPC)
			b := bookmarkAt(t, l, "first", 1)
			require.NoError(t, l.DeleteBefore(1))
			require.NoError(t, b.Move(end))
			require.NoError(t, l.DeleteBefore(end))
			fill(t, l, 10)

			l = open(t, dir, log.Options{FS: disk.PowerLoss(nil).SetCapacity(-1)})
			requireFilled(t, l, end, end+10)
			require.Equal(t, offsets{"first": end}, bookmarksOf(t, l))
		})
	}
}

func TestDeletingEverythingAgainFreesWhatTheFirstTryCouldNot(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk})
	fill(t, l, 5)
	disk.Intercept(func(c vfs.Call) error {
		if c.Name == segmentFile(5, ".log") {
			return syscall.ENOSPC // no room even for a name
		}
		return nil
	})
	require.NoError(t, l.DeleteBefore(5))
	require.NotZero(t, l.Size())
	disk.Intercept(nil)
	require.NoError(t, l.DeleteBefore(5))
	require.Zero(t, l.Size())
}
