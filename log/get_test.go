package log_test

import (
	"iter"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// drain returns the records that an iterator yields, and its error.
func drain(seq iter.Seq2[log.Record, error]) (recs []log.Record, err error) {
	for rec, err := range seq {
		if err != nil {
			return recs, err
		}
		recs = append(recs, rec)
	}
	return recs, nil
}

func drainOffsets(t testing.TB, seq iter.Seq2[log.Record, error]) []int64 {
	t.Helper()
	recs, err := drain(seq)
	require.NoError(t, err)
	return offsetsOf(recs)
}

func TestGetFindsOnlyWhatRecordsYields(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), Compact: true})
	transact(t, l, "gone=0 a=1 a=2 b=3 |")
	require.NoError(t, l.Clean(t.Context()))
	require.NoError(t, l.DeleteBefore(1))
	transact(t, l, "1:c=4 1:abort 1:d=6 1:commit 2:e=8 f=9")

	for offset, want := range map[int64]string{2: "2", 3: "3", 6: "6"} {
		rec, err := l.Get(offset)
		require.NoError(t, err)
		require.Equal(t, offset, rec.Offset)
		require.Equal(t, want, string(rec.Value))
	}
	for _, offset := range []int64{1, 4, 5, 7, 8, 9, 10} {
		_, err := l.Get(offset)
		require.ErrorIs(t, err, log.ErrNotFound, "offset %d", offset)
	}
	for _, offset := range []int64{-1, 0, 11, math.MaxInt64} {
		_, err := l.Get(offset)
		require.ErrorIs(t, err, log.ErrOutOfRange, "offset %d", offset)
	}
	require.Equal(t, []int64{6, 3, 2}, drainOffsets(t, l.Backward(l.EndOffset())))
	require.Equal(t, []int64{6, 3, 2}, drainOffsets(t, l.Backward(7)))
	require.Equal(t, []int64{3, 2}, drainOffsets(t, l.Backward(6)))
	require.Empty(t, drainOffsets(t, l.Backward(1)))
	_, err := drain(l.Backward(11))
	require.ErrorIs(t, err, log.ErrOutOfRange)
}

func TestBackwardIsRecordsReversed(t *testing.T) {
	l := open(t, dir, log.Options{FS: vfs.NewMem(), SegmentBytes: 30_000, IndexIntervalBytes: 200, SyncRecords: log.SyncNever})
	fill(t, l, 1000)
	want := readAll(t, l)
	slices.Reverse(want)
	got, err := drain(l.Backward(l.EndOffset()))
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestBackwardNeverSkipsSilently(t *testing.T) {
	for name, test := range map[string]struct {
		change func(*log.Log) error
		want   error
	}{
		"deletion":   {func(l *log.Log) error { return l.DeleteBefore(5) }, log.ErrOutOfRange},
		"truncation": {func(l *log.Log) error { return l.TruncateEnd(9) }, log.ErrTruncated},
		"closing":    {(*log.Log).Close, log.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			l := open(t, dir, log.Options{FS: vfs.NewMem()})
			fill(t, l, 10)
			var last error
			for rec, err := range l.Backward(10) {
				last = err
				if err == nil && rec.Offset == 8 {
					require.NoError(t, test.change(l))
				}
			}
			require.ErrorIs(t, last, test.want)
		})
	}
}

func TestBackwardYieldsTheRecordsAfterDamage(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk}
	l := open(t, dir, opts)
	fill(t, l, 10)
	require.NoError(t, l.Roll())
	require.NoError(t, l.Close())
	editFile(t, disk, segmentFile(0, ".log"), flipBit(6*filledBatch-3))

	l = open(t, dir, opts)
	recs, err := drain(l.Backward(10))
	require.Equal(t, []int64{9, 8, 7, 6}, offsetsOf(recs))
	var damage *log.CorruptError
	require.ErrorAs(t, err, &damage)
	require.Equal(t, []int64{4, 3, 2, 1, 0}, drainOffsets(t, l.Backward(damage.Offsets.From)))
}
