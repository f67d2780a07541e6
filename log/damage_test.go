package log_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// editBatch changes the batch of a segment that begins at an offset.
func editBatch(t *testing.T, disk vfs.FS, base, offset int64, edit func(record.Batch)) {
	t.Helper()
	editFile(t, disk, segmentFile(base, ".log"), func(data []byte) []byte {
		for b, err := range record.Split(data) {
			if require.NoError(t, err); b.BaseOffset() == offset {
				edit(b)
				return data
			}
		}
		require.FailNow(t, "no such batch")
		return nil
	})
}

// requireNoWrongOffsets reads a damaged specimen from every offset, and then repairs it.
func (s specimen) requireNoWrongOffsets(t *testing.T, disk *vfs.Mem, lost log.Span) {
	t.Helper()
	opts := specimenOptions(disk.Crash())
	l, err := log.Open(dir, opts)
	if err == nil {
		for from := range int64(specimenEnd) {
			recs, _ := collect(l, from)
			for _, rec := range recs {
				require.Equal(t, valueAt(rec.Offset), string(rec.Value), "reading from %d", from)
			}
		}
		err = l.Verify(0, specimenEnd)
		require.NoError(t, l.Close())
	}
	require.ErrorIs(t, err, log.ErrCorrupt)

	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Equal(t, []log.Span{lost}, repaired.Lost)
	recs := readAll(t, open(t, dir, opts))
	kept := slices.DeleteFunc(offsetsOf(s.records), func(offset int64) bool { return lost.From <= offset && offset < lost.To })
	require.Equal(t, kept, offsetsOf(recs))
	for _, rec := range recs {
		require.Equal(t, valueAt(rec.Offset), string(rec.Value))
	}
}

func TestADamagedOffsetIsNoticedBeforeItsRecordsAreRead(t *testing.T) {
	s := newSpecimen(t)
	for name, c := range map[string]struct {
		base, offset, to int64
		lost             log.Span
	}{
		"to just before its segment":       {32, 32, 31, log.Span{From: 32, To: 34}},
		"to before a segment with gaps":    {8, 8, 7, log.Span{From: 8, To: 14}},
		"across a gap and onto the next":   {8, 14, 17, log.Span{From: 10, To: 30}}, // or the next has moved back
		"past the next, among gaps":        {8, 14, 22, log.Span{From: 10, To: 30}},
		"too far for the next to follow":   {8, 14, 27, log.Span{From: 10, To: 18}},
		"onto the next, with no gaps":      {0, 2, 3, log.Span{From: 2, To: 4}},
		"past the end of the last segment": {32, 38, 39, log.Span{From: 38, To: 40}},
	} {
		for _, without := range [][]string{nil, {".summary", ".snapshot"}} {
			t.Run(fmt.Sprint(name, without), func(t *testing.T) {
				disk := s.disk.Crash()
				editBatch(t, disk, c.base, c.offset, func(b record.Batch) { b.SetBaseOffset(c.to) })
				removeFiles(t, disk, without...)
				s.requireNoWrongOffsets(t, disk, c.lost)
			})
		}
	}
}

func TestRecoveryTakesNoDamagedOffsetForAGap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		fill(t, open(t, dir, log.Options{FS: disk}), 5)
		disk = disk.Crash() // before the recovery point has moved
		editBatch(t, disk, 0, 2, func(b record.Batch) { b.SetBaseOffset(18) })
		l := open(t, dir, log.Options{FS: disk})
		require.EqualValues(t, 2*filledBatch, l.Recovery().TornPosition)
		requireFilled(t, l, 0, 2)
	})
}

func TestATornOffsetCostsNoBatchBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := vfs.NewMem()
		l := open(t, dir, log.Options{FS: disk})
		require.NoError(t, l.AppendAsFollower(slices.Concat(placed(t, 0, 0, 1), placed(t, 0x130, 0, 1), placed(t, 0x131, 0, 1))))
		disk = disk.Crash()
		editBatch(t, disk, 0, 0x131, func(b record.Batch) { clear(b[:7]) }) // which lay in a sector that was lost
		require.Equal(t, []int64{0, 0x130}, offsetsOf(readAll(t, open(t, dir, log.Options{FS: disk}))))
	})
}

