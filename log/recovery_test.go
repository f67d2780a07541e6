package log_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// threeSegments returns a closed log of 25 records, in segments at 0, 10 and 20.
func threeSegments(t *testing.T) log.Options {
	t.Helper()
	opts := log.Options{FS: vfs.NewMem(), SegmentBytes: 10 * filledBatch, IndexIntervalBytes: 100}
	l := open(t, dir, opts)
	fill(t, l, 25)
	require.NoError(t, l.Close())
	return opts
}

func TestATornTailIsCutAndReported(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for kept := range filledBatch {
		for _, filler := range []func() byte{nil, func() byte { return 0 }, func() byte { return byte(rng.Uint32()) }} {
			synctest.Test(t, func(t *testing.T) {
				disk := vfs.NewMem()
				fill(t, open(t, dir, log.Options{FS: disk}), 4)
				disk = disk.Crash()
				torn := false
				editFile(t, disk, segmentFile(0, ".log"), func(data []byte) []byte {
					cut := bytes.Clone(data[:3*filledBatch+kept])
					for filler != nil && len(cut) < len(data) {
						cut = append(cut, filler())
					}
					torn = !bytes.Equal(cut, data)
					return cut
				})
				if !torn {
					return
				}
				var want log.Recovery // zeros alone are padding
				if tail := readFile(t, disk, segmentFile(0, ".log"))[3*filledBatch:]; len(bytes.Trim(tail, "\x00")) > 0 {
					want = log.Recovery{TornBytes: int64(len(tail)), TornFile: segmentFile(0, ".log"), TornPosition: 3 * filledBatch}
					want.TornCopy, want.TornCopyBytes = segmentFile(3, ".1.torn"), want.TornBytes
				}
				l := open(t, dir, log.Options{FS: disk})
				require.Equal(t, want, l.Recovery())
				fill(t, l, 1)
				requireFilled(t, reopen(t, l, log.Options{FS: disk}), 0, 4)
			})
		}
	}
}

func TestAnEmptyNewestSegmentMayBeMissing(t *testing.T) {
	opts := threeSegments(t)
	l := open(t, dir, opts)
	require.NoError(t, l.Roll())
	require.NoError(t, l.Close())
	require.NoError(t, opts.FS.Remove(segmentFile(25, ".log")))
	l = open(t, dir, opts)
	fill(t, l, 20)
	requireFilled(t, reopen(t, l, opts), 0, 45)
}

// requireCorrupt expects opening or reading to name a place, and to change no segment.
func requireCorrupt(t *testing.T, opts log.Options, file string, position int64) {
	t.Helper()
	before := image(t, opts.FS)
	l, err := log.Open(dir, opts)
	if err == nil {
		var recs []log.Record
		recs, err = collect(l, l.StartOffset())
		for _, rec := range recs {
			require.Equal(t, valueAt(rec.Offset), string(rec.Value))
		}
		require.NoError(t, l.Close())
	}
	var damage *log.CorruptError
	require.ErrorAs(t, err, &damage)
	require.ErrorIs(t, err, log.ErrCorrupt)
	require.Equal(t, file, damage.File)
	require.Equal(t, position, damage.Position, err)
	for _, name := range filesWith(t, opts.FS, ".log") {
		require.Equal(t, before[name], string(readFile(t, opts.FS, name)))
	}
}

func TestAFlippedBitInSyncedDataIsCorruptionThatRepairGetsPast(t *testing.T) {
	const leaderEpochAt = 12 // Repair loses nothing to damage in these four bytes
	for _, offset := range []int64{0, 13, 19, 22, 24} {
		for at := range filledBatch {
			if at >= leaderEpochAt && at < leaderEpochAt+4 {
				continue
			}
			opts, file, position := threeSegments(t), segmentFile(offset/10*10, ".log"), offset%10*filledBatch
			editFile(t, opts.FS, file, flipBit(int(position)+at))
			damaged := readFile(t, opts.FS, file)
			requireCorrupt(t, opts, file, position)

			repaired, err := log.Repair(dir, opts)
			require.NoError(t, err)
			require.Equal(t, []log.Span{{From: offset, To: offset + 1}}, repaired.Lost, "offset %d, byte %d", offset, at)
			require.Len(t, repaired.Kept, 1)
			require.Equal(t, damaged, readFile(t, opts.FS, repaired.Kept[0]))
			l := open(t, dir, opts)
			require.EqualValues(t, 25, l.EndOffset())
			fill(t, l, 1)
			require.Len(t, readAll(t, l), 25)
			require.Len(t, readRegions(t, l, 0, 26, 1), 25)
			require.NoError(t, l.Close())
		}
	}
}

