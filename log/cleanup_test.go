package log_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

func clean(t *testing.T, l *log.Log) {
	t.Helper()
	require.NoError(t, l.Roll())
	require.NoError(t, l.Clean(t.Context()))
}

// compactionPass lets time go by on synctest's clock, and the background finish.
func compactionPass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestZeroOptionsDeleteNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, dir, log.Options{FS: vfs.NewMem()})
		put(t, l, "a=1", "a=2", "a")
		compactionPass(8 * 24 * time.Hour)
		clean(t, l)
		require.Equal(t, "a=1 a=2 a", pairs(t, l))
	})
}

func TestRetentionBySizeFollowsEachRoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk, SegmentBytes: 10 * filledBatch, RetentionBytes: 20 * filledBatch})
		fill(t, l, 50)
		synctest.Wait()
		fill(t, l, 1)
		synctest.Wait()
		requireFilled(t, l, 30, 51)
		require.EqualValues(t, 21*filledBatch, l.Size())
		for _, name := range filesWith(t, disk, "") {
			require.False(t, strings.HasPrefix(name, segmentFile(20, "")), name)
		}
	})
}

func TestRetentionByAgeEmptiesAQuietLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := log.Options{FS: vfs.NewMem(), RetentionAge: time.Hour}
		l := open(t, dir, opts)
		put(t, l, "a=1")
		untimed, err := record.AppendBatch(nil, record.BatchOptions{}, log.Record{Key: []byte("b")})
		require.NoError(t, err)
		require.NoError(t, l.Roll())
		compactionPass(30 * time.Minute)
		_, err = l.AppendAsLeader(untimed, 0)
		require.NoError(t, err)
		compactionPass(29 * time.Minute)
		require.Equal(t, "a=1 b", pairs(t, l))
		compactionPass(3 * time.Minute)
		require.Equal(t, "b", pairs(t, l), "a record with no time is as old as its file")
		compactionPass(30 * time.Minute)
		requireFilled(t, reopen(t, l, opts), 2, 2)
	})
}

func TestCleanupStaysBelowItsLimit(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), SegmentBytes: 1, Compact: true, HoldCleanup: true})
	put(t, l, "a=1", "a=2", "a=3", "a=4")
	clean(t, l)
	require.Equal(t, "a=1 a=2 a=3 a=4", pairs(t, l))
	l.SetCleanupLimit(2)
	clean(t, l)
	require.Equal(t, "a=2 a=3 a=4", pairs(t, l))
	require.NoError(t, l.SetOptions(log.Options{RetentionBytes: 1, HoldCleanup: true}))
	clean(t, l)
	require.Equal(t, "a=3 a=4", pairs(t, l))
}

func TestARegionOutlivesItsSegment(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk})
	fill(t, l, 5)
	want := readFile(t, disk, segmentFile(0, ".log"))
	region, _, err := l.Read(0, 5, 1<<20, false)
	require.NoError(t, err)
	require.NoError(t, l.DeleteBefore(5))
	require.NoError(t, l.Close())
	got, err := region.AppendTo(nil)
	require.NoError(t, err)
	require.Equal(t, want, got)
	region.Close()
	require.Zero(t, disk.OpenFiles())
}

func TestARegionNeverShowsWhatReplacedItsRecords(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem()})
	fill(t, l, 5)
	region, _, err := l.Read(0, 5, 1<<20, false)
	require.NoError(t, err)
	defer region.Close()
	require.NoError(t, l.TruncateEnd(2))
	fill(t, l, 10)
	_, err = region.AppendTo(nil)
	require.Error(t, err)
}

func TestCompactionKeepsTheLatestOfEachKeyAndRecordsWithNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk, Compact: true})
		put(t, l, "a=1", "b=1", "=1")
		require.NoError(t, l.Roll())
		_, err := l.Append(log.Record{Value: []byte("x")}, log.Record{Value: []byte("y")})
		require.NoError(t, err)
		put(t, l, "a=2", "=2")
		require.NoError(t, l.Roll())
		put(t, l, "b=2")
		compactionPass(15 * time.Second)
		require.Equal(t, "b=1 =x =y a=2 =2 b=2", pairs(t, l))
		require.Equal(t, []int64{1, 3, 4, 5, 6, 7}, offsetsOf(readAll(t, l)))
		require.Equal(t, []string{segmentFile(0, ".log"), segmentFile(7, ".log")}, filesWith(t, disk, ".log"))
	})
}

