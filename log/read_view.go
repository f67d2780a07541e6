package log

import (
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// readView is the bounds of a log at one moment, for a reader that does not go through it in order.
type readView struct {
	log *Log
	// The view has the offsets from start to just below limit. Every transaction that began below
	// stable has ended.
	start, stable, limit int64
	// seen and rewrites are the log's as of that moment.
	seen     *invalidation
	rewrites int64
	aborts   abortFilter
}

// storedBatch is a batch of records that was not aborted, and where it was read. Its memory is the
// reader's to keep.
type storedBatch struct {
	record.Batch
	file     string
	position int64
	// open is set if its transaction does not end within the view.
	open bool
}

// viewEnd gives a view's stable offset and its limit. It is called with Log.mu held.
type viewEnd func(*Log) (stable, limit int64)

// visibleEnd is the end of what [Log.Records] yields without waiting.
func visibleEnd(l *Log) (stable, limit int64) {
	stable = l.mu.lastStable(l.mu.safe)
	return stable, stable
}

// writtenEnd is the end of all that has been written.
func writtenEnd(l *Log) (stable, limit int64) {
	limit = l.mu.active().Next
	return l.mu.lastStable(limit), limit
}

// committedEnd is the end of what replication has committed. Compaction may have reached the cleanup
// limit, which is a high watermark too, so the view does not end below that.
func committedEnd(highWatermark int64) viewEnd {
	return func(l *Log) (stable, limit int64) {
		limit = min(max(highWatermark, l.mu.cleanupLimit), l.mu.active().Next)
		return l.mu.lastStable(limit), limit
	}
}

func (l *Log) newView(end viewEnd) (readView, error) {
	if err := l.lockToRead(); err != nil {
		return readView{}, err
	}
	defer l.mu.Unlock()
	stable, limit := end(l)
	return readView{
		log: l, start: l.mu.start, stable: stable, limit: limit,
		seen: l.lastInvalidation.Load(), rewrites: l.mu.rewrites,
	}, nil
}

// checkNotTruncated gives [ErrTruncated] if a truncation has reached into the view.
func (v *readView) checkNotTruncated() error {
	if _, at := v.seen.since(); at < v.limit {
		return fmt.Errorf("%w: at offset %d, and the reader had begun with those below %d", ErrTruncated, at, v.limit)
	}
	return nil
}

// forward visits the batches that overlap some offsets, oldest first, until visit returns false. It
// leaves out markers and aborted batches.
func (v *readView) forward(offsets Span, visit func(storedBatch) (more bool, err error)) error {
	c := v.log.newCursor(offsets.From, offsets.To)
	defer c.release()
	c.scan.CallerKeeps = true
	for {
		err := c.each(func(b record.Batch) (bool, error) {
			if b.Control() {
				return true, nil
			}
			aborted, open, err := v.outcome(&c.view, b)
			if aborted || err != nil {
				return true, err
			}
			return visit(storedBatch{b, c.scan.Name, c.scan.Position - int64(len(b)), open})
		})
		switch {
		case errors.Is(err, errUndecided):
			return fmt.Errorf("%w: a transaction is open again", ErrTruncated)
		case !errors.Is(err, errLogChanged):
			return err
		}
		c.close()
		c.scanning = nil
	}
}

// outcome says what has become of a batch's transaction, if it has one.
func (v *readView) outcome(in *segmentView, b record.Batch) (aborted, open bool, err error) {
	switch {
	case !b.Transactional():
		return false, false, nil
	case b.LastOffset() >= v.stable:
		return v.findMarker(b)
	}
	err = v.log.retryIfDamaged(func() (err error) {
		aborted, err = v.aborts.isAborted(in, b)
		return err
	})
	return aborted, false, err
}

// findMarker is outcome for a batch past the last stable offset, of which the index of aborted
// transactions does not speak.
func (v *readView) findMarker(b record.Batch) (aborted, open bool, err error) {
	l := v.log
	l.mu.Lock()
	open = l.mu.transactions.IsOpen(b.ProducerID()) && l.mu.producers[b.ProducerID()].TransactionStart <= b.BaseOffset()
	l.mu.Unlock()
	if open {
		return false, true, nil
	}
	open = true
	c := l.newCursor(b.LastOffset()+1, v.limit)
	defer c.release()
	err = c.each(func(later record.Batch) (bool, error) {
		if marker, ok := later.Marker(); ok && marker.ProducerID == b.ProducerID() {
			aborted = !marker.Commit
			open = false
		}
		return open, nil
	})
	return aborted, open, err
}

// backward is forward, newest first. It reads a window of batches at a time, and each window is
// larger than the last, so that a short read is cheap and a long one makes few calls.
func (v *readView) backward(offsets Span, visit func(storedBatch) (more bool, err error)) error {
	var batches []storedBatch
	for bytes := int64(1); offsets.From < offsets.To; bytes = min(4*bytes+segment.SeekWindow, segment.ScanWindow) {
		from, err := v.log.windowStart(offsets.To, bytes)
		if err != nil {
			return err
		}
		window := Span{max(from, offsets.From), offsets.To}
		if batches, offsets.To, err = v.readWindow(batches[:0], window); err != nil {
			return err
		}
		for _, b := range slices.Backward(batches) {
			if more, err := visit(b); !more || err != nil {
				return err
			}
			offsets.To = min(offsets.To, b.BaseOffset())
		}
	}
	return nil
}

// readWindow appends the batches at some offsets. If there is damage among them, it appends those
// after it, and from says where they begin.
func (v *readView) readWindow(batches []storedBatch, window Span) (_ []storedBatch, from int64, err error) {
	for {
		err := v.forward(window, func(b storedBatch) (bool, error) {
			batches = append(batches, b)
			return true, nil
		})
		damage, ok := errors.AsType[*CorruptError](err)
		if !ok || damage.Offsets.To <= window.From || damage.Offsets.To >= window.To {
			return batches, window.From, err
		}
		batches = batches[:0]
		window.From = damage.Offsets.To
	}
}

// windowStart returns an offset that lies some bytes before another, in the same segment as the one
// just below that other.
func (l *Log) windowStart(below, bytes int64) (int64, error) {
	v, err := l.pin(below - 1)
	if err != nil {
		return 0, err
	}
	defer v.close()
	near, _, err := v.seek(below-1, segment.NoBound)
	if err != nil {
		return 0, err
	}
	from := v.Base
	earlier, _, err := v.seek(below-1, max(near.Position-bytes, 0))
	if earlier.Position > 0 {
		from += earlier.RelativeOffset + 1
	}
	return from, err
}

// records appends those of a batch's records that lie within some offsets and, unless key is nil,
// have that key.
func (v *readView) records(dst []Record, b storedBatch, offsets Span, key []byte) ([]Record, error) {
	d := b.Decoder(v.log.options().MaxDecompressedBytes)
	for d.Next() && d.Offset() < offsets.To {
		if d.Offset() >= offsets.From && (key == nil || d.Key() != nil && string(d.Key()) == string(key)) {
			dst = append(dst, Record{Offset: d.Offset(), Time: record.Time(d.Timestamp()), Key: d.Key(), Value: d.Value(), Headers: d.Headers()})
		}
	}
	if err := d.Err(); err != nil {
		return nil, undecodable(b.Batch, b.file, b.position, err)
	}
	return dst, nil
}

// awaitSafe waits until the safe offset has reached an offset, or the end of the log if that is lower.
func (l *Log) awaitSafe(offset int64) error {
	for {
		if err := l.lockToRead(); err != nil {
			return err
		}
		if l.mu.safe >= min(offset, l.mu.active().Next) {
			l.mu.Unlock()
			return nil
		}
		advanced := l.safeAdvancedLocked()
		err := l.mu.failure
		l.mu.Unlock()
		if err != nil {
			return err
		}
		<-advanced
	}
}
