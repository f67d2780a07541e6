package segment

import (
	"errors"
	"hash/crc32"

	"github.com/brokerkit/brokerkit/log/record"
)

// maxUnverifiedLength is the longest batch that is read into memory before its checksum has
// confirmed its length.
const maxUnverifiedLength = 16 << 20

// VerifyNext verifies and moves past the next batch, which must exist. It needs no more memory than
// the window.
func (s *Scanner) VerifyNext() error {
	h, err := s.Header()
	if err != nil {
		return err
	}
	size := int64(h.Size())
	next := h.LastOffset() + 1
	if err := s.VerifyChecksum(size); err != nil {
		return err
	}
	s.Position += size
	s.Next = next
	s.AtFirstBatch = false
	s.SkippedBytes = 0
	return nil
}

// VerifyChecksum compares the checksum in the header at the scanner's position with that of a batch
// of the given size. It reads a window at a time, which overwrites earlier results of Peek.
func (s *Scanner) VerifyChecksum(size int64) error {
	header, err := s.Peek(record.HeaderSize)
	if err != nil {
		return err
	}
	begin := s.Position
	stored := be.Uint32(header[crcPosition:])
	var sum uint32
	for s.Position += crcEnd; s.Position < begin+size && err == nil; {
		if _, err = s.Peek(1); err == nil {
			chunk := s.Buffer[s.Position-s.bufferPosition : min(begin+size-s.bufferPosition, int64(len(s.Buffer)))]
			sum = crc32.Update(sum, castagnoli, chunk)
			s.Position += int64(len(chunk))
		}
	}
	s.Position = begin
	if errors.Is(err, ErrCorrupt) {
		return s.shortFileError() // again, now with the position of the batch
	}
	if err == nil && sum != stored {
		return s.Corrupt("a batch's checksum is %08x, but its header says %08x", sum, stored)
	}
	return err
}

// checkSkipped verifies the batch before the scanner's position, if only its header was read.
// A damaged length or last offset there makes what follows look like damage, or like a gap.
func (s *Scanner) checkSkipped() error {
	if s.SkippedBytes == 0 || !s.ExactEnd {
		return nil
	}
	previous := s.Fork(s.Position - s.SkippedBytes)
	previous.Name = s.Name
	return previous.VerifyChecksum(s.SkippedBytes)
}

// No checksum covers a batch's base offset. Where offsets are contiguous, damage to one shows at
// once. Next to a gap it may not, since the batch can move and still be in order. So the offset
// index, whose checksum is in the summary, has an entry for the batch on each side of every gap. It
// can have none for a segment's first batch, but the time index can.

// IndexCheck is a segment's index, as a scanner uses it to confirm the offsets of batches. The zero
// value confirms nothing.
type IndexCheck struct {
	Base  int64
	Index Index
	// Files takes the place of Index if the index is on disk.
	Files *IndexFiles
}

// LastOffset returns the last offset that the index gives for the batch with a position and a
// header, if it has an entry for it.
func (e *IndexCheck) LastOffset(position int64, h record.Batch) (offset int64, known bool) {
	var relative int64
	if position > 0 {
		e.view(false, func(x Index) {
			floor, _ := x.Lookup(IndexEntry{h.LastOffset() - e.Base, position})
			if floor.Position != position {
				floor, _ = x.Lookup(IndexEntry{NoBound, position})
			}
			relative = floor.RelativeOffset
			known = floor.Position == position
		})
	} else if h.Count() > 0 {
		e.view(true, func(x Index) {
			if len(x.Times) >= timeEntrySize {
				var timestamp int64
				timestamp, relative = x.timeEntry(0)
				known = timestamp == h.MaxTimestamp()
			}
		})
	}
	return e.Base + relative, known
}

// view calls read with one of the two indexes. It does nothing if that cannot be read; a later
// search then rebuilds it.
func (e *IndexCheck) view(times bool, read func(Index)) {
	if e.Files == nil {
		read(e.Index)
		return
	}
	file := &e.Files.Offsets
	if times {
		file = &e.Files.Times
	}
	if x, err := file.Acquire(); err == nil {
		_ = x.View(func(data []byte) { read(Index{data, data}) })
		file.Release()
	}
}

// checkIndexed compares a batch's offset with the index and the segment's known end. It reports
// whether the index confirms the offset.
func (s *Scanner) checkIndexed(h record.Batch) (indexed bool, err error) {
	if s.Contiguous {
		return false, nil
	}
	if s.ExactEnd && s.Position+int64(h.Size()) == s.Size && h.LastOffset()+1 != s.Limit {
		return false, s.Corrupt("the last batch ends at offset %d, and not at %d", h.LastOffset(), s.Limit-1)
	}
	last, known := s.IndexCheck.LastOffset(s.Position, h)
	if known && last != h.LastOffset() {
		return false, s.Corrupt("a batch ends at offset %d, and the index says %d", h.LastOffset(), last)
	}
	return known, nil
}
