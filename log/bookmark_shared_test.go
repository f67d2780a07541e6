package log_test

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// follower opens the log read-only, as another process would, with its bookmark.
func follower(t *testing.T, disk vfs.FS) (*log.Log, *log.Bookmark) {
	t.Helper()
	l := open(t, dir, log.Options{FS: disk, ReadOnly: true})
	b, err := l.Bookmark("follower", log.BookmarkOptions{})
	require.NoError(t, err)
	return l, b
}

func TestAFollowersBookmarkOutlivesItAndHoldsTheWriterBack(t *testing.T) {
	for name, opts := range map[string]log.Options{
		"retention by size": {SegmentBytes: 1, RetentionBytes: 1},
		"retention by age":  {SegmentBytes: 1, RetentionAge: time.Hour},
		"compaction":        {SegmentBytes: 1, Compact: true},
	} {
		t.Run(name, func(t *testing.T) {
			opts.FS = vfs.NewMem()
			writer := open(t, dir, opts)
			reader, b := follower(t, opts.FS)
			for range 10 {
				_, err := writer.Append(log.Record{Key: []byte("k"), Value: []byte("v"), Time: epoch})
				require.NoError(t, err)
			}
			require.NoError(t, writer.Clean(t.Context()))
			require.Len(t, readAll(t, reader), 10)
			require.NoError(t, b.Move(6))
			require.NoError(t, reader.Close())

			require.NoError(t, writer.Clean(t.Context()))
			require.Equal(t, offsets{"follower": 6}, bookmarksOf(t, writer))
			left := offsetsOf(readAll(t, writer))
			require.Subset(t, left, []int64{6, 7, 8, 9})
			require.NotContains(t, left, int64(4))

			_, b = follower(t, opts.FS)
			require.EqualValues(t, 6, b.Offset())
			require.NoError(t, b.Delete())
			require.NoError(t, writer.Clean(t.Context()))
			require.NotContains(t, offsetsOf(readAll(t, writer)), int64(6))
			require.Empty(t, filesWith(t, opts.FS, "follower.lock"))
		})
	}
}

func TestAFollowersBookmarkMakesRoomUnderTheCap(t *testing.T) {
	disk := vfs.NewMem()
	writer := open(t, dir, log.Options{FS: disk, MaxBytes: 2000})
	_, b := follower(t, disk)
	end := fillUntil(t, writer, log.ErrFull)
	require.NoError(t, b.Move(end/2))
	require.Greater(t, fillUntil(t, writer, log.ErrFull), end)
	require.LessOrEqual(t, writer.StartOffset(), end/2)
}

func TestAFollowersBookmarkSkipsNothingAfterATruncation(t *testing.T) {
	setUp := func(t *testing.T) (disk *vfs.Mem, writer, reader *log.Log, b *log.Bookmark) {
		disk = vfs.NewMem()
		writer = open(t, dir, log.Options{FS: disk})
		fill(t, writer, 10)
		reader, b = follower(t, disk)
		require.NoError(t, b.Move(8))
		return disk, writer, reader, b
	}
	rewriteFrom := func(t *testing.T, writer *log.Log, offset int64) {
		require.NoError(t, writer.TruncateEnd(offset))
		fill(t, writer, 10)
	}

	t.Run("while it runs", func(t *testing.T) {
		_, writer, _, b := setUp(t)
		rewriteFrom(t, writer, 5)
		require.ErrorIs(t, b.Move(10), log.ErrTruncated)
		require.EqualValues(t, 5, b.Offset())
		require.NoError(t, b.Move(10))
	})
	t.Run("while it is away", func(t *testing.T) {
		disk, writer, reader, _ := setUp(t)
		require.NoError(t, reader.Close())
		rewriteFrom(t, writer, 5)
		rewriteFrom(t, writer, 12)
		rewriteFrom(t, writer, 14)
		_, b := follower(t, disk)
		require.EqualValues(t, 5, b.Offset())
	})
	t.Run("during a move", func(t *testing.T) {
		disk, writer, reader, _ := setUp(t)
		late := readFile(t, disk, dir+"/bookmark-follower")
		rewriteFrom(t, writer, 5)
		editFile(t, disk, dir+"/bookmark-follower", func([]byte) []byte { return late })
		require.NoError(t, reader.Close())
		require.Equal(t, offsets{"follower": 5}, bookmarksOf(t, writer))
		_, b := follower(t, disk)
		require.EqualValues(t, 5, b.Offset())
	})
	t.Run("twice before it looks", func(t *testing.T) {
		_, writer, _, b := setUp(t)
		rewriteFrom(t, writer, 5)
		rewriteFrom(t, writer, 12)
		require.LessOrEqual(t, b.Offset(), int64(5))
	})
}

func TestAFollowersBookmarkIsPulledBackWhenAPowerCutLosesWhatItRead(t *testing.T) {
	disk := vfs.NewMem()
	writer := open(t, dir, log.Options{FS: disk, SyncRecords: log.SyncNever})
	fill(t, writer, 3)
	require.NoError(t, writer.Sync())
	fill(t, writer, 7)
	_, b := follower(t, disk)
	require.NoError(t, b.Move(10))

	disk = disk.PowerLoss(nil)
	writer = open(t, dir, log.Options{FS: disk})
	require.EqualValues(t, 3, writer.EndOffset())
	fill(t, writer, 20)
	_, b = follower(t, disk)
	require.EqualValues(t, 3, b.Offset())
}

func TestABookmarkThatIsOpenedDuringItsDeletionIsStillOpenInOneLog(t *testing.T) {
	disk := vfs.NewMem()
	writer := open(t, dir, log.Options{FS: disk})
	_, deleted := follower(t, disk)
	rival := open(t, dir, log.Options{FS: disk, ReadOnly: true})
	var outcomes []error
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpRemove && filepath.Base(c.Name) == "bookmark-follower.lock" {
			_, err := rival.Bookmark("follower", log.BookmarkOptions{})
			outcomes = append(outcomes, err)
		}
		return nil
	})
	require.NoError(t, deleted.Delete())
	disk.Intercept(nil)
	_, err := writer.Bookmark("follower", log.BookmarkOptions{})
	require.NoError(t, err)
	require.Len(t, outcomes, 1)
	require.ErrorIs(t, outcomes[0], log.ErrLocked)
}

func TestABookmarkIsOpenInOneLogAtATime(t *testing.T) {
	dir := t.TempDir()
	writer := open(t, dir, log.Options{})
	reader := open(t, dir, log.Options{ReadOnly: true})
	_, err := reader.Bookmark("sent", log.BookmarkOptions{})
	require.NoError(t, err)
	_, err = writer.Bookmark("sent", log.BookmarkOptions{})
	require.ErrorIs(t, err, log.ErrLocked)

	require.NoError(t, writer.Close())
	writer = open(t, dir, log.Options{})
	require.NoError(t, reader.Close())
	_, err = writer.Bookmark("sent", log.BookmarkOptions{})
	require.NoError(t, err)
}
