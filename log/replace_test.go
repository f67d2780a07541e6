package log_test

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// flipInPlace damages a file that may be open.
func flipInPlace(t testing.TB, disk vfs.FS, name string, position int64, mask byte) {
	t.Helper()
	f, err := disk.Open(name, os.O_RDWR)
	require.NoError(t, err)
	b := make([]byte, 1)
	_, err = f.ReadAt(b, position)
	require.NoError(t, err)
	_, err = f.WriteAt([]byte{b[0] ^ mask}, position)
	require.NoError(t, errors.Join(err, f.Sync(), f.Close()))
}

// fetchAround reads as a consumer does, and skips the offsets that errors name.
func fetchAround(t testing.TB, l *log.Log, span log.Span, maxBytes int) (batches []byte, unreadable []log.Span) {
	t.Helper()
	for at := span.From; at < span.To; {
		region, next, err := l.Read(at, span.To, maxBytes, true)
		if damage, ok := errors.AsType[*log.CorruptError](err); ok {
			require.Greater(t, damage.Offsets.To, at, "%v", err)
			require.ErrorContains(t, err, fmt.Sprintf("offsets %d to %d", damage.Offsets.From, damage.Offsets.To-1))
			at, unreadable = damage.Offsets.To, append(unreadable, damage.Offsets)
			continue
		}
		require.NoError(t, err)
		if next == at { // the rest is a gap
			break
		}
		batches, err = region.AppendTo(batches)
		region.Close()
		require.NoError(t, err)
		at = next
	}
	return batches, unreadable
}

func wholeOf(l *log.Log) log.Span { return log.Span{From: l.StartOffset(), To: l.EndOffset()} }

func copyOf(t testing.TB, l *log.Log, span log.Span) []byte {
	t.Helper()
	batches, unreadable := fetchAround(t, l, span, 1<<20)
	require.Empty(t, unreadable)
	return batches
}

func scrubAll(t testing.TB, l *log.Log) {
	t.Helper()
	for at := int64(0); ; {
		next, _, err := l.Scrub(at, 200)
		require.NoError(t, err)
		if next <= at {
			return
		}
		at = next
	}
}

func replaceAll(t testing.TB, l, sound *log.Log) {
	t.Helper()
	for _, damage := range l.Damage() {
		require.NoError(t, l.Replace(t.Context(), damage.Offsets, copyOf(t, sound, damage.Offsets)))
	}
	require.Empty(t, l.Damage())
}

func repairing(opts log.Options) log.Options {
	opts.OnDamage = func() {}
	return opts
}

// layouts are the first offsets of batches of two records. Each log rolls before the sixth.
var layouts = map[string][]int64{
	"dense": {0, 2, 4, 6, 8, 10, 12, 14, 16, 18},
	"gaps":  {4, 16, 18, 20, 40, 64, 72, 96, 98, 130},
}

func laidOut(t testing.TB, offsets []int64) (l *log.Log, disk *vfs.Mem) {
	t.Helper()
	disk = vfs.NewMem()
	l = open(t, dir, log.Options{FS: disk, IndexIntervalBytes: 300})
	for i, offset := range offsets {
		if i == 5 {
			require.NoError(t, l.Roll())
		}
		b := specimenBatch(t, offset)
		b.SetLeaderEpoch(int32(i / 4))
		require.NoError(t, l.AppendAsFollower(b))
	}
	return l, disk
}

// forEachFlip visits each byte of each segment of a closed log, with the batch that it is in.
func forEachFlip(t *testing.T, disk *vfs.Mem, visit func(name string, position int64, mask byte, b record.Batch)) {
	for _, name := range filesWith(t, disk, ".log") {
		var begin int64
		for b, err := range record.Split(readFile(t, disk, name)) {
			require.NoError(t, err)
			for at := range int64(record.HeaderSize + 2) {
				masks := []byte{1 << (at % 8)}
				if at == 7 || at == 11 || at == 15 || at == 26 { // offset, length, epoch, last offset
					masks = []byte{1, 2, 4, 8, 16, 32, 64, 128}
				}
				for _, mask := range masks {
					visit(name, begin+at, mask, b)
				}
			}
			begin += int64(len(b))
		}
	}
}