// A follower could tell neither from a gap or an election.
func TestARegionEndsWithNoBatchWhoseOffsetOrEpochIsDamaged(t *testing.T) {
	s := newSpecimen(t)
	for _, edit := range []func(record.Batch){func(b record.Batch) { b.SetBaseOffset(22) }, func(b record.Batch) { b.SetLeaderEpoch(1) }} {
		disk := s.disk.Crash()
		editBatch(t, disk, 0, 6, edit)
		l := open(t, dir, specimenOptions(disk))
		region, next, err := l.Read(0, specimenEnd, 1<<20, true)
		region.Close()
		require.NoError(t, err)
		require.EqualValues(t, 6, next)
		_, _, err = l.Read(next, specimenEnd, 1<<20, true)
		require.ErrorIs(t, err, log.ErrCorrupt)
	}
}

func TestADamagedLeaderEpochIsCorruptionThatRepairUndoes(t *testing.T) {
	s := newSpecimen(t)
	sound := segmentsOf(t, s.disk.Crash())
	sound[segmentFile(specimenEnd, ".log")] = "" // which Repair begins
	for _, c := range []struct {
		base, offset int64
		epoch        int32
		without      []string
	}{
		{0, 0, 1, nil}, {8, 14, 2, nil}, {8, 18, 0, nil}, {32, 38, 5, nil}, {32, 36, -9, nil},
		// With no table, its neighbours say what it was.
		{0, 6, 64, []string{".snapshot"}}, {32, 34, 0, []string{"log-checkpoint"}}, {32, 32, 3, []string{"epoch-checkpoint"}},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			opts := specimenOptions(s.disk.Crash())
			editBatch(t, opts.FS, c.base, c.offset, func(b record.Batch) { b.SetLeaderEpoch(c.epoch) })
			removeFiles(t, opts.FS, c.without...)
			l, err := log.Open(dir, opts)
			if err == nil {
				_, err = collect(l, 0)
				require.ErrorIs(t, l.Verify(c.offset, c.offset+1), log.ErrCorrupt)
				require.NoError(t, l.Close())
			}
			require.ErrorIs(t, err, log.ErrCorrupt)

			repaired, err := log.Repair(dir, opts)
			require.NoError(t, err)
			require.Equal(t, log.Repaired{Restamped: 1}, repaired)
			require.Equal(t, sound, segmentsOf(t, opts.FS.(*vfs.Mem).PowerLoss(nil)))
		})
	}
}

func TestAnEmptiedLogMayBeginAtALowerEpoch(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk})
	_, err := l.AppendAsLeader(batchOf(t, nil, 2), 5)
	require.NoError(t, err)
	l = reopen(t, l, log.Options{FS: disk})
	disk.Intercept(func(c vfs.Call) error {
		if c.Name == segmentFile(2, ".log") {
			return vfs.ErrInjected // so that the deleted batch stays in the active segment
		}
		return nil
	})
	require.NoError(t, l.DeleteBefore(2))
	fill(t, l, 2)
	l = open(t, dir, log.Options{FS: disk.Crash()})
	requireFilled(t, l, 2, 4)
	require.EqualValues(t, -1, l.LastEpoch())
}

