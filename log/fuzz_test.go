package log_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"path/filepath"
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

var be = binary.BigEndian

func crc(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// specimen is a closed log with some of everything: three segments, of which the second
// has gaps, three leader epochs, a producer, a compressed batch and a bookmark.
type specimen struct {
	disk    *vfs.Mem
	records []log.Record
}

const specimenEnd = 40

var specimenBases = []int64{0, 8, 32}

func specimenOptions(disk vfs.FS) log.Options {
	return log.Options{FS: disk, IndexIntervalBytes: 100, MaxDecompressedBytes: 1 << 16}
}

// specimenBatch is the two records from an offset on. The producer's sequence is the offset.
func specimenBatch(t testing.TB, offset int64) record.Batch {
	t.Helper()
	opts := record.BatchOptions{Producer: &record.Producer{ID: 7, Sequence: int32(offset)}}
	if offset == 4 {
		opts.Codec = record.Snappy
	}
	at := func(offset int64) log.Record {
		return log.Record{Value: []byte(valueAt(offset)), Time: epoch.Add(time.Duration(offset^4) * time.Second)}
	}
	data, err := record.AppendBatch(nil, opts, at(offset), at(offset+1))
	require.NoError(t, err)
	b := record.Batch(data)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(int32(offset / 18 * 2))
	return b
}

func newSpecimen(t testing.TB) specimen {
	t.Helper()
	disk := vfs.NewMem()
	l := open(t, dir, specimenOptions(disk))
	for _, offset := range []int64{0, 2, 4, 6, 8, 14, 18, 30, 32, 34, 36, 38} {
		if slices.Contains(specimenBases, offset) {
			require.NoError(t, l.Roll())
			require.NoError(t, l.Close()) // which leaves a snapshot
			l = open(t, dir, specimenOptions(disk))
		}
		require.NoError(t, l.AppendAsFollower(specimenBatch(t, offset)))
	}
	b, err := l.Bookmark("reader", log.BookmarkOptions{})
	require.NoError(t, err)
	require.NoError(t, b.Move(6))
	recs := readAll(t, l)
	require.NoError(t, l.Close())
	return specimen{disk, recs}
}

// with returns a copy of the specimen's disk in which a file has other contents.
func (s specimen) with(t testing.TB, name string, data []byte) *vfs.Mem {
	t.Helper()
	disk := s.disk.Crash()
	require.NoError(t, vfs.ReplaceFile(disk, name, data))
	return disk
}

func removeFiles(t testing.TB, disk vfs.FS, suffixes ...string) {
	t.Helper()
	for _, suffix := range suffixes {
		for _, name := range filesWith(t, disk, suffix) {
			require.NoError(t, disk.Remove(name))
		}
	}
}

// answers describes what a log says to every kind of lookup.
func answers(l *log.Log) (string, error) {
	var text strings.Builder
	var errs []error
	for offset := int64(1); offset < specimenEnd; offset += 3 {
		recs, readErr := collect(l, offset)
		region, next, regionErr := l.Read(offset, offset+7, 300, true)
		region.Close()
		first, _, findErr := l.FindTime(epoch.Add(time.Duration(offset) * time.Second))
		latest, _, maxErr := l.MaxTime(offset)
		fmt.Fprintln(&text, offsetsOf(recs), region.Len(), next, first.Offset, first.LeaderEpoch, latest.Offset, l.EpochAt(offset))
		errs = append(errs, readErr, regionErr, findErr, maxErr)
	}
	return text.String(), errors.Join(errs...)
}

func (s specimen) answers(t testing.TB) string {
	t.Helper()
	l := open(t, dir, specimenOptions(s.disk.Crash()))
	text, err := answers(l)
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return text
}

// requireIntact checks that a disk holds the specimen, to readers and to a writer.
func (s specimen) requireIntact(t *testing.T, disk *vfs.Mem, want string) {
	t.Helper()
	opts := specimenOptions(disk)
	for _, opts.ReadOnly = range []bool{true, false} {
		l := open(t, dir, opts)
		got, err := answers(l)
		require.NoError(t, err)
		require.Equal(t, want, got)
		recs, err := collect(l, 0)
		require.NoError(t, err)
		require.True(t, slices.EqualFunc(s.records, recs, same))
		require.NoError(t, l.Close())
	}
}

func segmentsOf(t testing.TB, disk vfs.FS) map[string]string {
	t.Helper()
	files := image(t, disk)
	maps.DeleteFunc(files, func(name, _ string) bool { return !strings.HasSuffix(name, ".log") })
	return files
}

// readWhatever opens a disk that may hold anything, read-only and then to write. Each
// gives records in order, or says that the log is corrupt. It needs synctest's clock, since
// a read-only open waits in case what looks like damage is a writer at work.
func readWhatever(t *testing.T, disk *vfs.Mem, check func(log.Record)) {
	t.Helper()
	opts, before := specimenOptions(disk), image(t, disk)
	for _, opts.ReadOnly = range []bool{true, false} {
		l, err := log.Open(dir, opts)
		if err == nil {
			var recs []log.Record
			recs, err = collect(l, l.StartOffset())
			next := l.StartOffset()
			for _, rec := range recs {
				require.True(t, next <= rec.Offset && rec.Offset < l.EndOffset(), "offset %d", rec.Offset)
				next = rec.Offset + 1
				check(rec)
			}
			if verdict := l.Verify(l.StartOffset(), l.EndOffset()); verdict != nil {
				require.ErrorIs(t, verdict, log.ErrCorrupt)
				require.Error(t, err, "Verify found what a reader did not")
			}
			_, _ = answers(l) // which must return
			require.NoError(t, l.Close())
		}
		if err != nil && !errors.Is(err, record.ErrTooLarge) {
			require.ErrorIs(t, err, log.ErrCorrupt)
		}
		if opts.ReadOnly {
			require.True(t, maps.Equal(before, image(t, disk)), "a read-only log changed a file")
		}
		require.Zero(t, disk.OpenFiles())
	}
}

// requireRepairable repairs a disk that may hold anything, and returns its records.
func requireRepairable(t *testing.T, disk *vfs.Mem) []log.Record {
	t.Helper()
	opts := specimenOptions(disk)
	repaired, err := log.Repair(dir, opts)
	require.NoError(t, err)
	again, err := log.Repair(dir, opts)
	require.NoError(t, err)
	require.Zero(t, again)

	l := open(t, dir, opts)
	require.NoError(t, l.Verify(l.StartOffset(), l.EndOffset()))
	recs, err := collect(l, l.StartOffset())
	if errors.Is(err, record.ErrTooLarge) {
		recs, err = nil, nil
	}
	require.NoError(t, err)
	for _, rec := range recs {
		for _, lost := range repaired.Lost {
			require.False(t, lost.From <= rec.Offset && rec.Offset < lost.To, "offset %d is reported lost", rec.Offset)
		}
	}
	if end := l.EndOffset(); end < math.MaxInt64-2 {
		fill(t, l, 1)
		require.Equal(t, end+1, reopenAndClose(t, l, opts))
	}
	require.NoError(t, l.Close())
	return recs
}

func reopenAndClose(t *testing.T, l *log.Log, opts log.Options) (end int64) {
	t.Helper()
	l = reopen(t, l, opts)
	require.NoError(t, l.Close())
	return l.EndOffset()
}

// resealBatches gives a true checksum to each batch that its length can be followed to.
func resealBatches(data []byte) {
	for len(data) >= record.HeaderSize {
		size := 12 + int64(be.Uint32(data[8:]))
		if size < record.HeaderSize || size > int64(len(data)) {
			return
		}
		be.PutUint32(data[17:], crc(data[21:size]))
		data = data[size:]
	}
}

// framed is a file of ours with these fields.
func framed(format uint16, fields []byte) []byte {
	data := append(be.AppendUint16(be.AppendUint16(nil, format), uint16(len(fields))), fields...)
	return be.AppendUint32(data, crc(data))
}

// fieldsOf is the inverse of framed, for a frame that may be damaged.
func fieldsOf(frame []byte) []byte {
	if len(frame) < 4 {
		return nil
	}
	return frame[4:min(len(frame), 4+int(be.Uint16(frame[2:])))]
}

// Whatever one segment holds, the others survive a repair.
func FuzzSegment(f *testing.F) {
	const reseal, noSummaries, noCheckpoint, noSnapshots = 1, 2, 4, 8
	s := newSpecimen(f)
	for i, base := range specimenBases {
		sound := readFile(f, s.disk.Crash(), segmentFile(base, ".log"))
		for _, mode := range []uint8{0, reseal, reseal | noSummaries | noSnapshots, noSummaries | noCheckpoint} {
			f.Add(uint8(i), mode, sound)
			f.Add(uint8(i), mode, flipBit(len(sound)/2)(bytes.Clone(sound)))
		}
		f.Add(uint8(i), uint8(0), slices.Concat(sound[:130], make([]byte, 300)))
	}
	f.Fuzz(func(t *testing.T, which, mode uint8, data []byte) {
		synctest.Test(t, func(t *testing.T) {
			i := int(which) % len(specimenBases)
			if data = bytes.Clone(data); mode&reseal != 0 {
				resealBatches(data)
			}
			disk := s.with(t, segmentFile(specimenBases[i], ".log"), data)
			for bit, suffix := range map[uint8]string{noSummaries: ".summary", noCheckpoint: "log-checkpoint", noSnapshots: ".snapshot"} {
				if mode&bit != 0 {
					removeFiles(t, disk, suffix)
				}
			}
			readWhatever(t, disk.Crash(), func(rec log.Record) {
				require.True(t, mode&reseal != 0 || bytes.HasPrefix(rec.Value, []byte("value-")), "nobody wrote %q", rec.Value)
			})
			recs := requireRepairable(t, disk.Crash())
			for _, rec := range s.records {
				if in, _ := slices.BinarySearch(specimenBases, rec.Offset+1); in-1 != i && recs != nil {
					require.True(t, slices.ContainsFunc(recs, func(r log.Record) bool { return same(r, rec) }), "offset %d is lost", rec.Offset)
				}
			}
		})
	})
}

// Any bytes in an index or a summary give the answers that none would. If a checksum is
// forged to vouch for them, the log may take itself for corrupt, but changes no segment.
func FuzzIndexes(f *testing.F) {
	s := newSpecimen(f)
	want, segments := s.answers(f), segmentsOf(f, s.disk.Crash())
	exts := []string{".index", ".timeindex", ".summary"}
	for i := range uint8(9) {
		sound := readFile(f, s.disk.Crash(), segmentFile(specimenBases[i/3], exts[i%3]))
		f.Add(i, false, sound[:len(sound)/2])
		f.Add(i, true, sound)
	}
	f.Add(uint8(8), true, flipBit(9)(readFile(f, s.disk.Crash(), segmentFile(32, ".summary")))) // too long a segment
	f.Fuzz(func(t *testing.T, which uint8, forge bool, data []byte) {
		synctest.Test(t, func(t *testing.T) {
			base, kind := specimenBases[which/3%3], int(which%3)
			if forge && exts[kind] == ".summary" {
				data = framed(1, fieldsOf(data))
			}
			disk := s.with(t, segmentFile(base, exts[kind]), data)
			if exts[kind] == ".summary" && isFrame(data) {
				if be.Uint16(data) != 1 {
					return
				}
				forge = true
			} else if forge {
				editFile(t, disk, segmentFile(base, ".summary"), func(summary []byte) []byte {
					fields := fieldsOf(summary)
					be.PutUint32(fields[len(fields)-8+4*kind:], crc(data))
					return framed(1, fields)
				})
			}
			if !forge {
				s.requireIntact(t, disk, want)
				return
			}
			repairing := disk.Crash()
			disk = disk.Crash()
			readWhatever(t, disk, func(rec log.Record) { require.Equal(t, valueAt(rec.Offset), string(rec.Value)) })
			require.Equal(t, segments, segmentsOf(t, disk))
			requireRepairable(t, repairing)
		})
	})
}

func isFrame(data []byte) bool {
	return len(data) >= 8 && bytes.HasPrefix(data, framed(be.Uint16(data), fieldsOf(data)))
}

// Damage to the checkpoint, the epochs or a bookmark loses no record. A forged file is
// obeyed or reported, and never shows a record under another's offset.
func FuzzCheckpoints(f *testing.F) {
	s := newSpecimen(f)
	want, names := s.answers(f), []string{"log-checkpoint", "leader-epoch-checkpoint", "bookmark-reader"}
	for i, name := range names {
		sound := readFile(f, s.disk.Crash(), filepath.Join(dir, name))
		f.Add(uint8(i), false, sound[:len(sound)/3])
		f.Add(uint8(i), false, sound)
		f.Add(uint8(i), true, sound)
	}
	f.Add(uint8(0), true, flipBit(6)(readFile(f, s.disk.Crash(), filepath.Join(dir, names[0])))) // a start past the end
	f.Add(uint8(2), true, framed(1, []byte{0x80, 8: 0}))                                         // a negative offset
	f.Fuzz(func(t *testing.T, which uint8, forge bool, data []byte) {
		synctest.Test(t, func(t *testing.T) {
			name := names[int(which)%len(names)]
			epochs := name == "leader-epoch-checkpoint"
			if forge && !epochs {
				data = bytes.Repeat(framed(1, fieldsOf(data)), 2)
			}
			disk := s.with(t, filepath.Join(dir, name), data)
			for _, frame := range [][]byte{data, data[len(data)/2:]} {
				if !epochs && isFrame(frame) {
					if forge = true; be.Uint16(frame) != 1 {
						return
					}
				}
			}
			if forge && epochs {
				editFile(t, disk, filepath.Join(dir, "log-checkpoint"), func(checkpoint []byte) []byte {
					fields := fieldsOf(checkpoint)
					be.PutUint32(fields[len(fields)-4:], crc(data))
					return bytes.Repeat(framed(1, fields), 2)
				})
			}
			if forge && name != "bookmark-reader" {
				readWhatever(t, disk.Crash(), func(rec log.Record) { require.Equal(t, valueAt(rec.Offset), string(rec.Value)) })
				requireRepairable(t, disk.Crash())
				return
			}
			s.requireIntact(t, disk, want)
			l := open(t, dir, specimenOptions(disk))
			at, kept := bookmarksOf(t, l)["reader"]
			require.True(t, kept && at >= 0 && (at <= 6 || forge && at <= specimenEnd), "the bookmark is at %d", at)
		})
	})
}

// A damaged snapshot is rebuilt from the batches. A forged one changes no record, and
// leaves a log that takes a new producer and can save what it knows.
func FuzzSnapshot(f *testing.F) {
	s := newSpecimen(f)
	want, name := s.answers(f), segmentFile(specimenEnd, ".snapshot")
	sound := readFile(f, s.disk.Crash(), name)
	f.Add(false, sound[:len(sound)-1])
	f.Add(true, sound)
	f.Add(true, flipBit(10+46+20)(bytes.Clone(sound))) // a batch past the end
	f.Add(true, readFile(f, s.disk.Crash(), segmentFile(8, ".snapshot")))
	f.Fuzz(func(t *testing.T, forge bool, data []byte) {
		const header, entry = 10, 46
		if data = bytes.Clone(data); forge && len(data) >= header {
			data = data[:len(data)-(len(data)-header)%entry]
			be.PutUint32(data[6:], uint32(len(data)/entry))
			be.PutUint32(data[2:], crc(data[6:]))
		}
		forge = len(data) >= header && be.Uint32(data[2:]) == crc(data[6:])
		opts := specimenOptions(s.with(t, name, data))
		s.requireIntact(t, opts.FS.(*vfs.Mem), want)

		l := open(t, dir, opts)
		retry, err := l.AppendAsLeader(specimenBatch(t, 32), 4)
		switch {
		case !forge:
			require.NoError(t, err)
			require.Equal(t, log.Appended{First: 32, Last: 33, Time: retry.Time, Duplicate: true}, retry)
		case err == nil:
			require.True(t, retry.First >= 0 && retry.Last < l.EndOffset(), "acknowledged as %+v", retry)
		default:
			require.True(t, errors.Is(err, log.ErrOutOfOrderSequence) || errors.Is(err, log.ErrProducerEpoch), err)
		}
		fresh := batchOf(t, &record.Producer{ID: 9, Epoch: math.MaxInt16}, 1)
		if first, err := l.AppendAsLeader(fresh, 4); err == nil {
			l = reopen(t, l, opts)
			again, err := l.AppendAsLeader(fresh, 4)
			require.NoError(t, err)
			require.Equal(t, first.First, again.First)
		} else {
			require.True(t, forge, err)
		}
	})
}
