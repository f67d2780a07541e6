package log

import (
	"errors"

	"github.com/brokerkit/brokerkit/log/record"
)

// This file finds the first real batch after damage. A record's value may itself hold
// batches, so it first tries to learn where the damaged batch ends, and searches inside
// that only if it cannot.

// Positions in a batch's header, which may be too damaged for package record to read.
const (
	lengthAt, lengthEnd = 8, 12
	magicAt, magic      = 16, 2
	crcAt, crcEnd       = 17, 21
)

// maxMeasured is how far to look for the end of a batch whose length is damaged.
const maxMeasured = 16 << 20

// soundBatch passes and returns the batch at the scanner's position, or nil if no
// sound one begins there.
func (s *scanner) soundBatch() (record.Batch, error) {
	if plausible, err := s.atMagic(); !plausible {
		return nil, err
	}
	b, err := s.header()
	if err == nil {
		b, err = s.read(b)
	}
	if errors.Is(err, ErrCorrupt) {
		return nil, nil
	}
	return b, err
}

// atMagic is a quick test of whether a batch could begin at the scanner's position.
func (s *scanner) atMagic() (bool, error) {
	if s.size-s.position < record.HeaderSize {
		return false, nil
	}
	data, err := s.peek(record.HeaderSize)
	return err == nil && data[magicAt] == magic, err
}

// fork returns a scanner at a position, which expects the same offsets and shares no buffer.
func (s *scanner) fork(position int64) *scanner {
	return &scanner{file: s.file, window: seekWindow, position: position, size: s.size, next: s.next, limit: s.limit}
}

// arbitrate is for a position where no sound batch was found. Among gaps, the batch there
// may have been refused only because the next one's offset has moved back. Of two that are
// out of order, the moved one is that which alone has room elsewhere, or alone fills it
// exactly. If that is the second, it passes and returns the first. If it could be either,
// it moves on to the second, so that both are given up and no record gets a wrong offset.
func (s *scanner) arbitrate() (record.Batch, error) {
	first, err := s.soundAlone()
	if first == nil {
		return nil, err
	}
	after := s.fork(s.position + int64(len(first)))
	second, err := after.header()
	if second == nil {
		if errors.Is(err, ErrCorrupt) {
			err = nil
		}
		return nil, err
	}
	following, _, err := after.offsetAfter(second)
	if err != nil {
		return nil, err
	}
	// Each is how many offsets would be left over, were that batch put back.
	firstSpare := second.BaseOffset() - s.next - offsetsIn(first)
	secondSpare := following - (first.LastOffset() + 1) - offsetsIn(second)
	switch {
	case secondSpare < 0, firstSpare == 0 && secondSpare > 0:
	case secondSpare == 0 && firstSpare > 0:
		s.skip(first)
		return first, nil
	default:
		s.position = after.position
	}
	return nil, nil
}

func offsetsIn(h record.Batch) int64 { return h.LastOffset() + 1 - h.BaseOffset() }

// soundAlone returns the batch at the scanner's position, if it is sound when what follows
// is left out of account. It does not advance.
func (s *scanner) soundAlone() (record.Batch, error) {
	if plausible, err := s.atMagic(); !plausible {
		return nil, err
	}
	header, err := s.peek(record.HeaderSize)
	if err != nil {
		return nil, err
	}
	alone := s.fork(s.position)
	alone.size = min(s.size, s.position+lengthEnd+int64(be.Uint32(header[lengthAt:])))
	return alone.soundBatch()
}

// passDamage moves on from a position where no sound batch begins. The segment's batches
// are known to have reached an offset.
func (s *scanner) passDamage(reach int64) error {
	// The damaged batch had at least one offset. Zeros that end inside the next one's
	// header leave that with a good checksum, and perhaps with this offset.
	s.next = min(s.next, noBound-1) + 1
	for _, measure := range []func(int64) (int64, error){s.declaredLength, s.checksummedLength} {
		if length, err := measure(reach); length > 0 || err != nil {
			s.position += length
			return err
		}
	}
	this, err := s.fork(s.position + 1).nextRun()
	for err == nil && this.begin < s.size {
		var next run
		if next, err = s.fork(this.end).nextRun(); err != nil || !this.embeddedBefore(next, reach) {
			break
		}
		this = next
	}
	s.position = this.begin
	return err
}

