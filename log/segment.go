package log

import (
	"errors"
	"io"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/filecache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// logSegment is one file of batches. Log.mu guards its outline and flags.
type logSegment struct {
	segment.Meta
	// indexInMemory is set while the outline has the index. Otherwise that is in files,
	// which have these sums.
	indexInMemory bool
	sums          segment.IndexSums
	// indexUnsaved is set while the files of the index are missing or out of date.
	indexUnsaved bool
	// gapsSaved, which filing guards, is lastGap as of the index in the files.
	gapsSaved int64
	// opened stands in for the time of the first batch, if none has one.
	opened time.Time

	// serial tells the segment from all others that its log has had.
	serial     uint64
	name       string
	file       filecache.Entry[vfs.File]
	indexFiles segment.IndexFiles
	unreadable segment.UnreadablePages

	// pins counts the log's own reference and those of readers.
	pins atomic.Int32
	// heldOpen is set while a use of the file is held on behalf of the pins.
	heldOpen atomic.Bool
	// releaseFile and unpinFunc are made once, so that a read allocates neither.
	releaseFile, unpinFunc func()
}

func (l *Log) newSegment(meta segment.Meta) *logSegment {
	s := &logSegment{Meta: meta, indexInMemory: true, opened: time.Now(), name: l.dir.File(meta.Base, segment.ExtLog)}
	s.serial = l.lastSerial.Add(1)
	flag := os.O_RDWR
	if l.readOnly {
		flag = os.O_RDONLY
	}
	s.file.Init(l.pool.files, func() (vfs.File, error) { return l.dir.FS.Open(s.name, flag) })
	s.indexFiles.Offsets.Init(l.pool.indexes, func() (segment.IndexFile, error) {
		return l.dir.OpenIndexFile(l.dir.File(s.Base, segment.ExtIndex), l.indexSums(s).Offsets)
	})
	s.indexFiles.Times.Init(l.pool.indexes, func() (segment.IndexFile, error) {
		return l.dir.OpenIndexFile(l.dir.File(s.Base, segment.ExtTimeIndex), l.indexSums(s).Times)
	})
	s.releaseFile, s.unpinFunc = s.file.Release, s.unpin
	s.pins.Store(1)
	return s
}

func (l *Log) indexSums(s *logSegment) segment.IndexSums {
	l.mu.Lock()
	defer l.mu.Unlock()
	return s.sums
}

// Acquire implements [zerocopy.Source].
func (s *logSegment) Acquire() (io.ReaderAt, func(), error) {
	f, err := s.file.Acquire()
	return f, s.releaseFile, err
}

// ReadAt fills in the pages that the disk cannot read.
func (s *logSegment) ReadAt(p []byte, off int64) (int, error) {
	f, err := s.file.Acquire()
	if err != nil {
		return 0, err
	}
	defer s.file.Release()
	return s.unreadable.ReadAt(f, p, off)
}

// holdOpen holds the file open until the last pin goes, so that its name may change.
func (s *logSegment) holdOpen() error {
	if s.heldOpen.Load() {
		return nil
	}
	_, err := s.file.Acquire()
	s.heldOpen.Store(err == nil)
	return err
}

// retire gives up the log's reference to a segment that has left its list. It must
// come before the file is removed or replaced.
func (s *logSegment) retire() {
	if s.pins.Load() > 1 && s.holdOpen() != nil {
		s.file.Drop() // better that its readers fail than open some other file
	}
	s.unpin()
}

func (s *logSegment) unpin() {
	if s.pins.Add(-1) > 0 {
		return
	}
	s.file.Drop()
	s.indexFiles.Offsets.Drop()
	s.indexFiles.Times.Drop()
	if s.heldOpen.Load() {
		s.file.Release()
	}
}

// segmentView is a pinned segment at one moment.
type segmentView struct {
	segment.Meta
	log           *Log
	segment       *logSegment
	indexInMemory bool
	// endVerified is set if this process wrote or verified the last batch.
	endVerified bool
	// afterLogStart is set if the log begins before the segment.
	afterLogStart bool
	// limit is the offset at which the next segment begins, or the log ended.
	limit  int64
	epochs epochcache.Trusted
}

func (v *segmentView) close() {
	if v.segment != nil {
		v.segment.unpin()
		v.segment = nil
	}
}

// seek returns the place to scan from for the batch that reaches offset or position,
// whichever comes first, and a place that the batch does not begin after.
func (v *segmentView) seek(offset, position int64) (from, to segment.IndexEntry, err error) {
	bound := segment.IndexEntry{RelativeOffset: offset - v.Base, Position: position}
	if !v.indexInMemory {
		err = v.readIndexFile(&v.segment.indexFiles.Offsets, func(data []byte) { from, to = segment.Index{Offsets: data}.Lookup(bound) })
	}
	if err == nil && !v.indexInMemory && from.Position >= max(v.Size, 1) {
		err = v.rebuildIndex() // a scan from there would find nothing, and no damage
	}
	if v.indexInMemory {
		from, to = v.Index.Lookup(bound)
	}
	if to == (segment.IndexEntry{}) {
		to = segment.IndexEntry{RelativeOffset: v.Next - v.Base, Position: v.Size}
	}
	return from, to, err
}

// scannerNear returns a scanner that is near the batch that reaches offset, and not past it.
func (v *segmentView) scannerNear(offset int64, window int) (segment.Scanner, error) {
	if offset <= v.Base {
		return v.scanner(segment.IndexEntry{}, window), nil
	}
	from, to, err := v.seek(offset, segment.NoBound)
	s := v.scanner(from, window)
	if records := to.RelativeOffset - from.RelativeOffset; records > 0 && window == segment.SeekWindow {
		// Copying costs more than calling, so the first read ends just past the batch if
		// the records here are of about one size.
		distance := (to.Position - from.Position) * (offset - v.Base - from.RelativeOffset + 1) / records
		s.FirstReadSize = int(min(distance+distance/16+record.HeaderSize, segment.SeekWindow))
	}
	return s, err
}

// seekTime is [segment.Index.TimeFloor] in absolute offsets.
func (v *segmentView) seekTime(timestampBound, offsetBound int64) (timestamp, offset int64, err error) {
	if !v.indexInMemory {
		err = v.readIndexFile(&v.segment.indexFiles.Times, func(data []byte) {
			timestamp, offset = segment.Index{Times: data}.TimeFloor(timestampBound, offsetBound-v.Base)
		})
	}
	if v.indexInMemory {
		timestamp, offset = v.Index.TimeFloor(timestampBound, offsetBound-v.Base)
	}
	return timestamp, v.Base + offset, err
}

// readIndexFile reads an index file. If that is damaged it rebuilds the index in memory.
func (v *segmentView) readIndexFile(file *filecache.Entry[segment.IndexFile], read func([]byte)) error {
	return v.readVerifiedIndexFile(trustPeriod, file, read)
}

// readVerifiedIndexFile first verifies the file, unless it has been within a period.
func (v *segmentView) readVerifiedIndexFile(period time.Duration, file *filecache.Entry[segment.IndexFile], read func([]byte)) error {
	x, err := file.Acquire()
	if err == nil {
		if err = x.Verify(period); err == nil {
			err = x.View(read)
		}
		file.Release()
	}
	if errors.Is(err, segment.ErrBadIndex) || errors.Is(err, zerocopy.ErrFault) || errors.Is(err, syscall.EIO) {
		return v.rebuildIndex()
	}
	return err
}

func (v *segmentView) rebuildIndex() error {
	l, rebuilt := v.log, segment.NewMeta(v.Base)
	v.segment.indexFiles.Offsets.Expire()
	v.segment.indexFiles.Times.Expire()
	s := v.scanner(segment.IndexEntry{}, segment.ScanWindow)
	s.IndexCheck = segment.IndexCheck{}
	err := s.IndexInto(&rebuilt, l.options().IndexIntervalBytes)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return err
	}
	// What lies before any damage can still be read, and readers will meet the rest.
	v.Index, v.indexInMemory = rebuilt.Index, true
	l.mu.Lock()
	defer l.mu.Unlock()
	v.segment.Index, v.segment.indexInMemory, v.segment.indexUnsaved = rebuilt.Index, true, err == nil
	l.scheduleSaveLocked()
	return nil
}