func TestRepairTakesNoValueForABatchWhereverTheHeaderIsDamaged(t *testing.T) {
	damages := map[string]func([]byte){"wiped": func(b []byte) { clear(b[:record.HeaderSize]) }}
	for at := range record.HeaderSize {
		if at < 12 || at >= 16 { // a damaged leader epoch loses nothing
			damages[fmt.Sprint("byte ", at)] = func(b []byte) { flipBit(at)(b) }
		}
	}
	for name, damage := range damages {
		for _, after := range []int{0, 4} {
			for _, trailer := range []int{0, 200} {
				if name == "wiped" && after == 0 && trailer > 0 {
					continue // Nothing is left to tell it from a batch between two damaged ones.
				}
				opts := log.Options{FS: vfs.NewMem()}
				l := open(t, dir, opts)
				_, err := l.Append(log.Record{Value: placed(t, 0, 0, 1)}, log.Record{Value: slices.Concat(placed(t, 1, 0, 1+after/2), bytes.Repeat([]byte{1}, trailer))})
				require.NoError(t, err)
				fill(t, l, after)
				require.NoError(t, l.Close())
				editBatch(t, opts.FS, 0, 0, func(b record.Batch) { damage(b) })

				repaired, err := log.Repair(dir, opts)
				require.NoError(t, err)
				require.Equal(t, []log.Span{{From: 0, To: 2}}, repaired.Lost, "%s, before %d batches", name, after)
				l = open(t, dir, opts)
				require.NoError(t, l.DeleteBefore(2))
				requireFilled(t, l, 2, int64(2+after))
				require.NoError(t, l.Close())
			}
		}
	}
}

func TestRepairKeepsWhatLiesBetweenTwoWipedHeaders(t *testing.T) {
	opts := threeSegments(t)
	editFile(t, opts.FS, segmentFile(10, ".log"), func(data []byte) []byte {
		clear(data[2*filledBatch : 3*filledBatch])
		clear(data[5*filledBatch : 6*filledBatch])
		clear(data[9*filledBatch:])
		return data
	})
	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Equal(t, []log.Span{{From: 12, To: 13}, {From: 15, To: 16}, {From: 19, To: 20}}, repaired.Lost)
}

func TestAnyFileOfALaterFormatIsRefusedUntouched(t *testing.T) {
	s := newSpecimen(t)
	for _, name := range []string{filepath.Join(dir, "log-checkpoint"), filepath.Join(dir, "bookmark-reader"), segmentFile(0, ".summary"), segmentFile(32, ".summary"), segmentFile(99, ".summary")} {
		disk := s.with(t, name, framed(3, []byte("new")))
		// Recovery would remove each of these.
		for _, litter := range []string{segmentFile(8, ".log.cleaned"), filepath.Join(dir, "bookmark-new.tmp"), segmentFile(50, ".snapshot")} {
			require.NoError(t, vfs.ReplaceFile(disk, litter, []byte("litter")))
		}
		disk.Intercept(func(c vfs.Call) error {
			if slices.Contains([]vfs.Op{vfs.OpWrite, vfs.OpTruncate, vfs.OpRename, vfs.OpRemove}, c.Op) {
				t.Errorf("beside %s: %s %s", name, c.Op, c.Name)
			}
			return nil
		})
		before, opts := image(t, disk), log.Options{FS: disk}
		_, err := log.Open(dir, opts)
		require.ErrorIs(t, err, log.ErrFormat, name)
		_, err = log.Repair(dir, opts)
		require.ErrorIs(t, err, log.ErrFormat, name)

		pool, err := log.OpenPool(filepath.Dir(dir), log.PoolOptions{FS: disk})
		require.NoError(t, err)
		_, err = pool.Open(filepath.Base(dir), opts)
		require.ErrorIs(t, err, log.ErrFormat, name)
		_, err = pool.Repair(filepath.Base(dir), opts)
		require.ErrorIs(t, err, log.ErrFormat, name)
		require.NoError(t, pool.Close())
		require.Equal(t, before, image(t, disk))
	}
}