func TestAFlipAnywhereCostsOneBatchUntilItIsReplaced(t *testing.T) {
	for layout, offsets := range layouts {
		for _, whileOpen := range []bool{false, true} {
			t.Run(fmt.Sprint(layout, ", open: ", whileOpen), func(t *testing.T) {
				sound, disk := laidOut(t, offsets)
				require.NoError(t, sound.Close())
				sound = open(t, dir, log.Options{FS: disk.Crash()})
				closed, disk := laidOut(t, offsets)
				require.NoError(t, closed.Close())
				whole, turn := copyOf(t, sound, wholeOf(sound)), 0
				forEachFlip(t, disk, func(name string, position int64, mask byte, b record.Batch) {
					opts, what := repairing(log.Options{FS: copyDisk(t, disk)}), fmt.Sprintf("%s, byte %d ^ %d", name, position, mask)
					if !whileOpen {
						flipInPlace(t, opts.FS, name, position, mask)
					}
					l, err := log.Open(dir, opts)
					require.NoError(t, err, what)
					defer l.Close()
					if whileOpen {
						flipInPlace(t, opts.FS, name, position, mask)
					}
					turn++
					switch turn % 3 {
					case 1:
						scrubAll(t, l)
						require.Len(t, l.Damage(), 1, what)
					case 2: // the first to meet the damage is a reader that begins just after it
						following := append(slices.Clone(offsets), l.EndOffset())[slices.Index(offsets, b.BaseOffset())+1]
						after := log.Span{From: following, To: l.EndOffset()}
						require.Equal(t, copyOf(t, sound, after), copyOf(t, l, after), what)
					}
					got, unreadable := fetchAround(t, l, wholeOf(l), []int{1, 1 << 20}[turn/3%2])
					require.Len(t, unreadable, 1, what)
					require.Equal(t, strings.Replace(string(whole), string(b), "", 1), string(got), what)
					_, err = collect(l, 0)
					require.ErrorContains(t, err, fmt.Sprintf("offsets %d to ", unreadable[0].From), what)

					replaceAll(t, l, sound)
					require.Equal(t, whole, copyOf(t, l, wholeOf(l)), what)
					require.Equal(t, readFile(t, disk, name), readFile(t, opts.FS.(*vfs.Mem).PowerLoss(nil), name), what)
				})
			})
		}
	}
}

func TestRunsOfZerosOrNoiseAreReadAroundAndReplaced(t *testing.T) {
	for seed := range uint64(300) {
		rng, offsets := rand.New(rand.NewPCG(seed, 14)), []int64{0}
		for range 40 {
			offsets = append(offsets, offsets[len(offsets)-1]+2+int64(seed%2)*rng.Int64N(2)*rng.Int64N(9))
		}
		sound, _ := laidOut(t, offsets)
		l, disk := laidOut(t, offsets)
		require.NoError(t, errors.Join(l.Roll(), l.Close()))
		name := filesWith(t, disk, ".log")[1]
		before := readFile(t, disk, name)
		l = open(t, dir, log.Options{FS: disk})
		editFile(t, disk, name, func(data []byte) []byte {
			for range 1 + rng.IntN(3) {
				from, mask := rng.IntN(len(data)), byte(255*rng.IntN(2))
				for at := min(from+rng.IntN(700), len(data)-1); at >= from; at-- {
					data[at] = byte(rng.Uint32()) & mask
				}
			}
			return data[:len(data)-rng.IntN(2)*rng.IntN(300)]
		})
		got, _ := fetchAround(t, l, wholeOf(l), 1+rng.IntN(2000))
		for b, err := range record.Split(got) {
			require.NoError(t, err, "seed %d", seed)
			require.Equal(t, copyOf(t, sound, log.Span{From: b.BaseOffset(), To: b.LastOffset() + 1}), []byte(b), "seed %d", seed)
		}
		replaceAll(t, l, sound)
		require.Equal(t, before, readFile(t, disk, name), "seed %d", seed)
		require.NoError(t, errors.Join(l.Close(), sound.Close()))
	}
}

func copyDisk(t testing.TB, disk *vfs.Mem) *vfs.Mem {
	t.Helper()
	copied := vfs.NewMem()
	require.NoError(t, vfs.MkdirAll(copied, dir))
	for name, data := range image(t, disk) {
		require.NoError(t, vfs.ReplaceFile(copied, name, []byte(data)))
	}
	return copied
}