// scanner starts at a batch that the index points at, or at the first.
func (v *segmentView) scanner(at segment.IndexEntry, window int) segment.Scanner {
	return segment.Scanner{
		File: v.segment, Name: v.segment.name, NewError: scanError, Window: window,
		Position: at.Position, Size: v.Size,
		Next: v.Base + at.RelativeOffset, Limit: v.Next, Contiguous: !v.HasGaps, AtFirstBatch: true, AfterLogStart: v.afterLogStart, Epochs: v.epochs,
		ExactEnd: true, Holes: v.Holes, IndexCheck: v.indexCheck(),
	}
}

func (v *segmentView) indexCheck() segment.IndexCheck {
	if v.indexInMemory {
		return segment.IndexCheck{Base: v.Base, Index: v.Index}
	}
	return segment.IndexCheck{Base: v.Base, Files: &v.segment.indexFiles}
}

// scanFrom returns a scanner at the first batch that reaches offset, and that batch's
// header, or nil if the segment has none. The scanner starts with the given buffer.
func (v *segmentView) scanFrom(offset int64, window int, buffer []byte) (s segment.Scanner, h record.Batch, err error) {
	if s, err = v.scannerNear(offset, window); err != nil {
		return s, nil, err
	}
	s.Buffer = buffer[:0]
	h, err = s.SkipTo(offset)
	return s, h, err
}
