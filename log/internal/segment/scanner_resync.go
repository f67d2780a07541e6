package segment

import (
	"errors"

	"github.com/brokerkit/brokerkit/log/record"
)

// This file finds the first real batch after damage. A record's value may itself hold batches,
// which a plain search would take for the log's own. So the scanner first tries to learn where the
// damaged batch ends, and searches byte by byte only if it cannot.

// Positions in a batch's header, which may be too damaged for package record to read.
const (
	lengthPosition = 8
	lengthEnd      = 12
	MagicPosition  = 16
	crcPosition    = 17
	crcEnd         = 21
)

// Magic is the byte at [MagicPosition] in every batch.
const Magic = 2

// maxLengthSearch is how far to look for the end of a batch whose length is damaged.
const maxLengthSearch = 16 << 20

// ReadIfValid returns and moves past the batch at the scanner's position. It returns nil if no
// valid batch begins there.
func (s *Scanner) ReadIfValid() (record.Batch, error) {
	if plausible, err := s.atMagic(); !plausible {
		return nil, err
	}
	b, err := s.Header()
	if err == nil {
		b, err = s.Read(b)
	}
	if errors.Is(err, ErrCorrupt) {
		return nil, nil
	}
	return b, err
}

// atMagic is a quick test of whether a batch could begin at the scanner's position.
func (s *Scanner) atMagic() (bool, error) {
	if s.Size-s.Position < record.HeaderSize {
		return false, nil
	}
	data, err := s.Peek(record.HeaderSize)
	return err == nil && data[MagicPosition] == Magic, err
}

// Fork returns a scanner at a position, which expects the same offsets and shares no buffer.
func (s *Scanner) Fork(position int64) *Scanner {
	return &Scanner{File: s.File, NewError: s.NewError, Window: SeekWindow, Position: position, Size: s.Size, Next: s.Next, Limit: s.Limit}
}

// ResolveOverlap is for a position where ReadIfValid found nothing. In a segment with gaps, the
// batch there may have been refused only because damage has lowered the next batch's offset. Of two
// batches that are out of order, the damaged one is the only one for which there are enough free
// offsets elsewhere, or the only one that would fill them exactly.
//
// If that is the second, it returns the first and moves past it. If it is the first, it does
// nothing. If it could be either, it moves on to the second, so that both are given up and no
// record gets a wrong offset.
func (s *Scanner) ResolveOverlap() (record.Batch, error) {
	first, err := s.peekIfValidAlone()
	if first == nil {
		return nil, err
	}
	after := s.Fork(s.Position + int64(len(first)))
	second, err := after.Header()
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
	// Each is how many offsets would be left over if that batch were the damaged one, and were
	// moved to its right place.
	firstSpare := second.BaseOffset() - s.Next - offsetCount(first)
	secondSpare := following - (first.LastOffset() + 1) - offsetCount(second)
	switch {
	case secondSpare < 0, firstSpare == 0 && secondSpare > 0:
	case secondSpare == 0 && firstSpare > 0:
		s.Skip(first)
		return first, nil
	default:
		s.Position = after.Position
	}
	return nil, nil
}

func offsetCount(h record.Batch) int64 { return h.LastOffset() + 1 - h.BaseOffset() }

// peekIfValidAlone returns the batch at the scanner's position if it is valid by itself, whatever
// follows it. It does not advance.
func (s *Scanner) peekIfValidAlone() (record.Batch, error) {
	if plausible, err := s.atMagic(); !plausible {
		return nil, err
	}
	header, err := s.Peek(record.HeaderSize)
	if err != nil {
		return nil, err
	}
	alone := s.Fork(s.Position)
	alone.Size = min(s.Size, s.Position+lengthEnd+int64(be.Uint32(header[lengthPosition:])))
	return alone.ReadIfValid()
}

// SkipDamage moves on from a position where no valid batch begins, to where the next may. knownEnd
// is an offset that the segment is known to have reached.
func (s *Scanner) SkipDamage(knownEnd int64) error {
	// The damaged batch had at least one offset. Zeros that end inside the next one's
	// header leave that with a good checksum, and perhaps with this offset.
	s.Next = min(s.Next, NoBound-1) + 1
	for _, measure := range []func(int64) (int64, error){s.declaredLength, s.checksummedLength} {
		if length, err := measure(knownEnd); length > 0 || err != nil {
			s.Position += length
			return err
		}
	}
	this, err := s.Fork(s.Position + 1).nextRun()
	for err == nil && this.begin < s.Size {
		var next batchRun
		if next, err = s.Fork(this.end).nextRun(); err != nil || !this.embeddedBefore(next, knownEnd) {
			break
		}
		this = next
	}
	s.Position = this.begin
	return err
}

