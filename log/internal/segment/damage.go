package segment

import (
	"errors"
	"slices"
	"sort"

	"github.com/brokerkit/brokerkit/log/record"
)

// ErrCorrupt matches every error that reports damage. Package log exports it.
var ErrCorrupt = errors.New("corrupt log")

// Span is the offsets from From to just below To.
type Span struct{ From, To int64 }

// Corruption describes damage, for [Scanner.NewError]. Its fields are those of log.CorruptError.
type Corruption struct {
	File     string
	Position int64
	Reason   string
	Offsets  Span
	GivenUp  bool
}

// UnlessCorrupt returns err, or nil if it reports damage.
func UnlessCorrupt(err error) error {
	if errors.Is(err, ErrCorrupt) {
		return nil
	}
	return err
}

// Hole is the damaged bytes between two valid batches, and the offsets between those batches.
type Hole struct {
	Position, EndPosition int64
	Span
	Reason string
	// Unindexed is set if the segment's Meta and the producer state were built without the batches
	// in the hole.
	Unindexed bool
	// GivenUp is set if the bytes are the empty batches that a repair left.
	GivenUp bool
}

// Corruption describes the hole, which is in the named file.
func (h Hole) Corruption(file string) Corruption {
	return Corruption{File: file, Position: h.Position, Reason: h.Reason, Offsets: h.Span, GivenUp: h.GivenUp}
}

// Holes is a segment's holes in order. The slice is replaced and never changed, so readers can
// share it.
type Holes []Hole

// From returns the first hole that ends after a position.
func (hs Holes) From(position int64) (Hole, bool) {
	i := sort.Search(len(hs), func(i int) bool { return hs[i].EndPosition > position })
	if i == len(hs) {
		return Hole{}, false
	}
	return hs[i], true
}

// At returns the hole that a position lies in.
func (hs Holes) At(position int64) (Hole, bool) {
	if len(hs) == 0 {
		return Hole{}, false
	}
	h, found := hs.From(position)
	return h, found && h.Position <= position
}

// With returns a copy that has one more hole.
func (hs Holes) With(h Hole) Holes {
	i := sort.Search(len(hs), func(i int) bool { return hs[i].Position > h.Position })
	return slices.Concat(hs[:i], Holes{h}, hs[i:])
}

// Without returns a copy that lacks a hole.
func (hs Holes) Without(h Hole) Holes {
	return slices.DeleteFunc(slices.Clone(hs), func(other Hole) bool { return other == h })
}

// AllIndexed reports whether the segment's [Meta] covers the batches in every hole. Until it does
// it is not saved, so that the next open finds the same holes.
func (hs Holes) AllIndexed() bool {
	return !slices.ContainsFunc(hs, func(h Hole) bool { return h.Unindexed })
}

// SkipHole moves the scanner to the end of a hole.
func (s *Scanner) SkipHole(h Hole) {
	s.Position = h.EndPosition
	s.Next = h.To
	s.AtFirstBatch = false
	s.SkippedBytes = 0
}

// MeasureHole returns the hole that begins at the scanner's position. nextKnown returns the next
// position at which a batch is known to begin, and no search for the hole's end goes past that.
func (s *Scanner) MeasureHole(reason string, nextKnown func(position int64) (int64, error)) (Hole, error) {
	h := Hole{Position: s.Position, EndPosition: s.Size, Span: Span{s.Next, s.Limit}, Reason: reason}
	if next, ok := s.Holes.From(s.Position); ok {
		h.EndPosition = next.Position
		h.To = next.From
	}
	for at := s.Position; ; {
		bound, err := nextKnown(at)
		if err != nil {
			return Hole{}, err
		}
		search := s.Fork(at)
		search.Size = min(max(bound, at+1), h.EndPosition)
		err = search.SkipDamage(s.Next)
		if errors.Is(err, ErrCorrupt) { // the file is short
			return h, nil
		}
		at = search.Position
		if err != nil || at >= h.EndPosition {
			return h, err
		}
		first, resumes, err := s.resumesAt(at)
		if resumes || err != nil {
			h.EndPosition = at
			h.To = first
			return h, err
		}
	}
}

// resumesAt returns the first offset of the batch at a position, if that can be trusted in
// spite of the damage at the scanner's.
func (s *Scanner) resumesAt(position int64) (first int64, ok bool, err error) {
	after := s.Fork(position)
	after.Next = s.Next + 1
	after.Epochs = s.Epochs
	after.IndexCheck = s.IndexCheck
	after.ExactEnd = s.ExactEnd
	h, err := after.Header()
	if err != nil {
		return 0, false, UnlessCorrupt(err)
	}
	first = h.BaseOffset()
	next := h.LastOffset() + 1
	size := int64(h.Size())
	// If the two headers agree, this batch may be damaged too, and is a hole of its own.
	// Another replica may have a valid copy of just one of them.
	damaged, err := s.Peek(record.HeaderSize)
	if err != nil {
		return 0, false, UnlessCorrupt(err)
	}
	adjoins := s.Next+offsetCount(damaged) == first
	if adjoins && s.Position+int64(record.Batch(damaged).Size()) == position {
		return first, true, nil
	}
	following, known, err := after.offsetAfter(h)
	if err != nil || s.Contiguous && !adjoins && known && following != next {
		return 0, false, err
	}
	err = after.VerifyChecksum(size)
	return first, err == nil, UnlessCorrupt(err)
}

// EpochAt returns the leader epoch of the batch at a position, if one begins there.
func (s *Scanner) EpochAt(position int64) (epoch int32, found bool) {
	if _, damaged := s.Holes.At(position); damaged || s.Size-position < record.HeaderSize {
		return 0, false
	}
	data, err := s.Fork(position).Peek(record.HeaderSize)
	if err != nil {
		return 0, false
	}
	return record.Batch(data).LeaderEpoch(), true
}