func TestRepairLosesOnlyTheBatchesThatWereDamaged(t *testing.T) {
	const batches = 30
	base := vfs.NewMem()
	l := open(t, dir, log.Options{FS: base, SegmentBytes: 15 * filledBatch})
	fill(t, l, batches)
	require.NoError(t, l.Close())
	for seed := range uint64(200) {
		rng, opts := rand.New(rand.NewPCG(seed, 8)), log.Options{FS: base.Crash()}
		first, touched := 15*rng.Int64N(2), map[int64]bool{}
		editFile(t, opts.FS, segmentFile(first, ".log"), func(data []byte) []byte {
			for range 1 + rng.IntN(4) {
				from, mask := rng.IntN(len(data)), byte(255*rng.IntN(2)) // for zeros, or noise
				for at := from; at < min(from+1+rng.IntN(200), len(data)); at++ {
					data[at], touched[first+int64(at/filledBatch)] = byte(rng.Uint32())&mask, true
				}
			}
			return data
		})
		_, err := log.Repair(dir, opts)
		require.NoError(t, err, "seed %d", seed)
		l := open(t, dir, opts)
		require.EqualValues(t, batches, l.EndOffset(), "seed %d", seed)
		for _, rec := range readAll(t, l) {
			require.Equal(t, valueAt(rec.Offset), string(rec.Value), "seed %d", seed)
			touched[rec.Offset] = true
		}
		require.Len(t, touched, batches, "seed %d lost a sound batch", seed)
		require.NoError(t, l.Close())
	}
}

// Two batches that are out of order, with gaps about them, do not show which has moved.
func TestRepairGivesNoRecordAnOffsetThatMovedBackAmongGaps(t *testing.T) {
	for name, c := range map[string]struct {
		third int64
		kept  []int64
	}{
		"the moved batch just fits its place": {106, []int64{0, 104, 106}},
		"either could have moved":             {120, []int64{0, 120}},
	} {
		t.Run(name, func(t *testing.T) {
			opts := log.Options{FS: vfs.NewMem()}
			l := open(t, dir, opts)
			require.NoError(t, l.AppendAsFollower(slices.Concat(placed(t, 0, 0, 1), placed(t, 104, 0, 1), placed(t, 105, 0, 1), placed(t, c.third, 0, 1))))
			require.NoError(t, l.Close())
			editBatch(t, opts.FS, 0, 105, func(b record.Batch) { b.SetBaseOffset(105 &^ 8) })
			_, err := log.Repair(dir, opts)
			require.NoError(t, err)
			require.Equal(t, c.kept, offsetsOf(readAll(t, open(t, dir, opts))))
		})
	}
}

func TestRepairKeepsAFollowersFirstBatchBeforeAGap(t *testing.T) {
	opts := log.Options{FS: vfs.NewMem()}
	l := open(t, dir, opts)
	require.NoError(t, l.Reset(10))
	require.NoError(t, l.AppendAsFollower(slices.Concat(placed(t, 8, 0, 5), placed(t, 20, 0, 1))))
	require.NoError(t, l.TruncateEnd(15)) // which leaves the segment as many offsets as the batch has
	require.NoError(t, l.Close())
	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Zero(t, repaired)
	require.Equal(t, []int64{10, 11, 12}, offsetsOf(readAll(t, open(t, dir, opts))))
}

func TestWhatAFailedSyncToreCostsNoBatchBeforeIt(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk, SyncRecords: log.SyncNever})
	require.NoError(t, l.AppendAsFollower(slices.Concat(placed(t, 0, 0, 1), placed(t, 0x130, 0, 1))))
	require.NoError(t, l.Sync())
	require.NoError(t, l.AppendAsFollower(placed(t, 0x131, 0, 1)))
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpSync && filepath.Ext(c.Name) == ".log" {
			return syscall.EIO
		}
		return nil
	})
	require.ErrorIs(t, l.Sync(), log.ErrFailed)
	disk = disk.Crash()
	editBatch(t, disk, 0, 0x131, func(b record.Batch) { clear(b[:7]) })
	require.Equal(t, []int64{0, 0x130}, offsetsOf(readAll(t, open(t, dir, log.Options{FS: disk}))))
}