// declaredLength returns the length in a damaged batch's header if what follows bears that
// out, and otherwise zero.
func (s *scanner) declaredLength(reach int64) (int64, error) {
	if s.size-s.position < record.HeaderSize {
		return 0, nil
	}
	data, err := s.peek(record.HeaderSize)
	if err != nil {
		return 0, err
	}
	h := record.Batch(data)
	length, following := lengthEnd+int64(be.Uint32(data[lengthAt:])), h.LastOffset()+1
	if length < record.HeaderSize || length > s.size-s.position {
		return 0, nil
	}
	after := s.fork(s.position + length)
	next, err := after.header()
	borneOut := next != nil && next.BaseOffset() == following
	if errors.Is(err, ErrCorrupt) {
		err = nil
	}
	if next == nil && err == nil && following >= reach {
		borneOut, err = isPadding(s.file, after.position, s.size)
	}
	if !borneOut {
		return 0, err
	}
	return length, nil
}

// checksummedLength returns the length at which a batch's checksum comes out right, as it
// does if the damage lies before that, and otherwise zero. The batch must then be followed
// by a header, or by padding or nothing.
func (s *scanner) checksummedLength(int64) (int64, error) {
	scan := s.fork(s.position)
	scan.size = min(s.size, s.position+maxMeasured)
	if scan.size-scan.position < record.HeaderSize {
		return 0, nil
	}
	header, err := scan.peek(record.HeaderSize)
	if err != nil {
		return 0, err
	}
	want, sum := be.Uint32(header[crcAt:]), checksum(header[crcEnd:])
	var chunk []byte
	for scan.position += record.HeaderSize; ; scan.position++ {
		if sum == want {
			if ends, err := s.fork(scan.position).atBoundary(); ends || err != nil {
				return scan.position - s.position, err
			}
		}
		if len(chunk) == 0 {
			if chunk, err = scan.peek(min(scanWindow, scan.size-scan.position)); len(chunk) == 0 {
				return 0, err
			}
		}
		sum, chunk = ^(castagnoli[byte(^sum)^chunk[0]] ^ ^sum>>8), chunk[1:]
	}
}

func (s *scanner) atBoundary() (bool, error) {
	if plausible, err := s.atMagic(); plausible || err != nil {
		return plausible, err
	}
	return isPadding(s.file, s.position, s.size)
}

// run is sound batches that lie end to end. An empty one stands at the end of the file.
type run struct {
	begin, end int64 // positions
	offsets    Span
	// final is set if nothing but padding follows.
	final bool
}

// nextRun searches for a sound batch, and passes it and those that follow.
func (s *scanner) nextRun() (r run, err error) {
	for r.begin = s.position; r.begin < s.size; r.begin++ {
		s.position = r.begin
		b, err := s.soundBatch()
		if b != nil {
			r.offsets.From = b.BaseOffset()
		}
		for b != nil {
			b, err = s.soundBatch()
		}
		if err != nil {
			return run{}, err
		}
		if s.position > r.begin {
			r.end, r.offsets.To = s.position, s.next
			r.final, err = isPadding(s.file, r.end, s.size)
			return r, err
		}
	}
	return run{begin: s.size, end: s.size}, nil
}

// embeddedBefore reports whether a run must be part of a record, given the next one.
func (r run) embeddedBefore(next run, reach int64) bool {
	switch between := next.begin - r.end; {
	case between == 0:
		return false
	case next.begin == next.end:
		// A record ends with the count of its headers, and padding is seldom one byte long.
		return between == 1 || between < record.HeaderSize && !r.final && r.offsets.To >= reach
	case between < record.HeaderSize:
		return true // no damaged batch is as short as that
	}
	return next.final && next.offsets.From < r.offsets.To
}
