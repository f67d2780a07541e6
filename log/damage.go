package log

import (
	"errors"
	"slices"
	"sort"

	"github.com/brokerkit/brokerkit/log/record"
)

// A scanner says only that something is wrong at some byte. The log then locates the damage:
// it verifies from the index entry before, up to the first batch that fails, and searches
// for the next sound one. What lies between the two is a hole. A segment remembers its holes,
// so that reads stop before one and resume after it, until [Log.Replace] fills it.

// maxHoles is how many a segment remembers. Any others are located again by each read.
const maxHoles = 1024

// hole is the damaged bytes between two sound batches, and the offsets between those.
type hole struct {
	position, end int64
	Span
	reason string
	// unindexed is set if the segment's outline and the producers were read without it.
	unindexed bool
	// givenUp is set if the bytes are the empty batches that a repair left.
	givenUp bool
}

func (h hole) asError(file string) *CorruptError {
	return &CorruptError{File: file, Position: h.position, Reason: h.reason, Offsets: h.Span, GivenUp: h.givenUp}
}

// holes is in order. A slice of them is replaced, and never changed.
type holes []hole

// from returns the first hole that ends after a position.
func (hs holes) from(position int64) (hole, bool) {
	i := sort.Search(len(hs), func(i int) bool { return hs[i].end > position })
	if i == len(hs) {
		return hole{}, false
	}
	return hs[i], true
}

// at returns the hole that a position lies in.
func (hs holes) at(position int64) (hole, bool) {
	if len(hs) == 0 {
		return hole{}, false
	}
	h, found := hs.from(position)
	return h, found && h.position <= position
}

func (hs holes) with(h hole) holes {
	i := sort.Search(len(hs), func(i int) bool { return hs[i].position > h.position })
	return slices.Concat(hs[:i], holes{h}, hs[i:])
}

func (hs holes) without(h hole) holes {
	return slices.DeleteFunc(slices.Clone(hs), func(other hole) bool { return other == h })
}

// indexed reports whether the outline has every batch. Until it does it is not saved, so
// that the next open finds the same holes.
func (hs holes) indexed() bool {
	return !slices.ContainsFunc(hs, func(h hole) bool { return h.unindexed })
}

// addHole extends an outline by damaged bytes.
func (o *outline) addHole(h hole) {
	h.position, h.end, h.unindexed = o.Size, o.Size+h.end-h.position, true
	o.holes, o.Size, o.Next, o.lastPosition = o.holes.with(h), h.end, h.To, 0
}

func (s *scanner) pass(h hole) { s.position, s.next, s.landing, s.skipped = h.end, h.To, false, 0 }

// Damage returns the damage that the log has met and [Log.Replace] has not repaired, in order
// of offset. It does no I/O.
func (l *Log) Damage() []*CorruptError {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.damaged {
		return nil
	}
	var all []*CorruptError
	for _, s := range l.segments {
		for _, h := range s.holes {
			if h.To > max(h.From, l.start) {
				all = append(all, h.asError(s.name))
			}
		}
	}
	l.damaged = len(all) > 0
	return all
}

// examine takes the error of a read, and locates any damage. It reports whether what it has
// learned may get the read further, and otherwise returns the error with its offsets.
// The caller keeps retried, which starts false, for one read.
func (l *Log) examine(readErr error, retried *bool) (again bool, err error) {
	damage, ok := errors.AsType[*CorruptError](readErr)
	if !ok {
		return false, readErr
	}
	v, found := l.pinFile(damage.File)
	defer v.close()
	if found {
		if known, ok := v.holes.at(damage.Position); ok && known.Span == damage.Offsets {
			return v.forgetIfSound(known), readErr
		}
		h, found, err := v.locate(damage.Position)
		switch {
		case err != nil:
			return false, errors.Join(readErr, err)
		case found && len(v.holes) >= maxHoles:
			return false, h.asError(damage.File)
		case found:
			v.remember(h)
			return true, readErr
		}
	}
	// The index was at fault, or the segment has been repaired or replaced.
	again, *retried = !*retried, true
	return again, readErr
}

// examined is examine for work that stops at damage, and is not tried again.
func (l *Log) examined(err error) error {
	_, err = l.examine(err, new(bool))
	return err
}

func (l *Log) pinFile(name string) (view, bool) {
	if l.lockToRead() != nil {
		return view{}, false
	}
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.segments, func(s *segment) bool { return s.name == name })
	if i < 0 {
		return view{}, false
	}
	return l.pinLocked(i), true
}

// remember records a hole, unless the segment has changed since the view was taken.
func (v *view) remember(h hole) {
	l := v.log
	l.mu.Lock()
	current := l.rebuilding == nil && !l.closed && slices.Contains(l.segments, v.segment) && slices.Equal(v.segment.holes, v.holes)
	if current {
		v.segment.holes, l.damaged = v.holes.with(h), true
	}
	l.mu.Unlock()
	if !current {
		return
	}
	l.verified.forget(v.segment)
	if notify := l.options().OnDamage; notify != nil {
		l.warn("a hook panicked", callHook(notify, "Options.OnDamage"))
	}
}

