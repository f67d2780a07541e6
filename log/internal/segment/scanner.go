package segment

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/record"
)

// How much a scanner reads at once.
const (
	SeekWindow = 4<<10 + 512 // covers the default distance between index entries
	ScanWindow = 256 << 10
)

// Scanner walks the batches of a segment. Besides their checksums it checks their offsets and
// leader epochs, which no checksum covers. The caller sets the fields to what it knows of the
// segment: the more that is, the more damage the scanner can notice.
type Scanner struct {
	// NewError makes the error that reports damage, which must match [ErrCorrupt]. It is required.
	NewError func(Corruption) error

	// The scanner reads File from Position to just below Size. Name is for errors.
	File           io.ReaderAt
	Name           string
	Position, Size int64

	// The remaining batches have offsets from Next to just below Limit, and if Contiguous, with no
	// gaps.
	Next, Limit int64
	Contiguous  bool
	// AtFirstBatch is set until the scanner has moved past a batch. That batch need only reach
	// Next, and may begin before it: an index gives a batch's last offset, and a follower's first
	// batch may begin before its log does.
	AtFirstBatch bool
	// AfterLogStart is set if the log is known to begin before the segment.
	AfterLogStart bool
	Epochs        epochcache.Trusted
	// MayBeTorn is set if a valid batch may be followed by anything.
	MayBeTorn bool
	// ExactEnd is set if the batches are known to end exactly at position Size and at offset Limit.
	ExactEnd   bool
	Holes      Holes
	IndexCheck IndexCheck
	// SkippedBytes is the length of the last batch passed, if only its header was read.
	SkippedBytes int64
	// SawUnindexedGap is set once a batch after a gap has been met that the index does not have.
	SawUnindexedGap bool

	// Window is how much to read at once. FirstReadSize, unless zero, replaces it for one read.
	Window, FirstReadSize int
	Buffer                []byte
	bufferPosition        int64
	// CallerKeeps is set if the caller keeps the batches that Read returns. ReturnedBatch is set
	// once it has had one. Until then, batches are copied out of a buffer that is used again. After
	// that each read gets a new buffer, which is the caller's, and CallerOwnsBuffer is set.
	CallerKeeps, ReturnedBatch, CallerOwnsBuffer bool
}

// Header returns the header of the next batch, or nil at the end. It does not advance.
func (s *Scanner) Header() (record.Batch, error) {
	if s.Position >= s.Size {
		return nil, nil
	}
	if len(s.Holes) > 0 { // A seek passes many headers, and this spares each a call.
		if known, ok := s.Holes.At(s.Position); ok {
			return nil, s.NewError(known.Corruption(s.Name))
		}
	}
	h, err := s.checkHeader()
	if err != nil {
		return nil, cmp.Or(s.checkSkipped(), err)
	}
	return h, nil
}

func (s *Scanner) checkHeader() (record.Batch, error) {
	data, err := s.Peek(min(record.HeaderSize, s.Size-s.Position))
	if err != nil {
		return nil, err
	}
	size, err := record.CheckHeader(data)
	if err != nil {
		return nil, s.Corrupt("%v", err)
	}
	h := record.Batch(data)
	first := h.BaseOffset()
	last := h.LastOffset()
	misplaced := first < s.Next || s.Contiguous && first > s.Next
	if s.AtFirstBatch {
		misplaced = last < s.Next || s.Contiguous && first > s.Next || s.Position > 0 && last != s.Next
	}
	switch {
	case int64(size) > s.Size-s.Position:
		return nil, s.Corrupt("a batch of %d bytes has only %d", size, s.Size-s.Position)
	case misplaced || last >= s.Limit:
		return nil, s.offsetError(h)
	case s.Epochs.Covers(last) && h.LeaderEpoch() != s.Epochs.At(last):
		return nil, s.Corrupt("a batch has leader epoch %d, where %d is expected", h.LeaderEpoch(), s.Epochs.At(last))
	}
	indexed, err := s.checkIndexed(h)
	if err == nil && !indexed && first != s.Next && (!s.AtFirstBatch || s.Position == 0) {
		s.SawUnindexedGap = s.SawUnindexedGap || s.Position > 0
		err = s.checkOffsetGap(h)
	}
	return h, err
}

// checkOffsetGap is for a batch that does not begin where the last one ended. Either there is a
// gap, or a follower's log begins inside the batch, or its offset is damaged. It returns an error
// if the next batch, or the segment's end, shows that it is damage.
func (s *Scanner) checkOffsetGap(h record.Batch) error {
	following, known, err := s.offsetAfter(h)
	if err != nil {
		return err
	}
	// If this batch fits nowhere between its neighbours, the next batch is the damaged one.
	first := h.BaseOffset()
	last := h.LastOffset()
	spare := following - s.Next - (last + 1 - first)
	overlaps := known && following <= last && (spare == 0 || spare > 0 && !s.MayBeTorn)
	if overlaps || s.Contiguous && spare == 0 || s.AfterLogStart && first < s.Next {
		return s.offsetError(h)
	}
	return nil
}

