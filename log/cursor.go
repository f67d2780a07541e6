package log

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// cursor walks batches across segments, from an offset to just below a limit.
type cursor struct {
	log           *Log
	offset, limit int64
	seen          *invalidation
	// truncatedAt is the lowest truncation that the cursor has seen ahead of itself.
	truncatedAt int64

	view segmentView
	scan segment.Scanner
	// scanning is the segment that the scanner is in. It stays set after the view is closed, so
	// that the scan can resume.
	scanning *logSegment
}

// pooledCursor is a cursor with a buffer for its first read, so that a short read allocates none.
type pooledCursor struct {
	cursor
	buffer [segment.SeekWindow]byte
}

var cursors = sync.Pool{New: func() any { return new(pooledCursor) }}

func (l *Log) newCursor(from, limit int64) *pooledCursor {
	c := cursors.Get().(*pooledCursor)
	c.log = l
	c.offset = from
	c.limit = limit
	c.seen = l.lastInvalidation.Load()
	c.truncatedAt = segment.NoBound
	c.scan.Buffer = c.buffer[:0]
	return c
}

func (c *pooledCursor) release() {
	c.close()
	c.cursor = cursor{}
	cursors.Put(c)
}

func (c *cursor) close() { c.view.close() }

func (c *cursor) invalidated() bool { return c.seen.next.Load() != nil }

// applyInvalidations reports whether there has been an invalidation, in which case the cursor drops
// what it has read ahead. It gives [ErrTruncated] if the cursor had passed a truncation.
func (c *cursor) applyInvalidations() (invalidated bool, err error) {
	if !c.invalidated() {
		return false, nil
	}
	var truncatedAt int64
	c.seen, truncatedAt = c.seen.since()
	c.close()
	c.scanning = nil
	c.limit = min(c.limit, truncatedAt)
	c.truncatedAt = min(c.truncatedAt, truncatedAt)
	if truncatedAt < c.offset {
		return true, fmt.Errorf("%w: at offset %d, and the reader was at %d", ErrTruncated, truncatedAt, c.offset)
	}
	return true, nil
}

// each visits verified batches until visit returns false. The cursor moves past each batch, unless
// it was invalidated during the visit: then it reads again from its offset.
func (c *cursor) each(visit func(record.Batch) (more bool, err error)) error {
	for retried := false; c.offset < c.limit; {
		b, err := c.next()
		if err != nil {
			_ = c.log.refresh() // A writer elsewhere may have truncated the file. If not, err stands.
		}
		if invalidated, truncated := c.applyInvalidations(); truncated != nil {
			return truncated
		} else if invalidated {
			continue
		}
		if b == nil && err == nil {
			return nil
		}
		if b == nil {
			c.scanning = nil // it may have read ahead before a repair
			c.close()
			if again, err := c.log.locateDamage(err, &retried); !again {
				return err
			}
			continue
		}
		retried = false
		if more, err := visit(b); err != nil || !more {
			return err
		}
		if c.scanning != nil {
			c.offset = b.LastOffset() + 1
		}
	}
	return nil
}

// next returns the next batch, or nil if none begins before the limit.
func (c *cursor) next() (record.Batch, error) {
	for c.offset < c.limit {
		if c.view.segment == nil {
			if err := c.enterSegment(); err != nil || c.offset >= c.view.limit {
				return nil, err
			}
		}
		h, err := c.scan.SkipTo(c.offset)
		switch {
		case err != nil:
			return nil, err
		case h == nil:
			c.offset = max(c.offset, min(c.view.limit, c.limit))
			c.close()
		case h.BaseOffset() >= c.limit:
			c.offset = c.limit
		default:
			return c.scan.Read(h)
		}
	}
	return nil, nil
}

// enterSegment pins the segment that holds the offset, and goes on from where the scanner
// stopped if that is the same one.
func (c *cursor) enterSegment() (err error) {
	if c.view, err = c.log.pin(c.offset); err != nil {
		return err
	}
	v := &c.view
	if c.scanning == v.segment {
		c.scan.Size = v.Size
		c.scan.Limit = v.Next
		c.scan.Contiguous = !v.HasGaps
		c.scan.Epochs = v.epochs
		c.scan.Holes = v.Holes
		c.scan.IndexCheck = v.indexCheck()
		return nil
	}
	next, err := v.scannerNear(c.offset, max(segment.SeekWindow, c.scan.Window))
	if err != nil {
		return err
	}
	next.CallerKeeps = c.scan.CallerKeeps
	next.ReturnedBatch = c.scan.ReturnedBatch
	if !c.scan.CallerOwnsBuffer {
		next.Buffer = c.scan.Buffer[:0]
	}
	c.scan = next
	c.scanning = v.segment
	return nil
}

// yieldRecords yields those of a batch's records that the cursor has not passed.
func (c *cursor) yieldRecords(ctx context.Context, b record.Batch, yield func(Record, error) bool) (more bool, err error) {
	if b.Control() {
		return true, nil
	}
	cancellable := ctx.Done() != nil
	records := b.Decoder(c.log.options().MaxDecompressedBytes)
	var rec Record
	timestamp := record.NoTimestamp
	for found := records.Next(); found; {
		rec.Offset = records.Offset()
		rec.Key = records.Key()
		rec.Value = records.Value()
		rec.Headers = records.Headers()
		if t := records.Timestamp(); t != timestamp {
			rec.Time = record.Time(t)
			timestamp = t
		}
		// Parsing the next record comes first, because a processor stalls on copying a
		// struct whose fields it has only just stored.
		found = records.Next()
		if rec.Offset < c.offset {
			continue
		}
		if cancellable && ctx.Err() != nil {
			return false, ctx.Err()
		}
		c.offset = rec.Offset + 1
		if !yield(rec, nil) {
			return false, nil
		}
		if c.invalidated() {
			_, err := c.applyInvalidations()
			return err == nil, err
		}
	}
	if err := records.Err(); err != nil {
		return false, c.undecodable(b, err)
	}
	return true, nil
}

// undecodable describes an error in the records of the batch that was just read.
func (c *cursor) undecodable(b record.Batch, err error) error {
	return undecodable(b, c.scan.Name, c.scan.Position-int64(len(b)), err)
}

func undecodable(b record.Batch, file string, position int64, err error) error {
	if errors.Is(err, record.ErrTooLarge) {
		return fmt.Errorf("the batch at offset %d needs a larger MaxDecompressedBytes: %w", b.BaseOffset(), err)
	}
	return corrupt(file, position, "%v", err)
}