func TestATombstoneOutlivesItsFirstCompactionAndThenGoesByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := log.Options{FS: vfs.NewMem(), Compact: true, TombstoneRetention: time.Hour}
		l := open(t, dir, opts)
		put(t, l, "b=1", "a=1")
		old := time.UnixMilli(1000)
		_, err := l.Append(log.Record{Key: []byte("a"), Time: old})
		require.NoError(t, err)
		clean(t, l)
		l = reopen(t, l, opts)
		compactionPass(59 * time.Minute)
		require.Equal(t, "b=1 a", pairs(t, l))
		require.Equal(t, old, readAll(t, l)[1].Time)
		compactionPass(2 * time.Minute)
		require.Equal(t, "b=1", pairs(t, l))
		require.Equal(t, []int64{0}, readRegions(t, l, 0, 3, 1))
	})
}

func TestCompactionLags(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, dir, log.Options{FS: vfs.NewMem(), Compact: true, MinCompactionLag: time.Hour})
		put(t, l, "a=1", "a=2")
		clean(t, l)
		require.Equal(t, "a=1 a=2", pairs(t, l))
		compactionPass(61 * time.Minute)
		require.Equal(t, "a=2", pairs(t, l))

		require.NoError(t, l.SetOptions(log.Options{Compact: true, MinDirtyRatio: 1, MaxCompactionLag: time.Hour}))
		put(t, l, "a=3")
		compactionPass(59 * time.Minute)
		require.Equal(t, "a=2 a=3", pairs(t, l))
		compactionPass(2 * time.Minute)
		require.Equal(t, "a=3", pairs(t, l))
	})
}

func TestCompactionFinishesWithRoomForOneKey(t *testing.T) {
	pool, err := log.OpenPool("/data", log.PoolOptions{FS: vfs.NewMem(), CompactionBufferBytes: 1})
	require.NoError(t, err)
	defer pool.Close()
	l, err := pool.Open("orders", log.Options{Compact: true, SegmentBytes: 300})
	require.NoError(t, err)
	for round := range 3 {
		var recs []log.Record
		for _, key := range "abcde" {
			recs = append(recs, log.Record{Key: []byte{byte(key)}, Value: fmt.Append(nil, round)})
		}
		_, err := l.Append(recs...)
		require.NoError(t, err)
	}
	clean(t, l)
	require.Equal(t, "a=2 b=2 c=2 d=2 e=2", pairs(t, l))
}

func TestCompactionGivesWayToWhatHappensMeanwhile(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(*log.Log) error
		want      string
	}{
		"truncation": {func(l *log.Log) error { return l.TruncateEnd(2) }, "a=1 b=1"},
		"deletion":   {func(l *log.Log) error { return l.DeleteBefore(3) }, "b=2"},
		"rolling": {func(l *log.Log) error {
			put(t, l, "c=1")
			return l.Roll()
		}, "a=2 b=2 c=1"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk, gate := vfs.NewMem(), make(chan struct{})
				opts := log.Options{FS: disk, Compact: true}
				l := open(t, dir, opts)
				put(t, l, "a=1", "b=1")
				require.NoError(t, l.Roll())
				put(t, l, "a=2", "b=2")
				require.NoError(t, l.Roll())
				disk.Intercept(func(c vfs.Call) error {
					if c.Op == vfs.OpSync && strings.HasSuffix(c.Name, ".cleaned") {
						<-gate
					}
					return nil
				})
				cleaned := make(chan error)
				go func() { cleaned <- l.Clean(context.Background()) }()
				synctest.Wait()
				require.NoError(t, c.meanwhile(l))
				close(gate)
				require.NoError(t, <-cleaned)
				require.Equal(t, c.want, pairs(t, l))
				require.Equal(t, c.want, pairs(t, reopen(t, l, opts)))
				require.Empty(t, filesWith(t, disk, ".cleaned"))
			})
		})
	}
}