func TestDamageBelowTheRecoveryPointOfACrashedLogIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		offsets := layouts["dense"]
		sound, _ := laidOut(t, offsets)
		l, disk := laidOut(t, offsets)
		time.Sleep(2 * time.Second) // for the recovery point
		disk = disk.Crash()
		_ = l.Close()
		whole := copyOf(t, sound, wholeOf(sound))
		forEachFlip(t, disk, func(name string, position int64, mask byte, b record.Batch) {
			opts, what := repairing(log.Options{FS: copyDisk(t, disk)}), fmt.Sprintf("%s, byte %d ^ %d", name, position, mask)
			flipInPlace(t, opts.FS, name, position, mask)
			l, err := log.Open(dir, opts)
			require.NoError(t, err, what)
			// A restart before the repair must find the same damage.
			l = reopen(t, l, opts)
			defer l.Close()
			scrubAll(t, l)
			require.Len(t, l.Damage(), 1, what)
			replaceAll(t, l, sound)
			require.Equal(t, whole, copyOf(t, l, wholeOf(l)), what)
			again, err := l.AppendAsLeader(specimenBatch(t, max(b.BaseOffset(), 10)), 9)
			require.NoError(t, err, what)
			require.True(t, again.Duplicate, what)
			at, _, err := l.MaxTime(l.EndOffset())
			require.NoError(t, err, what)
			require.EqualValues(t, 19, at.Offset, what)
		})
	})
}

func TestAnOffsetThatMovesIntoAGapIsNoticedAfterACrash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, disk := laidOut(t, layouts["gaps"])
		time.Sleep(2 * time.Second)
		opts := repairing(log.Options{FS: disk.Crash()})
		editBatch(t, opts.FS, 42, 72, func(b record.Batch) { b.SetBaseOffset(73) })
		damage := open(t, dir, opts).Damage()
		require.Len(t, damage, 1)
		require.Equal(t, log.Span{From: 66, To: 96}, damage[0].Offsets)
	})
}

func TestTheScrubIndexesTheGapsOfAnEarlierRelease(t *testing.T) {
	l, disk := laidOut(t, layouts["gaps"])
	require.NoError(t, l.Close())
	editFile(t, disk, segmentFile(0, ".index"), func([]byte) []byte { return nil })
	editFile(t, disk, segmentFile(0, ".summary"), func(data []byte) []byte {
		fields := data[4 : len(data)-4]
		be.PutUint32(fields[len(fields)-8:], crc(nil))
		return framed(1, fields)
	})
	l = open(t, dir, log.Options{FS: disk})
	require.Len(t, readAll(t, l), 20)
	require.Empty(t, readFile(t, disk, segmentFile(0, ".index")))
	scrubAll(t, l)
	require.NoError(t, l.Close())

	editBatch(t, disk, 0, 16, func(b record.Batch) { b.SetBaseOffset(8) })
	_, err := collect(open(t, dir, log.Options{FS: disk}), 0)
	require.ErrorContains(t, err, "offsets 6 to 17")
}

func TestBytesAreVerifiedUnlessLatelyWrittenOrVerified(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, reads := vfs.NewMem(), 0
		l := open(t, dir, log.Options{FS: disk})
		for range 8 {
			_, err := l.Append(log.Record{Value: make([]byte, 100<<10)})
			require.NoError(t, err)
		}
		disk.Intercept(func(c vfs.Call) error {
			if c.Op == vfs.OpRead {
				reads++
			}
			return nil
		})
		verifies := func() bool {
			reads = 0
			region, _, err := l.Read(0, 8, 1<<20, true)
			require.NoError(t, err)
			region.Close()
			return reads > 8
		}
		require.False(t, verifies(), "just written")
		time.Sleep(time.Minute)
		require.True(t, verifies(), "written a minute ago")
		time.Sleep(59 * time.Second)
		require.False(t, verifies(), "verified within the minute")
		time.Sleep(time.Second)
		require.True(t, verifies(), "being read does not prolong that")
		require.NoError(t, l.Roll())
		synctest.Wait()
		require.True(t, verifies(), "sealed")
	})
}