// offsetAfter returns the first offset of the batch that follows the one whose header was
// just read or, failing that, the limit.
func (s *Scanner) offsetAfter(h record.Batch) (offset int64, known bool, err error) {
	position := s.Position + int64(h.Size())
	if s.Size-position < record.HeaderSize {
		return s.Limit, false, nil
	}
	data := s.Buffer[min(position-s.bufferPosition, int64(len(s.Buffer))):]
	if len(data) < record.HeaderSize {
		data = make([]byte, record.HeaderSize)
		if n, err := s.File.ReadAt(data, position); n < len(data) && !errors.Is(err, io.EOF) {
			return 0, false, err
		}
	}
	if _, damage := record.CheckHeader(data); damage == nil {
		return record.Batch(data).BaseOffset(), true, nil
	}
	return s.Limit, false, nil
}

func (s *Scanner) offsetError(h record.Batch) error {
	return s.Corrupt("a batch holds offsets %d to %d, where %d is expected", h.BaseOffset(), h.LastOffset(), s.Next)
}

// Skip moves past the batch whose header was just returned, without reading it.
func (s *Scanner) Skip(h record.Batch) {
	s.SkippedBytes = int64(h.Size())
	s.Position += s.SkippedBytes
	s.Next = h.LastOffset() + 1
	s.AtFirstBatch = false
}

// SkipTo skips the batches and holes that end before an offset. It returns the header of the next
// batch, or nil at the end.
func (s *Scanner) SkipTo(offset int64) (record.Batch, error) {
	for {
		if len(s.Holes) > 0 {
			if known, ok := s.Holes.At(s.Position); ok && known.To <= offset {
				s.SkipHole(known)
				continue
			}
		}
		h, err := s.Header()
		if h != nil && h.BaseOffset() > offset {
			if err := s.checkSkipped(); err != nil {
				return nil, err
			}
		}
		if h == nil || h.LastOffset() >= offset {
			return h, err
		}
		s.Skip(h)
	}
}

// Read verifies, returns and moves past the batch whose header was just returned.
func (s *Scanner) Read(h record.Batch) (record.Batch, error) {
	size := int64(h.Size())
	if size > maxUnverifiedLength {
		if err := s.VerifyChecksum(size); err != nil {
			return nil, err
		}
	}
	data, err := s.Peek(size)
	if err != nil {
		return nil, err
	}
	b := record.Batch(data)
	if err := b.CheckCRC(); err != nil {
		return nil, s.Corrupt("%v", err)
	}
	s.Skip(b)
	s.SkippedBytes = 0
	s.ReturnedBatch = s.CallerKeeps
	if s.CallerKeeps && !s.CallerOwnsBuffer {
		b = bytes.Clone(b)
	}
	return b, nil
}

// Each verifies the remaining batches and visits them in turn.
func (s *Scanner) Each(visit func(record.Batch) error) error {
	for {
		b, err := s.Header()
		if b == nil {
			return err
		}
		if b, err = s.Read(b); err == nil {
			err = visit(b)
		}
		if err != nil {
			return err
		}
	}
}

// IndexInto adds the remaining batches to a segment's metadata, as far as they are valid.
func (s *Scanner) IndexInto(m *Meta, interval int) error {
	return s.Each(func(b record.Batch) error {
		m.Add(b, interval)
		return nil
	})
}

// Peek returns the next n bytes. It may overwrite what it returned earlier, unless the caller owns
// that.
func (s *Scanner) Peek(n int64) ([]byte, error) {
	at := s.Position - s.bufferPosition
	if at < 0 || at+n > int64(len(s.Buffer)) {
		if err := s.fill(n); err != nil {
			return nil, err
		}
		at = 0
	}
	return s.Buffer[at : at+n : at+n], nil
}

// fill reads at least the next n bytes into the buffer.
func (s *Scanner) fill(n int64) error {
	want := max(n, int64(cmp.Or(s.FirstReadSize, s.Window)))
	s.FirstReadSize = 0
	if n > record.HeaderSize {
		// If the batches that follow are as long, none is read in part and then again.
		want += record.HeaderSize - want%n
		s.Window = min(4*s.Window, ScanWindow) // a reader that needs a second window will likely need many
	}
	want = min(want, s.Size-s.Position)
	if s.ReturnedBatch || want > int64(cap(s.Buffer)) {
		s.Buffer = make([]byte, want)
		s.CallerOwnsBuffer = s.CallerKeeps
	}
	got, err := s.File.ReadAt(s.Buffer[:want], s.Position)
	s.Buffer = s.Buffer[:got]
	s.bufferPosition = s.Position
	switch {
	case int64(got) >= n:
		return nil
	case errors.Is(err, io.EOF):
		return s.shortFileError()
	}
	return err
}

// shortFileError reports that the last read met the end of the file.
func (s *Scanner) shortFileError() error {
	return s.Corrupt("the file ends at byte %d, before byte %d", s.bufferPosition+int64(len(s.Buffer)), s.Size)
}

// Corrupt returns the error for damage at the scanner's position.
func (s *Scanner) Corrupt(format string, args ...any) error {
	return s.NewError(Corruption{File: s.Name, Position: s.Position, Reason: fmt.Sprintf(format, args...)})
}
