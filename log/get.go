package log

import (
	"context"
	"fmt"
	"iter"
	"slices"
)

// Get returns the record at an offset. It gives [ErrNotFound] if [Log.Records] would yield none
// there, as in a gap that compaction has left, and a [RangeError] if Records would.
func (l *Log) Get(offset int64) (rec Record, err error) {
	limit := max(offset, offset+1) // which must not overflow
	found := false
	err = l.stream(context.Background(), readRequest{from: offset, limit: &limit, keep: true}, func(first Record, _ error) bool {
		rec = first
		found = first.Offset == offset
		return false
	})
	if err == nil && !found {
		err = fmt.Errorf("offset %d: %w", offset, ErrNotFound)
	}
	if err != nil {
		return Record{}, l.wrap(err)
	}
	return rec, nil
}

// Backward yields the records below an offset, newest first, down to what is now the start. They
// are the ones that [Log.Records] would yield. A reader that deletion overtakes gets a [RangeError],
// and after a truncation below the offset it gets [ErrTruncated]. An error is the last thing yielded.
func (l *Log) Backward(below int64) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := l.streamBackward(below, yield); err != nil {
			yield(Record{}, l.wrap(err))
		}
	}
}

func (l *Log) streamBackward(below int64, yield func(Record, error) bool) error {
	if err := l.refresh(); err != nil {
		return err
	}
	if err := l.awaitSafe(below); err != nil {
		return err
	}
	var outside error
	v, err := l.newView(func(l *Log) (stable, limit int64) {
		outside = l.mu.checkRange(below)
		stable, limit = visibleEnd(l)
		return stable, min(limit, below)
	})
	if err != nil {
		return err
	}
	if outside != nil {
		return outside
	}
	offsets := Span{v.start, v.limit}
	var recs []Record
	return v.yieldAll(yield, func(visit func(Record) bool) error {
		return v.backward(offsets, func(b storedBatch) (_ bool, err error) {
			recs, err = v.records(recs[:0], b, offsets, nil)
			for _, rec := range slices.Backward(recs) {
				if !visit(rec) {
					return false, nil
				}
			}
			return true, err
		})
	})
}

// yieldAll yields the records that read visits, for as long as they are still in the log.
func (v *readView) yieldAll(yield func(Record, error) bool, read func(visit func(Record) bool) error) error {
	stopped := false
	var gone error
	err := read(func(rec Record) bool {
		if v.seen.next.Load() != nil {
			gone = v.checkStillHas(rec.Offset)
		}
		stopped = gone == nil && !yield(rec, nil)
		return gone == nil && !stopped
	})
	switch truncated := v.checkNotTruncated(); {
	case stopped:
		return nil
	case truncated != nil:
		return truncated
	case gone != nil:
		return gone
	}
	return err
}

// checkStillHas returns an error if the log has been closed, or has lost the record at an offset.
func (v *readView) checkStillHas(offset int64) error {
	if err := v.log.lockToRead(); err != nil {
		return err
	}
	defer v.log.mu.Unlock()
	if err := v.checkNotTruncated(); err != nil {
		return err
	}
	return v.log.mu.checkRange(offset)
}
