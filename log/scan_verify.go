package log

import (
	"errors"
	"hash/crc32"

	"github.com/brokerkit/brokerkit/log/record"
)

// maxUnverifiedLength is the longest batch that is read into memory on its header's word.
const maxUnverifiedLength = 16 << 20

// verifyNext verifies and passes the next batch, which must exist.
func (s *scanner) verifyNext() error {
	h, err := s.header()
	if err != nil {
		return err
	}
	size, next := int64(h.Size()), h.LastOffset()+1
	if err := s.checkSum(size); err != nil {
		return err
	}
	s.position, s.next, s.landing, s.skipped = s.position+size, next, false, 0
	return nil
}

// checkSum compares the checksum in the header at the scanner's position with that of a
// batch of the given size. It reads a window at a time, which spoils earlier results of peek.
func (s *scanner) checkSum(size int64) error {
	header, err := s.peek(record.HeaderSize)
	if err != nil {
		return err
	}
	begin, stored, sum := s.position, be.Uint32(header[crcAt:]), uint32(0)
	for s.position += crcEnd; s.position < begin+size && err == nil; {
		if _, err = s.peek(1); err == nil {
			chunk := s.buffer[s.position-s.bufferAt : min(begin+size-s.bufferAt, int64(len(s.buffer)))]
			sum = crc32.Update(sum, castagnoli, chunk)
			s.position += int64(len(chunk))
		}
	}
	s.position = begin
	if short, ok := errors.AsType[*CorruptError](err); ok {
		return s.corrupt("%s", short.Reason)
	}
	if err == nil && sum != stored {
		return s.corrupt("a batch's checksum is %08x, but its header says %08x", sum, stored)
	}
	return err
}

// checkSkipped verifies the batch before the scanner's position, if only its header was read.
// A damaged length or last offset there makes what follows look like damage, or like a gap.
func (s *scanner) checkSkipped() error {
	if s.skipped == 0 || !s.exact {
		return nil
	}
	previous := s.fork(s.position - s.skipped)
	previous.name = s.name
	return previous.checkSum(s.skipped)
}

// Next to a gap, a batch's offset can move and leave its neighbours in order. So the offset
// index, which the summary vouches for, has an entry for the batch on each side of every gap.
// It can have none for a segment's first batch, but the time index can.

// indexEvidence is a segment's index as a witness to the offsets of its batches. The zero
// value knows nothing.
type indexEvidence struct {
	base  int64
	index index
	// segment is set if the index is in its files.
	segment *segment
}

// lastOffset returns what the index says of the batch that has a position and a header.
func (e *indexEvidence) lastOffset(position int64, h record.Batch) (offset int64, known bool) {
	var relative int64
	if position > 0 {
		e.view(false, func(x index) {
			floor, _ := x.around(entry{h.LastOffset() - e.base, position})
			if floor.position != position {
				floor, _ = x.around(entry{noBound, position})
			}
			relative, known = floor.relative, floor.position == position
		})
	} else if h.Count() > 0 {
		e.view(true, func(x index) {
			if len(x.times) >= timeEntrySize {
				var timestamp int64
				timestamp, relative = x.timeEntry(0)
				known = timestamp == h.MaxTimestamp()
			}
		})
	}
	return e.base + relative, known
}

// view shows one of the two indexes, unless it cannot be read. A search then rebuilds it.
func (e *indexEvidence) view(times bool, read func(index)) {
	if e.segment == nil {
		read(e.index)
		return
	}
	file := &e.segment.offsets
	if times {
		file = &e.segment.times
	}
	if x, err := file.acquire(); err == nil {
		_ = x.view(func(data []byte) { read(index{data, data}) })
		file.release()
	}
}

// checkIndexed holds a batch to the index, and reports whether that bears it out.
func (s *scanner) checkIndexed(h record.Batch) (indexed bool, err error) {
	if s.dense {
		return false, nil
	}
	if s.exact && s.position+int64(h.Size()) == s.size && h.LastOffset()+1 != s.limit {
		return false, s.corrupt("the last batch ends at offset %d, and not at %d", h.LastOffset(), s.limit-1)
	}
	last, known := s.evidence.lastOffset(s.position, h)
	if known && last != h.LastOffset() {
		return false, s.corrupt("a batch ends at offset %d, and the index says %d", h.LastOffset(), last)
	}
	return known, nil
}
