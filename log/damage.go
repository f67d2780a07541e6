package log

import (
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// Damage to synced batches.
//
// A scanner says only that something is wrong at some byte. The log then locates the damage: it
// verifies from the index entry before that byte up to the first batch that fails, and searches for
// the next valid batch. What lies between the two is a hole ([segment.Hole]). A segment remembers
// its holes, so that reads stop before one and can resume after it, until [Log.Replace] fills it.

// maxHoles is how many holes a segment remembers. Any others are located again by each read.
const maxHoles = 1024

// Damage returns the damage that the log has met and [Log.Replace] has not repaired, in order
// of offset. It does no I/O.
func (l *Log) Damage() []*CorruptError {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.mu.damaged {
		return nil
	}
	var all []*CorruptError
	for _, s := range l.mu.segments {
		for _, h := range s.Holes {
			if h.To > max(h.From, l.mu.start) {
				all = append(all, newCorruptError(h.Corruption(s.name)))
			}
		}
	}
	l.mu.damaged = len(all) > 0
	return all
}

// locateDamage takes the error of a read and, if that reports damage, finds and remembers the hole.
// It reports whether the read may get further if it is tried again. Otherwise it returns the error,
// with the hole's offsets. retried must be false at the start of a read, and be kept across its
// attempts.
func (l *Log) locateDamage(readErr error, retried *bool) (again bool, err error) {
	damage, ok := errors.AsType[*CorruptError](readErr)
	if !ok {
		return false, readErr
	}
	v, found := l.pinFile(damage.File)
	defer v.close()
	if found {
		if known, ok := v.Holes.At(damage.Position); ok && Span(known.Span) == damage.Offsets {
			return v.forgetHoleIfValid(known), readErr
		}
		h, found, err := v.locateHole(damage.Position)
		switch {
		case err != nil:
			return false, errors.Join(readErr, err)
		case found && len(v.Holes) >= maxHoles:
			return false, newCorruptError(h.Corruption(damage.File))
		case found:
			v.rememberHole(h)
			return true, readErr
		}
	}
	// The index was at fault, or the segment has been repaired or replaced.
	again, *retried = !*retried, true
	return again, readErr
}

// retryIfDamaged runs a read again until any damage that it meets has been located.
func (l *Log) retryIfDamaged(read func() error) error {
	for retried := false; ; {
		err := read()
		if err == nil {
			return nil
		}
		if again, err := l.locateDamage(err, &retried); !again {
			return err
		}
	}
}

// withDamageLocated is locateDamage for work that stops at damage and is not tried again.
func (l *Log) withDamageLocated(err error) error {
	_, err = l.locateDamage(err, new(bool))
	return err
}

func (l *Log) pinFile(name string) (segmentView, bool) {
	if l.lockToRead() != nil {
		return segmentView{}, false
	}
	defer l.mu.Unlock()
	i := slices.IndexFunc(l.mu.segments, func(s *logSegment) bool { return s.name == name })
	if i < 0 {
		return segmentView{}, false
	}
	return l.pinLocked(i), true
}

// rememberHole records a hole, unless the segment has changed since the view was taken.
func (v *segmentView) rememberHole(h segment.Hole) {
	l := v.log
	l.mu.Lock()
	current := l.mu.reloading == nil && !l.mu.closed && slices.Contains(l.mu.segments, v.segment) && slices.Equal(v.segment.Holes, v.Holes)
	if current {
		v.segment.Holes = v.Holes.With(h)
		l.mu.damaged = true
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

// forgetHoleIfValid reads a hole again, and forgets it if its batches are now valid. The disk may
// have misread it, or a writer in another process may have repaired it.
func (v *segmentView) forgetHoleIfValid(h segment.Hole) bool {
	if h.Unindexed || h.GivenUp {
		return false
	}
	scan := v.scanner(segment.IndexEntry{RelativeOffset: h.From - v.Base, Position: h.Position}, verifyWindow)
	scan.Holes = nil
	scan.AtFirstBatch = h.Position == 0
	for scan.Position < h.EndPosition {
		if scan.VerifyNext() != nil {
			return false
		}
	}
	v.forgetHole(h)
	return true
}

func (v *segmentView) forgetHole(h segment.Hole) {
	v.log.mu.Lock()
	defer v.log.mu.Unlock()
	v.segment.Holes = v.segment.Holes.Without(h)
	v.log.mu.forgetProvisionalIndexes()
}

// locateHole returns the first hole, not yet known, that explains an error at a position.
func (v *segmentView) locateHole(position int64) (h segment.Hole, found bool, err error) {
	if err := v.checkIndexes(); err != nil {
		return segment.Hole{}, false, err
	}
	// An entry gives only the last offset of its batch, so the scan begins at a valid one.
	for before := position; ; {
		at, _, err := v.seek(segment.NoBound, max(before-1, 0))
		if err != nil {
			return segment.Hole{}, false, err
		}
		scan := v.scanner(at, verifyWindow)
		damage, err := verifyThrough(&scan, position)
		switch {
		case damage == nil:
			return segment.Hole{}, false, err
		case scan.AtFirstBatch && at.Position > 0:
			before = at.Position
		default:
			h, err = scan.MeasureHole(damage.Reason, v.nextIndexed)
			return v.segment.unreadable.Explain(h), err == nil, err
		}
	}
}

// nextIndexed returns the position of the first indexed batch after a position, or the size.
func (v *segmentView) nextIndexed(position int64) (int64, error) {
	_, next, err := v.seek(segment.NoBound, position)
	return next.Position, err
}

// verifyThrough verifies the batches that begin at or before a position, passing known holes.
// It stops at the first that is damaged.
func verifyThrough(scan *segment.Scanner, position int64) (*CorruptError, error) {
	for scan.Position <= position && scan.Position < scan.Size {
		if known, ok := scan.Holes.At(scan.Position); ok {
			scan.SkipHole(known)
			continue
		}
		err := scan.VerifyNext()
		if damage, ok := errors.AsType[*CorruptError](err); ok {
			return damage, nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// beginsAtOrAfter reports whether an error is for damage that leaves all below an offset readable.
func beginsAtOrAfter(err error, offset int64) bool {
	damage, ok := errors.AsType[*CorruptError](err)
	return ok && damage.Offsets != Span{} && damage.Offsets.From >= offset
}
