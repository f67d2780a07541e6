package log

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Records yields the records from an offset to what is now the end, verifying each
// batch. It skips the offsets that compaction has removed, transaction markers and the
// records of aborted transactions, and nothing else: a reader that deletion overtakes gets a
// [RangeError], and one that a truncation passes gets [ErrTruncated]. An error is the
// last thing yielded. If a transaction is open, it ends at that one's first record.
//
// A record is yielded only once it is below [Log.SafeOffset]. Its memory is the caller's
// to keep, though it shares an allocation with its neighbours.
func (l *Log) Records(from int64) iter.Seq2[Record, error] {
	return l.iterate(context.Background(), readRequest{from: from, keep: true})
}

// BorrowRecords is like [Log.Records] but reads into one buffer again and again, so a
// record's key and values are valid only until the loop moves on. It is for reading much
// and keeping little.
func (l *Log) BorrowRecords(from int64) iter.Seq2[Record, error] {
	return l.iterate(context.Background(), readRequest{from: from})
}

// Follow is like [Log.Records] but waits for more, until the context ends or the log
// closes, which it reports as errors.
func (l *Log) Follow(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return l.iterate(ctx, readRequest{from: from, keep: true, follow: true})
}

// RecordsUncommitted is like [Log.Records], but also yields the records of transactions that
// are open or were aborted.
func (l *Log) RecordsUncommitted(from int64) iter.Seq2[Record, error] {
	return l.iterate(context.Background(), readRequest{from: from, keep: true, uncommitted: true})
}

// FollowUncommitted is to [Log.Follow] as [Log.RecordsUncommitted] is to [Log.Records].
func (l *Log) FollowUncommitted(ctx context.Context, from int64) iter.Seq2[Record, error] {
	return l.iterate(ctx, readRequest{from: from, keep: true, follow: true, uncommitted: true})
}

// RecordsIn is [Log.Records] or, unless committed is set, [Log.RecordsUncommitted], for a broker that
// must stop at its high watermark. It neither reads nor waits for a batch that begins after the offsets.
func (l *Log) RecordsIn(offsets Span, committed bool) iter.Seq2[Record, error] {
	return l.iterate(context.Background(), readRequest{from: offsets.From, limit: &offsets.To, keep: true, uncommitted: !committed})
}

// readRequest is what a reader asks for. With keep, the reader keeps the records' memory. With
// follow, it waits for more. limit, unless nil, is the offset at which it stops.
type readRequest struct {
	from                      int64
	limit                     *int64
	keep, follow, uncommitted bool
}

// readableLocked returns how far the reader may read, of the offsets below one.
func (l *Log) readableLocked(r readRequest, offset int64) int64 {
	if r.uncommitted {
		return offset
	}
	return l.mu.lastStable(offset)
}

func (l *Log) iterate(ctx context.Context, r readRequest) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if err := l.stream(ctx, r, yield); err != nil {
			yield(Record{}, l.wrap(err))
		}
	}
}

// stream yields the records from an offset to the present end or, to follow, for ever.
func (l *Log) stream(ctx context.Context, r readRequest, yield func(Record, error) bool) error {
	if err := l.refresh(); err != nil {
		return err
	}
	// The cursor and the end are taken together, so that no truncation falls between them.
	if err := l.lockToRead(); err != nil {
		return err
	}
	c := l.newCursor(r.from, r.from)
	end := l.readableLocked(r, l.mu.active().Next)
	l.mu.Unlock()
	if r.follow {
		end = segment.NoBound
	}
	if r.limit != nil {
		end = min(end, *r.limit)
	}
	c.scan.CallerKeeps = r.keep
	defer c.release()
	for {
		if _, err := c.applyInvalidations(); err != nil {
			return err
		}
		if !r.follow {
			end = min(end, c.truncatedAt)
		}
		limit, err := l.awaitReadable(ctx, &c.cursor, r, &end)
		if err != nil || c.offset >= end {
			return err
		}
		c.limit = min(limit, end)
		if more, err := c.yieldToLimit(ctx, r, yield); !more {
			return err
		}
	}
}

// yieldToLimit yields the records below the cursor's limit, or fewer if the log changes. It reports
// whether the reader goes on.
func (c *cursor) yieldToLimit(ctx context.Context, r readRequest, yield func(Record, error) bool) (more bool, err error) {
	var filter abortFilter
	var lookupErr error
	more = true
	err = c.each(func(b record.Batch) (_ bool, err error) {
		if b.Transactional() && !r.uncommitted {
			var aborted bool
			lookupErr = c.log.retryIfDamaged(func() (err error) {
				aborted, err = filter.isAborted(&c.view, b)
				return err
			})
			if aborted || lookupErr != nil {
				return aborted, lookupErr
			}
		}
		more, err = c.yieldRecords(ctx, b, yield)
		return more, err
	})
	if errors.Is(lookupErr, errLogChanged) {
		c.close()
		c.scanning = nil
		return true, nil
	}
	return more && err == nil, err
}

// awaitReadable returns how far the reader may read, once that is past the cursor. It returns sooner
// if the cursor is at end or has been invalidated. It lowers end if a truncation has removed a
// marker.
func (l *Log) awaitReadable(ctx context.Context, c *cursor, r readRequest, end *int64) (limit int64, err error) {
	for {
		if err := l.lockToRead(); err != nil {
			return 0, err
		}
		if c.invalidated() {
			l.mu.Unlock()
			return c.offset, nil
		}
		if !r.follow {
			*end = min(*end, l.readableLocked(r, l.mu.active().Next))
		}
		limit = l.readableLocked(r, l.mu.safe)
		err = l.mu.checkRange(c.offset)
		if err != nil || limit > c.offset || c.offset >= *end {
			l.mu.Unlock()
			return limit, err
		}
		grown := l.safeAdvancedLocked()
		err := l.mu.failure
		l.mu.Unlock()
		if err != nil {
			return 0, err
		}
		c.close() // so that a waiting reader keeps no file from being deleted
		var poll <-chan time.Time
		if l.readOnly {
			poll = time.After(refreshInterval)
		}
		select {
		case <-grown:
		case <-poll:
			if err := l.refresh(); err != nil {
				return 0, err
			}
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}