// forgetIfSound reads a hole again. The disk may have misread it, or a writer in another
// process may have repaired it.
func (v *view) forgetIfSound(h hole) bool {
	if h.unindexed || h.givenUp {
		return false
	}
	scan := v.scanner(entry{h.From - v.base, h.position}, verifyWindow)
	scan.holes, scan.landing = nil, h.position == 0
	for scan.position < h.end {
		if scan.verifyNext() != nil {
			return false
		}
	}
	v.forget(h)
	return true
}

func (v *view) forget(h hole) {
	v.log.mu.Lock()
	defer v.log.mu.Unlock()
	v.segment.holes = v.segment.holes.without(h)
}

// locate returns the first new hole that explains an error at a position.
func (v *view) locate(position int64) (h hole, found bool, err error) {
	if err := v.checkIndexes(); err != nil {
		return hole{}, false, err
	}
	// An entry gives only the last offset of its batch, so the scan begins at a sound one.
	for before := position; ; {
		at, _, err := v.seek(noBound, max(before-1, 0))
		if err != nil {
			return hole{}, false, err
		}
		scan := v.scanner(at, verifyWindow)
		damage, err := scan.verifyThrough(position)
		switch {
		case damage == nil:
			return hole{}, false, err
		case scan.landing && at.position > 0:
			before = at.position
		default:
			h, err = scan.measure(damage.Reason, v.nextIndexed)
			return v.segment.unreadable.explain(h), err == nil, err
		}
	}
}

// nextIndexed returns the position of the first indexed batch after a position, or the size.
func (v *view) nextIndexed(position int64) (int64, error) {
	_, next, err := v.seek(noBound, position)
	return next.position, err
}

// verifyThrough verifies the batches that begin at or before a position, passing known holes.
// It stops at the first that is damaged.
func (s *scanner) verifyThrough(position int64) (*CorruptError, error) {
	for s.position <= position && s.position < s.size {
		if known, ok := s.holes.at(s.position); ok {
			s.pass(known)
			continue
		}
		err := s.verifyNext()
		if damage, ok := errors.AsType[*CorruptError](err); ok {
			return damage, nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// measure returns the hole that begins at the scanner's position. Each search for its end
// goes no further than the next position at which a batch is known to begin.
func (s *scanner) measure(reason string, nextKnown func(position int64) (int64, error)) (hole, error) {
	h := hole{position: s.position, end: s.size, Span: Span{s.next, s.limit}, reason: reason}
	if next, ok := s.holes.from(s.position); ok {
		h.end, h.To = next.position, next.From
	}
	for at := s.position; ; {
		bound, err := nextKnown(at)
		if err != nil {
			return hole{}, err
		}
		search := s.fork(at)
		search.size = min(max(bound, at+1), h.end)
		err = search.passDamage(s.next)
		if errors.Is(err, ErrCorrupt) { // the file is short
			return h, nil
		}
		at = search.position
		if err != nil || at >= h.end {
			return h, err
		}
		first, resumes, err := s.resumesAt(at)
		if resumes || err != nil {
			h.end, h.To = at, first
			return h, err
		}
	}
}

// resumesAt returns the first offset of the batch at a position, if that can be trusted in
// spite of the damage at the scanner's.
func (s *scanner) resumesAt(position int64) (first int64, ok bool, err error) {
	after := s.fork(position)
	after.next, after.epochs, after.evidence, after.exact = s.next+1, s.epochs, s.evidence, s.exact
	h, err := after.header()
	if err != nil {
		return 0, false, unlessCorrupt(err)
	}
	first, next, size := h.BaseOffset(), h.LastOffset()+1, int64(h.Size())
	// If the two headers agree, this batch may be damaged too, and is a hole of its own.
	// Another replica may have a sound copy of just one of them.
	damaged, err := s.peek(record.HeaderSize)
	if err != nil {
		return 0, false, unlessCorrupt(err)
	}
	adjoins := s.next+offsetsIn(damaged) == first
	if adjoins && s.position+int64(record.Batch(damaged).Size()) == position {
		return first, true, nil
	}
	following, known, err := after.offsetAfter(h)
	if err != nil || s.dense && !adjoins && known && following != next {
		return 0, false, err
	}
	err = after.checkSum(size)
	return first, err == nil, unlessCorrupt(err)
}

func unlessCorrupt(err error) error {
	if errors.Is(err, ErrCorrupt) {
		return nil
	}
	return err
}

// beginsAtOrAfter reports whether an error is for damage that spares every earlier offset.
func beginsAtOrAfter(err error, offset int64) bool {
	damage, ok := errors.AsType[*CorruptError](err)
	return ok && damage.Offsets != Span{} && damage.Offsets.From >= offset
}

// verifyBeforeCut verifies what stays of the segment that a cut reads again. Damage that
// was met once the cut had begun would fail the log.
func (l *Log) verifyBeforeCut(offset int64) error {
	l.mu.Lock()
	from := max(l.segments[l.find(offset-1)].base, l.start)
	l.mu.Unlock()
	if err := l.verify(from, offset+1); !beginsAtOrAfter(err, offset) {
		return err
	}
	return nil
}