func TestTheRecoveryPointFollowsSyncsWithinASecond(t *testing.T) {
	for _, at := range []int{7, filledBatch - 1} { // in the offset, and in the value
		synctest.Test(t, func(t *testing.T) {
			disk := vfs.NewMem()
			fill(t, open(t, dir, log.Options{FS: disk}), 5)
			time.Sleep(time.Second)
			synctest.Wait()
			disk = disk.Crash()
			editFile(t, disk, segmentFile(0, ".log"), flipBit(4*filledBatch+at))
			_, err := log.Open(dir, log.Options{FS: disk})
			require.ErrorIs(t, err, log.ErrCorrupt)
		})
	}
}

func TestALostOrShortSegmentIsCorruptionThatRepairGetsPast(t *testing.T) {
	for _, base := range []int64{0, 10, 20} {
		for _, kept := range []int64{-1, 0, 3} {
			t.Run(fmt.Sprintf("segment %d keeps %d", base, kept), func(t *testing.T) {
				opts, file := threeSegments(t), segmentFile(base, ".log")
				if kept < 0 {
					require.NoError(t, opts.FS.Remove(file))
				} else {
					editFile(t, opts.FS, file, func(data []byte) []byte { return data[:kept*filledBatch] })
				}
				requireCorrupt(t, opts, file, max(kept, 0)*filledBatch)
				repaired, err := log.Repair(dir, opts)
				require.NoError(t, err)
				lost := log.Span{From: base + max(kept, 0), To: min(base+10, 25)}
				require.Equal(t, []log.Span{lost}, repaired.Lost)
				l := open(t, dir, opts)
				require.EqualValues(t, 25, l.EndOffset())
				require.Len(t, readAll(t, l), int(25-(lost.To-lost.From)))
			})
		}
	}
}

func TestRepairingASoundLogLosesNothing(t *testing.T) {
	opts := threeSegments(t)
	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Zero(t, repaired)
	requireFilled(t, open(t, dir, opts), 0, 25)
}

func TestRepairSurvivesLosingPowerAtEachCall(t *testing.T) {
	for n, reached := 0, true; reached; n++ {
		opts := threeSegments(t)
		disk := opts.FS.(*vfs.Mem)
		editFile(t, disk, segmentFile(10, ".log"), flipBit(4*filledBatch-1))
		interrupted := interrupt(disk, n, func() { disk.PowerLoss(nil) })
		_, _ = log.Repair(dir, opts)
		reached, opts.FS = interrupted(), disk.PowerLoss(rand.New(rand.NewPCG(1, uint64(n))))
		_, err := log.Repair(dir, opts)
		require.NoError(t, err, "call %d", n)
		l := open(t, dir, opts)
		require.Len(t, readAll(t, l), 24)
		require.NoError(t, l.Close())
	}
}

func TestEveryFileButTheSegmentsIsDisposable(t *testing.T) {
	rng := rand.New(rand.NewPCG(2, 2))
	for how, edit := range map[string]func([]byte) []byte{
		"removed":   nil,
		"emptied":   func([]byte) []byte { return nil },
		"shortened": func(data []byte) []byte { return data[:max(len(data)-12, 0)] },
		"padded":    func(data []byte) []byte { return append(data, make([]byte, 240)...) },
		"scrambled": func(data []byte) []byte {
			for i := range data {
				data[i] = byte(rng.Uint32())
			}
			return data
		},
	} {
		for _, suffix := range []string{".index", ".timeindex", ".summary", ".snapshot", "epoch-checkpoint", "log-checkpoint"} {
			t.Run(how+" "+suffix, func(t *testing.T) {
				opts := threeSegments(t)
				sound := image(t, opts.FS)
				require.NotEmpty(t, filesWith(t, opts.FS, suffix))
				for _, name := range filesWith(t, opts.FS, suffix) {
					if edit == nil {
						require.NoError(t, opts.FS.Remove(name))
					} else {
						editFile(t, opts.FS, name, edit)
					}
				}
				opts.RetentionAge = time.Since(epoch) + time.Hour
				l := open(t, dir, opts)
				require.NoError(t, l.Clean(t.Context()))
				for offset := range int64(25) {
					recs, err := collect(l, offset)
					require.NoError(t, err)
					require.Len(t, recs, int(25-offset))
					at, _, err := l.FindTime(epoch.Add(time.Duration(offset)*time.Second - time.Microsecond))
					require.NoError(t, err)
					require.Equal(t, offset, at.Offset)
				}
				require.NoError(t, l.Close())
				for name, data := range sound {
					if strings.HasSuffix(name, "index") {
						require.Equal(t, data, string(readFile(t, opts.FS, name)), name)
					}
				}
			})
		}
	}
}

