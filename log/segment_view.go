package log

import (
	"errors"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/filecache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// segmentView is a pinned segment, with a copy of its metadata as of one moment. It can be read
// without a lock.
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

// seek looks up the batch that reaches offset or position, whichever comes first. It returns the
// index entry to scan from, and an entry that the batch does not begin after.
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

// scannerNear returns a scanner that is at or shortly before the batch that reaches offset.
func (v *segmentView) scannerNear(offset int64, window int) (segment.Scanner, error) {
	if offset <= v.Base {
		return v.scanner(segment.IndexEntry{}, window), nil
	}
	from, to, err := v.seek(offset, segment.NoBound)
	s := v.scanner(from, window)
	if records := to.RelativeOffset - from.RelativeOffset; records > 0 && window == segment.SeekWindow {
		// Copying bytes costs more than making the call, so the first read is sized to end just
		// past the batch, on the guess that the records here are of about one size.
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

// readVerifiedIndexFile is readIndexFile, but says how recently the file's checksum must have been
// verified.
func (v *segmentView) readVerifiedIndexFile(period time.Duration, file *filecache.Entry[segment.IndexFile], read func([]byte)) error {
	err := viewIndexFile(period, file, read)
	if errors.Is(err, segment.ErrBadIndex) {
		return v.rebuildIndex()
	}
	return err
}

// viewIndexFile gives [segment.ErrBadIndex] if the file is lost, damaged or unreadable.
func viewIndexFile(period time.Duration, file *filecache.Entry[segment.IndexFile], read func([]byte)) error {
	x, err := file.Acquire()
	if err == nil {
		if err = x.Verify(period); err == nil {
			err = x.View(read)
		}
		file.Release()
	}
	if errors.Is(err, zerocopy.ErrFault) || errors.Is(err, syscall.EIO) {
		return segment.ErrBadIndex
	}
	return err
}

func (v *segmentView) rebuildIndex() error {
	l := v.log
	rebuilt := segment.NewMeta(v.Base)
	v.segment.indexFiles.Offsets.Expire()
	v.segment.indexFiles.Times.Expire()
	s := v.scanner(segment.IndexEntry{}, segment.ScanWindow)
	s.IndexCheck = segment.IndexCheck{}
	err := s.IndexInto(&rebuilt, l.options().IndexIntervalBytes)
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return err
	}
	// What lies before any damage can still be read, and readers will meet the rest.
	v.Index = rebuilt.Index
	v.indexInMemory = true
	l.mu.Lock()
	defer l.mu.Unlock()
	v.segment.Index = rebuilt.Index
	v.segment.indexInMemory = true
	v.segment.indexUnsaved = err == nil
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

// checkIndexes verifies the files of a sealed segment's index, and rebuilds it if need be.
func (v *segmentView) checkIndexes() error {
	for _, file := range []*filecache.Entry[segment.IndexFile]{&v.segment.indexFiles.Offsets, &v.segment.indexFiles.Times} {
		if v.indexInMemory {
			break
		}
		if err := v.readVerifiedIndexFile(0, file, func([]byte) {}); err != nil {
			return err
		}
	}
	return nil
}