func TestAFlipInAMappedIndexMisleadsNoReader(t *testing.T) {
	path := t.TempDir()
	l := open(t, path, log.Options{IndexIntervalBytes: 100, SyncRecords: log.SyncNever})
	fill(t, l, 9)
	require.NoError(t, errors.Join(l.Roll(), l.Close()))
	name := path + "/00000000000000000000.index"
	sound := readFile(t, vfs.OS(), name)
	for position := range int64(len(sound)) {
		l := open(t, path, log.Options{IndexIntervalBytes: 100})
		want := copyOf(t, l, log.Span{From: 1, To: 9}) // which maps the index
		flipInPlace(t, vfs.OS(), name, position, 1<<(position%8))
		for from := int64(1); from < 9; from++ {
			require.Equal(t, want[(from-1)*filledBatch:], copyOf(t, l, log.Span{From: from, To: 9}))
			require.Equal(t, want[:from*filledBatch], copyOf(t, l, log.Span{From: 1, To: from + 1}))
		}
		scrubAll(t, l)
		require.Empty(t, l.Damage())
		require.NoError(t, l.Close())
		require.Equal(t, sound, readFile(t, vfs.OS(), name))
	}
}

// keyed returns a compacted log of one history, whose first two batches are later replaced.
func keyed(t *testing.T) (*log.Log, log.Options) {
	opts := repairing(log.Options{FS: vfs.NewMem(), Compact: true})
	l := open(t, dir, opts)
	for i, key := range strings.Split("abcdab", "") {
		_, err := l.Append(log.Record{Key: []byte(key), Value: []byte(fmt.Sprint(i))})
		require.NoError(t, err)
	}
	return l, opts
}

const keyedBatch = 70

func TestACopyThatIsCompactedDifferentlyTakesANewFile(t *testing.T) {
	compacted, _ := keyed(t)
	require.NoError(t, errors.Join(compacted.Roll(), compacted.Clean(t.Context())))
	for _, sealed := range []bool{false, true} {
		l, opts := keyed(t)
		if sealed {
			require.NoError(t, l.Roll())
		}
		lent, _, err := l.Read(3, 4, 1<<20, true)
		require.NoError(t, err)
		for _, batch := range []int64{1, 2, 5} {
			flipInPlace(t, opts.FS, segmentFile(0, ".log"), (batch+1)*keyedBatch-2, 1)
		}
		if sealed {
			require.ErrorContains(t, l.Clean(t.Context()), "corrupt")
			require.NotEmpty(t, l.Damage(), "compaction tells of what it meets")
		}
		scrubAll(t, l)
		require.Len(t, l.Damage(), 3)
		replaceAll(t, l, compacted)
		require.Equal(t, "a=0 c=2 d=3 a=4 b=5", pairs(t, l))
		data, err := lent.AppendTo(nil)
		lent.Close()
		require.NoError(t, errors.Join(err, record.Batch(data).CheckCRC()))

		l = reopen(t, l, opts)
		require.NoError(t, l.Clean(t.Context()))
		require.Equal(t, "c=2 d=3 a=4 b=5", pairs(t, l))
	}
}

func TestAPowerCutAtAnyCallOfARepairLeavesItToBeDoneAgain(t *testing.T) {
	compacted, _ := keyed(t)
	require.NoError(t, errors.Join(compacted.Roll(), compacted.Clean(t.Context())))
	for batch, want := range map[int64]string{1: "a=0 c=2 d=3 a=4 b=5", 2: "a=0 b=1 c=2 d=3 a=4 b=5"} {
		for _, without := range [][]string{nil, {".summary", ".snapshot"}} {
			for calls, done := 0, false; !done; calls++ {
				l, opts := keyed(t)
				require.NoError(t, l.Close())
				disk := opts.FS.(*vfs.Mem)
				removeFiles(t, disk, without...)
				flipInPlace(t, disk, segmentFile(0, ".log"), (batch+1)*keyedBatch-2, 1)
				l = open(t, dir, opts)
				damage, left := l.Damage()[0].Offsets, make(chan struct{}, calls)
				disk.Intercept(func(vfs.Call) error {
					select {
					case left <- struct{}{}:
						return nil
					default:
						return vfs.ErrCrashed
					}
				})
				err := l.Replace(t.Context(), damage, copyOf(t, compacted, damage))
				done, opts.FS = len(left) < calls, disk.PowerLoss(nil)
				_ = l.Close()

				l = open(t, dir, opts)
				scrubAll(t, l)
				require.True(t, err != nil || len(l.Damage()) == 0, "a repair that returned is durable")
				replaceAll(t, l, compacted)
				require.Equal(t, want, pairs(t, l), "after %d calls", calls)
			}
		}
	}
}

