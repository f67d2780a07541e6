package log

import (
	"bytes"
	"cmp"
	"errors"
	"io"

	"github.com/brokerkit/brokerkit/log/record"
)

// How much a scanner reads at once.
const (
	seekWindow = 4<<10 + 512 // covers the default distance between index entries
	scanWindow = 256 << 10
)

// scanner walks the batches of a segment, and checks their offsets and leader epochs,
// which no checksum covers.
type scanner struct {
	file           io.ReaderAt
	name           string
	position, size int64

	// Batches lie from next to just below limit, and if dense, with no gaps.
	next, limit int64
	dense       bool
	// landing is set until the first batch is passed. That one need only reach next:
	// an index gives a batch's last offset, and a follower's first batch may begin
	// before its log does.
	landing bool
	// inner is set if the log is known to begin before the segment.
	inner  bool
	epochs attested
	// mayBeTorn is set if a sound batch may be followed by anything.
	mayBeTorn bool
	// exact is set if the batches are known to end at size, and at limit.
	exact    bool
	holes    holes
	evidence indexEvidence
	// skipped is the length of the last batch passed, if only its header was read.
	skipped int64
	// unindexedGap is set once a batch after a gap has been met that the index does not have.
	unindexedGap bool

	// window is how much to read at once. guess, unless zero, replaces it for one read.
	window, guess int
	buffer        []byte
	bufferAt      int64
	// keep is set if the caller keeps batches. Until it has had one, and so giving is set,
	// they are copied out of a buffer that is used again. Every later buffer is a gift.
	keep, giving, gift bool
}

// header returns the header of the next batch, or nil at the end. It does not advance.
func (s *scanner) header() (record.Batch, error) {
	if s.position >= s.size {
		return nil, nil
	}
	if known, ok := s.holes.at(s.position); ok {
		return nil, known.asError(s.name)
	}
	h, err := s.checkHeader()
	if err != nil {
		return nil, cmp.Or(s.checkSkipped(), err)
	}
	return h, nil
}

func (s *scanner) checkHeader() (record.Batch, error) {
	data, err := s.peek(min(record.HeaderSize, s.size-s.position))
	if err != nil {
		return nil, err
	}
	size, err := record.CheckHeader(data)
	if err != nil {
		return nil, s.corrupt("%v", err)
	}
	h := record.Batch(data)
	first, last := h.BaseOffset(), h.LastOffset()
	misplaced := first < s.next || s.dense && first > s.next
	if s.landing {
		misplaced = last < s.next || s.dense && first > s.next || s.position > 0 && last != s.next
	}
	switch {
	case int64(size) > s.size-s.position:
		return nil, s.corrupt("a batch of %d bytes has only %d", size, s.size-s.position)
	case misplaced || last >= s.limit:
		return nil, s.misplaced(h)
	case s.epochs.covers(last) && h.LeaderEpoch() != s.epochs.at(last):
		return nil, s.corrupt("a batch has leader epoch %d, where %d is expected", h.LeaderEpoch(), s.epochs.at(last))
	}
	indexed, err := s.checkIndexed(h)
	if err == nil && !indexed && first != s.next && (!s.landing || s.position == 0) {
		s.unindexedGap = s.unindexedGap || s.position > 0
		err = s.corroborate(h)
	}
	return h, err
}

// corroborate is for a batch that does not begin where the last one ended. Either there is
// a gap, or a follower's log begins inside it, or its offset is damaged. It returns an
// error if the next batch, or the segment's end, shows that it is damage.
func (s *scanner) corroborate(h record.Batch) error {
	following, known, err := s.offsetAfter(h)
	if err != nil {
		return err
	}
	// If there is no room for this batch wherever it lies, the next is the damaged one.
	first, last := h.BaseOffset(), h.LastOffset()
	spare := following - s.next - (last + 1 - first)
	overlaps := known && following <= last && (spare == 0 || spare > 0 && !s.mayBeTorn)
	if overlaps || s.dense && spare == 0 || s.inner && first < s.next {
		return s.misplaced(h)
	}
	return nil
}

