package log_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// fewestAllocs discounts the runs in which an index grew, or a pool was empty, which the
// race detector brings about at random.
func fewestAllocs(t *testing.T, f func() error) int {
	t.Helper()
	fewest := math.Inf(1)
	for range 30 {
		var err error
		fewest = min(fewest, testing.AllocsPerRun(1, func() { err = f() }))
		require.NoError(t, err)
	}
	return int(fewest)
}

func TestAllocationsPerAppend(t *testing.T) {
	lazy, durable := open(t, t.TempDir(), log.Options{SyncRecords: log.SyncNever}), open(t, t.TempDir(), log.Options{})
	recs, batch := make([]log.Record, 100), batchOf(t, nil, 100)
	require.Zero(t, fewestAllocs(t, func() error {
		_, err := lazy.Append(recs...)
		return err
	}))
	require.Zero(t, fewestAllocs(t, func() error {
		batch.SetBaseOffset(0)
		valid, err := record.Validate(batch, record.Rules{})
		if err == nil {
			_, err = lazy.AppendValidated(valid, 0)
		}
		return err
	}))
	require.Zero(t, fewestAllocs(t, func() error {
		batch.SetBaseOffset(lazy.EndOffset())
		return lazy.AppendAsFollower(batch)
	}))
	require.LessOrEqual(t, fewestAllocs(t, func() error {
		_, err := durable.Append(recs...)
		return err
	}), 8, "for each sync, however many appends share it")
}

func TestAllocationsPerRead(t *testing.T) {
	dir, opts := t.TempDir(), log.Options{SyncRecords: log.SyncNever, SegmentBytes: 5000 * filledBatch}
	l := open(t, dir, opts)
	fill(t, l, 9000)
	require.NoError(t, l.Close())
	l = open(t, dir, opts)
	for _, offset := range []int64{2500, 7500} { // with the index mapped, and in memory
		require.Equal(t, 1, fewestAllocs(t, func() error {
			region, _, err := l.Read(offset, offset+1000, 16<<10, true)
			region.Close()
			return err
		}), "the region's lease")
		require.Equal(t, 1, fewestAllocs(t, func() error {
			for _, err := range l.Records(offset) {
				return err
			}
			return log.ErrOutOfRange
		}), "the record's own memory")
	}
	require.LessOrEqual(t, fewestAllocs(t, func() error {
		for _, err := range l.BorrowRecords(0) {
			if err != nil {
				return err
			}
		}
		return nil
	}), 4, "a buffer, as it grows")
}

func TestBorrowedRecordsAreTheSameRecords(t *testing.T) {
	l := open(t, t.TempDir(), log.Options{SyncRecords: log.SyncNever, SegmentBytes: 300 * filledBatch})
	fill(t, l, 1000)
	want := readAll(t, l)[7:]
	for rec, err := range l.BorrowRecords(7) {
		require.NoError(t, err)
		require.Equal(t, want[0], rec)
		want = want[1:]
	}
	require.Empty(t, want)
}

func TestAppendValidatedRefusesABatchOfTheWrongLength(t *testing.T) {
	l, batch := open(t, t.TempDir(), log.Options{}), batchOf(t, nil, 2)
	for _, wrong := range []record.Batch{nil, batch[:len(batch)-1], append(batch, 0)} {
		_, err := l.AppendValidated(wrong, 0)
		require.Error(t, err)
	}
	require.Zero(t, l.Size())
}