func TestACopyOfOtherRecordsIsRefused(t *testing.T) {
	sound, _ := laidOut(t, layouts["dense"])
	l, disk := laidOut(t, layouts["dense"])
	flipInPlace(t, disk, segmentFile(0, ".log"), 70, 1)
	scrubAll(t, l)
	damage := l.Damage()[0].Offsets
	edited := func(edit func(record.Batch)) []byte {
		b := copyOf(t, sound, damage)
		edit(b)
		return b
	}
	copies := map[string][]byte{
		"none":          nil,
		"another epoch": edited(func(b record.Batch) { b.SetLeaderEpoch(1) }),
		"other offsets": edited(func(b record.Batch) { b.SetBaseOffset(1) }),
		"damaged too":   edited(func(b record.Batch) { b[70] ^= 2 }),
		"too many":      copyOf(t, sound, log.Span{From: 0, To: 4}),
	}
	for _, name := range slices.Sorted(maps.Keys(copies)) {
		require.ErrorIs(t, l.Replace(t.Context(), damage, copies[name]), fs.ErrInvalid, name)
	}
	require.Len(t, l.Damage(), 1)

	disk.SetCapacity(disk.Used())
	replaceAll(t, l, sound) // on a full disk
}

func TestAReadOnlyOpenerSeesARepair(t *testing.T) {
	sound, _ := laidOut(t, layouts["dense"])
	l, disk := laidOut(t, layouts["dense"])
	l = reopen(t, l, log.Options{FS: disk})
	reader := open(t, dir, log.Options{FS: disk, ReadOnly: true})
	flipInPlace(t, disk, segmentFile(0, ".log"), 70, 1)
	_, err := collect(reader, 0)
	require.ErrorContains(t, err, "offsets 0 to 1")
	scrubAll(t, l)
	replaceAll(t, l, sound)
	require.Len(t, readAll(t, reader), 20)
}

func TestATruncationThatMeetsDamageChangesNothingUnlessItCutsItOff(t *testing.T) {
	sound, _ := laidOut(t, layouts["dense"])
	size := int64(len(specimenBatch(t, 10)))
	for _, at := range []int64{7, 11, 70} {
		l, disk := laidOut(t, layouts["dense"])
		flipInPlace(t, disk, segmentFile(10, ".log"), size+at, 1)
		flipInPlace(t, disk, segmentFile(10, ".log"), 3*size+at, 1)
		require.ErrorContains(t, l.TruncateAsFollower(16), "offsets 12 to 13")
		require.NoError(t, l.Err())
		damage := l.Damage()[0].Offsets
		require.NoError(t, l.Replace(t.Context(), damage, copyOf(t, sound, damage)))
		require.NoError(t, l.TruncateAsFollower(16))
		require.Empty(t, l.Damage())
		require.Equal(t, copyOf(t, sound, log.Span{To: 16}), copyOf(t, l, wholeOf(l)))
	}
}

// withDeletedKey returns a log in which k has a value at offset 1 and a tombstone at 3.
func withDeletedKey(t *testing.T) (*log.Log, vfs.FS) {
	disk := vfs.NewMem()
	l := open(t, dir, repairing(log.Options{FS: disk, Compact: true, HoldCleanup: true}))
	for i, key := range strings.Split("akbkc", "") {
		rec := log.Record{Key: []byte(key), Value: []byte("v")}
		if i == 3 {
			rec.Value = nil
		}
		_, err := l.Append(rec)
		require.NoError(t, err)
	}
	require.NoError(t, l.Roll())
	return l, disk
}

func TestNoCopyBringsADeletedKeyBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		behind, behindDisk := withDeletedKey(t)
		ahead, aheadDisk := withDeletedKey(t)
		ahead.SetCleanupLimit(ahead.EndOffset())
		for range 2 {
			require.NoError(t, ahead.Clean(t.Context()))
			time.Sleep(25 * time.Hour)
		}
		require.Equal(t, "a=v b=v c=v", pairs(t, ahead))

		// One copy lacks the tombstone of a value that stays. The other has the value alone.
		flipInPlace(t, behindDisk, segmentFile(0, ".log"), 4*keyedBatch-3, 1)
		flipInPlace(t, aheadDisk, segmentFile(0, ".log"), keyedBatch-2, 1)
		for l, source := range map[*log.Log]*log.Log{behind: ahead, ahead: behind} {
			scrubAll(t, l)
			offsets := l.Damage()[0].Offsets
			err := l.Replace(t.Context(), offsets, copyOf(t, source, offsets))
			require.ErrorIs(t, err, log.ErrCompactedDifferently)
			require.Len(t, l.Damage(), 1)
		}
	})
}
