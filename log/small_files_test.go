package log_test

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// retryingProducers is how many have written to a log that answersOf is given.
const retryingProducers = 4

// answersOf returns all that a log says of itself, and how it takes each producer's retry.
func answersOf(t *testing.T, l *log.Log) string {
	text := fmt.Sprint(l.StartOffset(), l.EndOffset(), l.Size(), offsetsOf(readAll(t, l)), bookmarksOf(t, l))
	for offset := l.StartOffset(); offset < l.EndOffset(); offset++ {
		text += fmt.Sprint(" ", l.EpochAt(offset))
	}
	at, _, err := l.MaxTime(l.EndOffset())
	require.NoError(t, err)
	for id := range int64(retryingProducers) {
		appended, err := l.AppendAsLeader(batchOf(t, &record.Producer{ID: id}, 1), l.LastEpoch())
		require.NoError(t, err)
		text += fmt.Sprint(" ", appended.First, appended.Duplicate)
	}
	return text + fmt.Sprint(at)
}

func TestAFlipAtAnyByteOfASmallFileChangesNoAnswer(t *testing.T) {
	for name, killed := range map[string]bool{"closed": false, "killed": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				l := open(t, dir, log.Options{FS: disk})
				for id := range int64(retryingProducers) {
					_, err := l.AppendAsLeader(batchOf(t, &record.Producer{ID: id}, 1), int32(id))
					require.NoError(t, err)
					if id == 0 || id == 2 {
						require.NoError(t, l.Roll())
					}
					require.NoError(t, l.Sync())
					time.Sleep(time.Minute)
				}
				mark, err := l.Bookmark("reader", log.BookmarkOptions{})
				require.NoError(t, err)
				require.NoError(t, mark.Move(3))
				require.NoError(t, l.DeleteBefore(2))
				want := answersOf(t, l)
				if !killed {
					require.NoError(t, l.Close())
				}

				kinds, sound := map[string]bool{}, disk.Crash()
				for file, data := range image(t, sound) {
					if ext := filepath.Ext(file); ext == ".log" || strings.HasSuffix(ext, "index") {
						continue
					}
					for i := range len(data) {
						kinds[strings.TrimLeft(filepath.Base(file), "0123456789")] = true
						flipped := disk.Crash()
						editFile(t, flipped, file, func(data []byte) []byte {
							data[i] ^= 1 << (i % 8)
							return data
						})
						l := open(t, dir, log.Options{FS: flipped})
						require.Equal(t, want, answersOf(t, l), "%s, byte %d", file, i)
						require.NoError(t, l.Close())
					}
				}
				for _, kind := range []string{".summary", ".snapshot", ".producers", "log-checkpoint", "leader-epoch-checkpoint", "bookmark-reader"} {
					require.Contains(t, kinds, kind)
				}
				require.Equal(t, killed, kinds["log-acknowledged"])
			})
		})
	}
}

func TestSearchesFindTimesBefore1970(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem(), SegmentBytes: 200, IndexIntervalBytes: 1}
	l := open(t, dir, opts)
	for _, ms := range []int64{-9000, -3000, -5000, -2, -2, -7000, 0} {
		_, err := l.Append(log.Record{Time: time.UnixMilli(ms)})
		require.NoError(t, err)
	}
	l = reopen(t, l, opts)
	for limit, want := range map[int64]int64{1: 0, 2: 1, 3: 1, 4: 3, 6: 3, 7: 6} {
		at, found, err := l.MaxTime(limit)
		require.NoError(t, err)
		require.Equal(t, []any{true, want}, []any{found, at.Offset}, "below %d", limit)
	}
	for ms, want := range map[int64]int64{-10000: 0, -4000: 1, -3000: 1, -2999: 3, -1: 6} {
		at, found, err := l.FindTime(time.UnixMilli(ms))
		require.NoError(t, err)
		require.Equal(t, []any{true, want}, []any{found, at.Offset}, "from %d", ms)
	}
	require.NoError(t, l.DeleteBefore(5))
	at, _, err := l.MaxTime(6)
	require.NoError(t, err)
	require.Equal(t, int64(-7000), at.Time.UnixMilli())
}

func TestRetentionSaysWhatItDeletedAndWhy(t *testing.T) {
	for want, change := range map[string]func(*log.Options){
		`reason="retention by size" segments=2 bytes=1560 start=20 former_start=0`: func(o *log.Options) { o.RetentionBytes = 1 },
		`reason="retention by age"`: func(o *log.Options) { o.RetentionAge = time.Hour },
	} {
		var lines strings.Builder
		opts := threeSegments(t)
		opts.Logger = slog.New(slog.NewTextHandler(&lines, nil))
		change(&opts)
		l := open(t, dir, opts)
		require.NoError(t, l.Clean(t.Context()))
		require.NoError(t, l.Close())
		require.Contains(t, lines.String(), `msg="deleted segments"`)
		require.Contains(t, lines.String(), want)
	}
}