func TestOneDamagedCopyOfTheCheckpointIsOutvotedAndMended(t *testing.T) {
	opts := threeSegments(t)
	l := open(t, dir, opts)
	require.NoError(t, l.DeleteBefore(3))
	require.NoError(t, l.Close())
	name := filepath.Join(dir, "log-checkpoint")
	for at := range readFile(t, opts.FS, name) {
		editFile(t, opts.FS, name, flipBit(at))
		l = open(t, dir, opts)
		requireFilled(t, l, 3, 25)
		require.NoError(t, l.Close())
	}
}

func TestACleanOpenReadsNoSealedSegmentAndWritesNothing(t *testing.T) {
	opts := threeSegments(t)
	opts.FS.(*vfs.Mem).Intercept(func(c vfs.Call) error {
		sealed := c.Name == segmentFile(0, ".log") || c.Name == segmentFile(10, ".log")
		if sealed && c.Op != vfs.OpStat || c.Op == vfs.OpWrite || c.Op == vfs.OpSync {
			t.Errorf("%s %s", c.Op, c.Name)
		}
		return nil
	})
	l := open(t, dir, opts)
	require.EqualValues(t, 25, l.EndOffset())
	require.NoError(t, l.Close())
}

func TestALargeActiveSegmentResumesFromItsSavedIndex(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk, SyncRecords: log.SyncNever}
	l := open(t, dir, opts)
	fill(t, l, 15_000)
	require.NoError(t, l.Close())
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpRead && c.Name == segmentFile(0, ".log") {
			return vfs.ErrInjected
		}
		return nil
	})
	l = open(t, dir, opts)
	fill(t, l, 100)
	l = open(t, dir, log.Options{FS: disk.Crash()})
	recs, err := collect(l, 14_990)
	require.NoError(t, err)
	require.Len(t, recs, 110)
}

func TestALostFileOfEpochsIsWrittenAgain(t *testing.T) {
	opts, name := threeSegments(t), filepath.Join(dir, "leader-epoch-checkpoint")
	sound := readFile(t, opts.FS, name)
	require.NoError(t, opts.FS.Remove(name))
	open(t, dir, opts)
	require.Equal(t, sound, readFile(t, opts.FS, name))
}

func TestAFailedSyncThatCouldNotBeNotedIsNotedOnClose(t *testing.T) {
	disk := vfs.NewMem()
	opts := log.Options{FS: disk}
	l := open(t, dir, opts)
	fill(t, l, 3)
	disk.Intercept(func(c vfs.Call) error {
		if c.Op == vfs.OpSync || strings.HasSuffix(c.Name, "log-checkpoint") {
			return vfs.ErrInjected
		}
		return nil
	})
	_, err := l.Append(log.Record{})
	require.ErrorIs(t, err, log.ErrFailed)
	disk.Intercept(nil)
	require.ErrorIs(t, l.Close(), log.ErrFailed)

	fill(t, open(t, dir, opts), 2)
	requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(nil)}), 0, 5)
}

func TestAnIndexThatVanishesWhileItIsOpenedIsRebuilt(t *testing.T) {
	opts := threeSegments(t)
	l := open(t, dir, opts)
	var calls atomic.Int64
	opts.FS.(*vfs.Mem).Intercept(func(c vfs.Call) error {
		if c.Name == segmentFile(0, ".index") && calls.Add(1) == 2 {
			return opts.FS.Remove(c.Name)
		}
		return nil
	})
	require.Len(t, readRegions(t, l, 5, 25, 1000), 20)
}

func TestAFailedWriteOfAnEarlierProcessStaysOutOfASealedSegment(t *testing.T) {
	disk := vfs.NewMem()
	l := open(t, dir, log.Options{FS: disk})
	fill(t, l, 3)
	l = reopen(t, l, log.Options{FS: disk})
	disk.SetCapacity(disk.Used() + filledBatch/2)
	_, err := l.Append(log.Record{})
	require.ErrorIs(t, err, syscall.ENOSPC) // and what it wrote is removed, but not yet durably

	disk = disk.Crash().SetCapacity(-1)
	l = open(t, dir, log.Options{FS: disk})
	require.NoError(t, l.Roll())
	fill(t, l, 1)
	require.NoError(t, l.Close())
	for draw := range uint64(200) {
		requireFilled(t, open(t, dir, log.Options{FS: disk.PowerLoss(rand.New(rand.NewPCG(draw, 6)))}), 0, 4)
	}
}