func TestACompactedLogCanBeReadFromEveryOffset(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), Compact: true, SegmentBytes: 300, IndexIntervalBytes: 1})
	var m model
	// Some batches lose their first records, some their last, and whole segments all of them.
	for _, keys := range strings.Fields("axy xyb xy xy xy xy xy xy xcy xy dxy xy xy xy") {
		var recs []log.Record
		for _, key := range keys {
			recs = append(recs, log.Record{Key: []byte{byte(key)}, Value: []byte("v"), Time: epoch})
		}
		_, err := l.Append(recs...)
		require.NoError(t, err)
		m = m.appended(recs)
	}
	clean(t, l)
	m = requireOneOf(t, l, log.Options{Compact: true}, m)
	require.Len(t, m.records, 6)
	for from := range m.end {
		want := offsetsOf(m.within(from, m.end).records)
		recs, err := collect(l, from)
		require.NoError(t, err)
		require.Equal(t, want, offsetsOf(recs))
		require.Equal(t, want, readRegions(t, l, from, m.end, 1))
	}
}

func TestCompactionMergesNoSegmentsThatOneIndexCannotSpan(t *testing.T) {
	const far = 1<<31 + 5
	opts := log.Options{FS: vfs.NewMem(), Compact: true, IndexIntervalBytes: 1}
	l := open(t, dir, opts)
	for _, offset := range []int64{0, far, far + 1} {
		b, err := record.AppendBatch(nil, record.BatchOptions{}, log.Record{Key: fmt.Append(nil, offset), Value: []byte("v")})
		require.NoError(t, err)
		record.Batch(b).SetBaseOffset(offset)
		require.NoError(t, l.AppendAsFollower(b))
		clean(t, l)
	}
	l = reopen(t, l, opts)
	require.Equal(t, []int64{0, far, far + 1}, offsetsOf(readAll(t, l)))
	require.Equal(t, []int64{far + 1}, readRegions(t, l, far+1, far+2, 1))
}

func TestCompactionTakesOversizedBatchesAndWhatReplacesATruncatedEnd(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem(), Compact: true, SegmentBytes: 1000}
	l := open(t, dir, opts)
	put(t, l, "a="+strings.Repeat("x", 1<<20), "a=1", "b=1", "c=1")
	require.NoError(t, vfs.ReplaceFile(opts.FS, segmentFile(0, ".log.cleaned"), []byte("left by an earlier run")))
	clean(t, l)
	require.Equal(t, "a=1 b=1 c=1", pairs(t, l))

	require.NoError(t, l.TruncateEnd(2))
	put(t, l, "a=2", "a=3") // at offsets that had been compacted
	clean(t, l)
	require.Equal(t, "a=3", pairs(t, l))
}

func TestCloseWaitsForTheCleanersAndNothingFollowsIt(t *testing.T) {
	for _, opts := range []log.Options{{Compact: true}, {RetentionAge: time.Minute}} {
		synctest.Test(t, func(t *testing.T) {
			disk, gate, closed := vfs.NewMem(), make(chan struct{}), make(chan error, 1)
			opts.FS = disk
			l := open(t, dir, opts)
			put(t, l, "a=1", "a=2")
			require.NoError(t, l.Roll())
			compactionPass(5 * time.Second)
			disk.Intercept(func(vfs.Call) error {
				<-gate
				return nil
			})
			compactionPass(3 * time.Minute)
			go func() { closed <- l.Close() }()
			synctest.Wait()
			require.Empty(t, closed)
			close(gate)
			require.NoError(t, <-closed)
			calls := disk.Calls()
			compactionPass(time.Hour)
			require.Equal(t, calls, disk.Calls())
			require.Zero(t, open(t, dir, opts).Recovery())
		})
	}
}

// By default each turn of retention falls on one of compaction, so it could lose them all.
func TestRetentionThatMeetsACompactionFollowsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, gate := vfs.NewMem(), make(chan struct{})
		l := open(t, dir, log.Options{FS: disk, Compact: true, RetentionAge: 30 * time.Second})
		put(t, l, "a=1", "a=2")
		require.NoError(t, l.Roll())
		compactionPass(5 * time.Second)
		disk.Intercept(func(vfs.Call) error { <-gate; return nil })
		compactionPass(time.Minute)
		close(gate)
		synctest.Wait()
		require.Empty(t, pairs(t, l))
	})
}