// offsetAfter returns the first offset of the batch that follows the one whose header was
// just read or, failing that, the limit.
func (s *scanner) offsetAfter(h record.Batch) (offset int64, known bool, err error) {
	position := s.position + int64(h.Size())
	if s.size-position < record.HeaderSize {
		return s.limit, false, nil
	}
	data := s.buffer[min(position-s.bufferAt, int64(len(s.buffer))):]
	if len(data) < record.HeaderSize {
		data = make([]byte, record.HeaderSize)
		if n, err := s.file.ReadAt(data, position); n < len(data) && !errors.Is(err, io.EOF) {
			return 0, false, err
		}
	}
	if _, damage := record.CheckHeader(data); damage == nil {
		return record.Batch(data).BaseOffset(), true, nil
	}
	return s.limit, false, nil
}

func (s *scanner) misplaced(h record.Batch) error {
	return s.corrupt("a batch holds offsets %d to %d, where %d is expected", h.BaseOffset(), h.LastOffset(), s.next)
}

// skip passes the batch whose header was just returned.
func (s *scanner) skip(h record.Batch) {
	s.skipped = int64(h.Size())
	s.position, s.next, s.landing = s.position+s.skipped, h.LastOffset()+1, false
}

// skipTo returns the header of the first batch that reaches offset, or nil.
func (s *scanner) skipTo(offset int64) (record.Batch, error) {
	for {
		if known, ok := s.holes.at(s.position); ok && known.To <= offset {
			s.pass(known)
			continue
		}
		h, err := s.header()
		if h != nil && h.BaseOffset() > offset {
			if err := s.checkSkipped(); err != nil {
				return nil, err
			}
		}
		if h == nil || h.LastOffset() >= offset {
			return h, err
		}
		s.skip(h)
	}
}

// read verifies and passes the batch whose header was just returned.
func (s *scanner) read(h record.Batch) (record.Batch, error) {
	size := int64(h.Size())
	if size > maxUnverifiedLength {
		if err := s.checkSum(size); err != nil {
			return nil, err
		}
	}
	data, err := s.peek(size)
	if err != nil {
		return nil, err
	}
	b := record.Batch(data)
	if err := b.CheckCRC(); err != nil {
		return nil, s.corrupt("%v", err)
	}
	s.skip(b)
	s.skipped = 0
	if s.giving = s.keep; s.keep && !s.gift {
		b = bytes.Clone(b)
	}
	return b, nil
}

// each verifies the remaining batches and visits them in turn.
func (s *scanner) each(visit func(record.Batch) error) error {
	for {
		b, err := s.header()
		if b == nil {
			return err
		}
		if b, err = s.read(b); err == nil {
			err = visit(b)
		}
		if err != nil {
			return err
		}
	}
}

// indexInto adds the remaining batches to an outline, as far as they are sound.
func (s *scanner) indexInto(o *outline, interval int) error {
	return s.each(func(b record.Batch) error {
		o.add(b, interval)
		return nil
	})
}

// peek returns the next n bytes. That spoils earlier ones, unless they were given away.
func (s *scanner) peek(n int64) ([]byte, error) {
	at := s.position - s.bufferAt
	if at < 0 || at+n > int64(len(s.buffer)) {
		if err := s.fill(n); err != nil {
			return nil, err
		}
		at = 0
	}
	return s.buffer[at : at+n : at+n], nil
}

// fill reads at least the next n bytes into the buffer.
func (s *scanner) fill(n int64) error {
	want := max(n, int64(cmp.Or(s.guess, s.window)))
	if s.guess = 0; n > record.HeaderSize {
		// If the batches that follow are as long, none is read in part and then again.
		want += record.HeaderSize - want%n
		s.window = min(4*s.window, scanWindow) // a reader of whole batches that goes on will go far
	}
	if want = min(want, s.size-s.position); s.giving || want > int64(cap(s.buffer)) {
		s.buffer, s.gift = make([]byte, want), s.keep
	}
	got, err := s.file.ReadAt(s.buffer[:want], s.position)
	s.buffer, s.bufferAt = s.buffer[:got], s.position
	switch {
	case int64(got) >= n:
		return nil
	case errors.Is(err, io.EOF):
		return s.corrupt("the file ends at byte %d, before byte %d", s.position+int64(got), s.size)
	}
	return err
}

func (s *scanner) corrupt(format string, args ...any) error {
	return corrupt(s.name, s.position, format, args...)
}