// declaredLength returns the length in a damaged batch's header if what follows confirms it, and
// otherwise zero.
func (s *Scanner) declaredLength(knownEnd int64) (int64, error) {
	if s.Size-s.Position < record.HeaderSize {
		return 0, nil
	}
	data, err := s.Peek(record.HeaderSize)
	if err != nil {
		return 0, err
	}
	h := record.Batch(data)
	length := lengthEnd + int64(be.Uint32(data[lengthPosition:]))
	following := h.LastOffset() + 1
	if length < record.HeaderSize || length > s.Size-s.Position {
		return 0, nil
	}
	after := s.Fork(s.Position + length)
	next, err := after.Header()
	confirmed := next != nil && next.BaseOffset() == following
	if errors.Is(err, ErrCorrupt) {
		err = nil
	}
	if next == nil && err == nil && following >= knownEnd {
		confirmed, err = IsPadding(s.File, after.Position, s.Size)
	}
	if !confirmed {
		return 0, err
	}
	return length, nil
}

// checksummedLength returns the length at which a batch's checksum comes out right, or zero if
// there is none. There is one if the damage lies in the part of the header that the checksum does
// not cover. The batch must then be followed by a header, by padding or by nothing.
func (s *Scanner) checksummedLength(int64) (int64, error) {
	scan := s.Fork(s.Position)
	scan.Size = min(s.Size, s.Position+maxLengthSearch)
	if scan.Size-scan.Position < record.HeaderSize {
		return 0, nil
	}
	header, err := scan.Peek(record.HeaderSize)
	if err != nil {
		return 0, err
	}
	want := be.Uint32(header[crcPosition:])
	sum := Checksum(header[crcEnd:])
	var chunk []byte
	for scan.Position += record.HeaderSize; ; scan.Position++ {
		if sum == want {
			if ends, err := s.Fork(scan.Position).atBoundary(); ends || err != nil {
				return scan.Position - s.Position, err
			}
		}
		if len(chunk) == 0 {
			chunk, err = scan.Peek(min(ScanWindow, scan.Size-scan.Position))
			if len(chunk) == 0 {
				return 0, err
			}
		}
		sum = ^(castagnoli[byte(^sum)^chunk[0]] ^ ^sum>>8)
		chunk = chunk[1:]
	}
}

func (s *Scanner) atBoundary() (bool, error) {
	if plausible, err := s.atMagic(); plausible || err != nil {
		return plausible, err
	}
	return IsPadding(s.File, s.Position, s.Size)
}

// batchRun is valid batches that lie end to end. An empty run stands for the end of the file.
type batchRun struct {
	begin, end int64 // positions
	offsets    Span
	// final is set if nothing but padding follows.
	final bool
}

// nextRun searches for a valid batch, and moves past it and those that directly follow.
func (s *Scanner) nextRun() (r batchRun, err error) {
	for r.begin = s.Position; r.begin < s.Size; r.begin++ {
		s.Position = r.begin
		b, err := s.ReadIfValid()
		if b != nil {
			r.offsets.From = b.BaseOffset()
		}
		for b != nil {
			b, err = s.ReadIfValid()
		}
		if err != nil {
			return batchRun{}, err
		}
		if s.Position > r.begin {
			r.end = s.Position
			r.offsets.To = s.Next
			r.final, err = IsPadding(s.File, r.end, s.Size)
			return r, err
		}
	}
	return batchRun{begin: s.Size, end: s.Size}, nil
}

// embeddedBefore reports whether a run must be part of a record's value, judging by the run after
// it.
func (r batchRun) embeddedBefore(next batchRun, knownEnd int64) bool {
	switch between := next.begin - r.end; {
	case between == 0:
		return false
	case next.begin == next.end:
		// A record ends with the count of its headers, and padding is seldom one byte long.
		return between == 1 || between < record.HeaderSize && !r.final && r.offsets.To >= knownEnd
	case between < record.HeaderSize:
		return true // no damaged batch is as short as that
	}
	return next.final && next.offsets.From < r.offsets.To
}
