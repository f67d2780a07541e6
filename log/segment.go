package log

import (
	"errors"
	"io"
	"math"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// segment is one file of batches. Log.mu guards its outline and flags.
type segment struct {
	outline
	// inMemory is set while the outline has the index. Otherwise that is in files,
	// which have these sums.
	inMemory bool
	sums     indexSums
	// unsaved is set while the files of the index are missing or out of date.
	unsaved bool
	// gapsSaved, which filing guards, is lastGap as of the index in the files.
	gapsSaved int64
	// opened stands in for the time of the first batch, if none has one.
	opened time.Time

	// serial tells the segment from all others that its log has had.
	serial         uint64
	name           string
	file           cached[vfs.File]
	offsets, times cached[indexFile]
	unreadable     unreadablePages

	// pins counts the log's own reference and those of readers.
	pins atomic.Int32
	// kept is set while a use of the file is held on behalf of the pins.
	kept atomic.Bool
	// releaseFile and unpinFunc are made once, so that a read allocates neither.
	releaseFile, unpinFunc func()
}

func (l *Log) newSegment(o outline) *segment {
	s := &segment{outline: o, inMemory: true, opened: time.Now(), name: l.dir.file(o.base, extLog)}
	s.serial = l.serials.Add(1)
	flag := os.O_RDWR
	if l.readOnly {
		flag = os.O_RDONLY
	}
	s.file.cache, s.offsets.cache, s.times.cache = l.pool.files, l.pool.indexes, l.pool.indexes
	s.file.load = func() (vfs.File, error) { return l.dir.fs.Open(s.name, flag) }
	s.offsets.load = func() (indexFile, error) {
		return l.dir.openIndexFile(l.dir.file(s.base, extIndex), l.indexSums(s).Offsets)
	}
	s.times.load = func() (indexFile, error) {
		return l.dir.openIndexFile(l.dir.file(s.base, extTimeIndex), l.indexSums(s).Times)
	}
	s.releaseFile, s.unpinFunc = s.file.release, s.unpin
	s.pins.Store(1)
	return s
}

func (l *Log) indexSums(s *segment) indexSums {
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.sums
}

// Acquire implements [zerocopy.Source].
func (s *segment) Acquire() (io.ReaderAt, func(), error) {
	f, err := s.file.acquire()
	return f, s.releaseFile, err
}

// ReadAt fills in the pages that the disk cannot read.
func (s *segment) ReadAt(p []byte, off int64) (int, error) {
	f, err := s.file.acquire()
	if err != nil {
		return 0, err
	}
	defer s.file.release()
	return s.unreadable.readAt(f, p, off)
}

// keepOpen holds the file open until the last pin goes, so that its name may change.
func (s *segment) keepOpen() error {
	if s.kept.Load() {
		return nil
	}
	_, err := s.file.acquire()
	s.kept.Store(err == nil)
	return err
}

// retire gives up the log's reference to a segment that has left its list. It must
// come before the file is removed or replaced.
func (s *segment) retire() {
	if s.pins.Load() > 1 && s.keepOpen() != nil {
		s.file.drop() // better that its readers fail than open some other file
	}
	s.unpin()
}

func (s *segment) unpin() {
	if s.pins.Add(-1) > 0 {
		return
	}
	s.file.drop()
	s.offsets.drop()
	s.times.drop()
	if s.kept.Load() {
		s.file.release()
	}
}

// view is a pinned segment at one moment.
type view struct {
	outline
	log      *Log
	segment  *segment
	inMemory bool
	// fresh is set if this process wrote or verified the last batch.
	fresh bool
	// inner is set if the log begins before the segment.
	inner bool
	// limit is the offset at which the next segment begins, or the log ended.
	limit  int64
	epochs attested
}

func (v *view) close() {
	if v.segment != nil {
		v.segment.unpin()
		v.segment = nil
	}
}

// seek returns the place to scan from for the batch that reaches offset or position,
// whichever comes first, and a place that the batch does not begin after.
func (v *view) seek(offset, position int64) (from, to entry, err error) {
	bound := entry{offset - v.base, position}
	if !v.inMemory {
		err = v.search(&v.segment.offsets, func(data []byte) { from, to = index{offsets: data}.around(bound) })
	}
	if err == nil && !v.inMemory && from.position >= max(v.Size, 1) {
		err = v.rebuildIndex() // a scan from there would find nothing, and no damage
	}
	if v.inMemory {
		from, to = v.index.around(bound)
	}
	if to == (entry{}) {
		to = entry{v.Next - v.base, v.Size}
	}
	return from, to, err
}

// approach returns a scanner that is near the batch that reaches offset, and not past it.
func (v *view) approach(offset int64, window int) (scanner, error) {
	if offset <= v.base {
		return v.scanner(entry{}, window), nil
	}
	from, to, err := v.seek(offset, noBound)
	s := v.scanner(from, window)
	if records := to.relative - from.relative; records > 0 && window == seekWindow {
		// Copying costs more than calling, so the first read ends just past the batch if
		// the records here are of about one size.
		distance := (to.position - from.position) * (offset - v.base - from.relative + 1) / records
		s.guess = int(min(distance+distance/16+record.HeaderSize, seekWindow))
	}
	return s, err
}

// seekTime is [index.timeFloor] in absolute offsets.
func (v *view) seekTime(timestampBound, offsetBound int64) (timestamp, offset int64, err error) {
	if !v.inMemory {
		err = v.search(&v.segment.times, func(data []byte) {
			timestamp, offset = index{times: data}.timeFloor(timestampBound, offsetBound-v.base)
		})
	}
	if v.inMemory {
		timestamp, offset = v.index.timeFloor(timestampBound, offsetBound-v.base)
	}
	return timestamp, v.base + offset, err
}

// search reads an index file. If that is damaged it rebuilds the index in memory.
func (v *view) search(file *cached[indexFile], read func([]byte)) error {
	return v.searchWithin(trustPeriod, file, read)
}

// searchWithin first verifies the file, unless it has been within a period.
func (v *view) searchWithin(period time.Duration, file *cached[indexFile], read func([]byte)) error {
	x, err := file.acquire()
	if err == nil {
		if err = x.check(period); err == nil {
			err = x.view(read)
		}
		file.release()
	}
	if errors.Is(err, errBadIndex) || errors.Is(err, zerocopy.ErrFault) || errors.Is(err, syscall.EIO) {
		return v.rebuildIndex()
	}
	return err
}

func (v *view) rebuildIndex() error {
	l, rebuilt := v.log, newOutline(v.base)
	v.segment.offsets.expire()
	v.segment.times.expire()
	s := v.scanner(entry{}, scanWindow)
	s.evidence = indexEvidence{}
	err := s.indexInto(&rebuilt, l.options().IndexIntervalBytes)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return err
	}
	// What lies before any damage can still be read, and readers will meet the rest.
	v.index, v.inMemory = rebuilt.index, true
	l.mu.Lock()
	defer l.mu.Unlock()
	v.segment.index, v.segment.inMemory, v.segment.unsaved = rebuilt.index, true, err == nil
	l.scheduleSaveLocked()
	return nil
}

// scanner starts at a batch that the index points at, or at the first.
func (v *view) scanner(at entry, window int) scanner {
	return scanner{
		file: v.segment, name: v.segment.name, window: window,
		position: at.position, size: v.Size,
		next: v.base + at.relative, limit: v.Next, dense: !v.Gaps, landing: true, inner: v.inner, epochs: v.epochs,
		exact: true, holes: v.holes, evidence: v.evidence(),
	}
}

func (v *view) evidence() indexEvidence {
	if v.inMemory {
		return indexEvidence{base: v.base, index: v.index}
	}
	return indexEvidence{base: v.base, segment: v.segment}
}

// scanFrom returns a scanner at the first batch that reaches offset, and that batch's
// header, or nil if the segment has none. The scanner starts with the given buffer.
func (v *view) scanFrom(offset int64, window int, buffer []byte) (s scanner, h record.Batch, err error) {
	if s, err = v.approach(offset, window); err != nil {
		return s, nil, err
	}
	s.buffer = buffer[:0]
	h, err = s.skipTo(offset)
	return s, h, err
}

// noBound, as an offset, position or timestamp, is beyond every real one.
const noBound = math.MaxInt64
