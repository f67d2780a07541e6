package log

import (
	"errors"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// invalidation is a change that readers must notice: a truncation, a new start offset, or closing.
// Invalidations form a linked list, from old to new. A reader keeps the last one that it has seen,
// so one atomic load tells it whether there has been another.
type invalidation struct {
	// truncatedAt is the offset from which records may have been replaced, or NoBound.
	truncatedAt int64
	next        atomic.Pointer[invalidation]
}

// invalidateLocked adds an invalidation, and wakes the readers that wait.
func (l *Log) invalidateLocked(truncatedAt int64) {
	u := &invalidation{truncatedAt: truncatedAt}
	l.lastInvalidation.Swap(u).next.Store(u)
	l.wakeReadersLocked()
}

// safeAdvancedLocked returns the channel that wakeReadersLocked will close.
func (l *Log) safeAdvancedLocked() <-chan struct{} {
	if l.mu.safeAdvanced == nil {
		l.mu.safeAdvanced = make(chan struct{})
	}
	return l.mu.safeAdvanced
}

func (l *Log) wakeReadersLocked() {
	if l.mu.safeAdvanced != nil {
		close(l.mu.safeAdvanced)
		l.mu.safeAdvanced = nil
	}
}

// since returns the latest invalidation, and the lowest truncation among those after this one, or
// NoBound.
func (u *invalidation) since() (latest *invalidation, truncatedAt int64) {
	truncatedAt = segment.NoBound
	for next := u.next.Load(); next != nil; next = u.next.Load() {
		u = next
		truncatedAt = min(truncatedAt, next.truncatedAt)
	}
	return u, truncatedAt
}

// lockToRead takes mu, after waiting for any reload, so that segments may be pinned. After an error
// mu is not held.
func (l *Log) lockToRead() error {
	l.mu.Lock()
	for l.mu.reloading != nil {
		done := l.mu.reloading
		l.mu.Unlock()
		<-done
		l.mu.Lock()
	}
	if l.mu.closed || l.mu.reloadFailed {
		defer l.mu.Unlock()
		if l.mu.closed {
			return ErrClosed
		}
		return l.mu.failure
	}
	return nil
}

// pin returns a view of the segment that holds an offset, or would. The caller must close it.
func (l *Log) pin(offset int64) (segmentView, error) {
	if err := l.lockToRead(); err != nil {
		return segmentView{}, err
	}
	defer l.mu.Unlock()
	if err := l.mu.checkRange(offset); err != nil {
		return segmentView{}, err
	}
	return l.pinLocked(l.mu.find(offset)), nil
}

func (l *Log) pinLocked(i int) segmentView {
	s := l.mu.segments[i]
	s.pins.Add(1)
	return segmentView{
		Meta: s.Meta, log: l, segment: s, indexInMemory: s.indexInMemory, endVerified: s.indexUnsaved, afterLogStart: s.Base > l.mu.start,
		limit: l.mu.limit(i), epochs: epochcache.Trusted{Table: l.mu.epochs, From: l.mu.start, To: s.Next},
	}
}

// retryIfTruncated runs a read again until no truncation has come in the middle of it, and any
// damage that it meets has been located.
func (l *Log) retryIfTruncated(read func() error) error {
	for retried := false; ; {
		seen := l.lastInvalidation.Load()
		err := read()
		if errors.Is(err, ErrCorrupt) {
			_ = l.refresh() // A writer elsewhere may have truncated the file. If not, err stands.
		}
		if _, truncatedAt := seen.since(); truncatedAt != segment.NoBound {
			continue
		}
		if again, err := l.locateDamage(err, &retried); !again {
			return l.wrap(err)
		}
	}
}

// Read returns, as a region of one file, the batches from the first that reaches
// offset from to the last that ends before offset limit. They are whole, so the first
// may begin before from. They fit in maxBytes, except that with atLeastOne the first
// is returned whatever its size. The next read should begin at next.
//
// The region stays readable, even if its records are deleted, until the caller closes
// it; only a truncation inside it makes it fail.
//
// Its batches are verified as by [Log.Verify], except those that within the last minute
// were verified, or were written to the segment that is still active. It ends before any
// damage, and a read that begins there gives a [CorruptError].
func (l *Log) Read(from, limit int64, maxBytes int, atLeastOne bool) (region zerocopy.Region, next int64, err error) {
	l.tryRefresh()
	buffer := seekBuffer()
	defer releaseBuffer(buffer)
	err = l.retryIfTruncated(func() error {
		region.Close()
		region, next, _, err = l.read(from, limit, maxBytes, atLeastOne, *buffer)
		return err
	})
	return region, next, err
}

// seekBuffer returns a buffer for [releaseBuffer] that has room for one seek.
func seekBuffer() *[]byte {
	buffer := buffers.Get().(*[]byte)
	if cap(*buffer) < segment.SeekWindow {
		*buffer = make([]byte, segment.SeekWindow)
	}
	return buffer
}

// read also returns the region's segment, or nil if the region is empty.
func (l *Log) read(from, limit int64, maxBytes int, atLeastOne bool, buffer []byte) (zerocopy.Region, int64, *logSegment, error) {
	for {
		v, err := l.pin(from)
		if err != nil || from >= min(limit, v.limit) {
			v.close()
			return zerocopy.Region{}, from, nil, err
		}
		scan, h, err := v.scanFrom(from, segment.SeekWindow, buffer)
		if h == nil && err == nil { // compaction has removed the rest of this segment
			from = min(v.limit, limit)
			v.close()
			continue
		}
		begin := scan.Position
		end := segment.OffsetPosition{}
		if err == nil {
			end, err = v.regionEnd(&scan, h, limit, min(int64(maxBytes), segment.MaxRelativeOffset), atLeastOne)
		}
		if err != nil || end.Position <= begin {
			v.close()
			return zerocopy.Region{}, from, nil, err
		}
		return v.segment.region(begin, end.Position-begin), min(end.Offset, limit), v.segment, nil
	}
}

// regionEnd verifies the region that begins with the batch whose header a scanner has just
// returned, and says where it ends.
func (v *segmentView) regionEnd(scan *segment.Scanner, h record.Batch, limit, maxBytes int64, atLeastOne bool) (segment.OffsetPosition, error) {
	begin := segment.OffsetPosition{Base: v.Base, Position: scan.Position, Offset: h.BaseOffset()}
	size := int64(h.Size())
	switch {
	case h.LastOffset() >= limit: // if that offset is damaged, a reader would wait for ever
		return begin, v.verifyRegion(begin, begin.Position+size)
	case size > maxBytes && !atLeastOne:
		return begin, nil
	}
	end, err := v.skipWithin(scan, limit, begin.Position+max(maxBytes, size))
	if err != nil {
		return segment.OffsetPosition{}, err
	}
	return end, v.verifyRegion(begin, end.Position)
}

// skipWithin moves a scanner past the batches that end before an offset and by a position, and
// returns where they end. It checks the headers at that end, because a receiver can judge a batch's
// offset and epoch only by the batch that follows.
func (v *segmentView) skipWithin(scan *segment.Scanner, offset, position int64) (segment.OffsetPosition, error) {
	damage, damaged := v.Holes.From(scan.Position)
	if damaged {
		position = min(position, damage.Position)
	}
	if v.endVerified && v.Next <= offset && v.Size <= position {
		return v.End(), nil
	}
	at, _, err := v.seek(offset-1, position)
	if err != nil {
		return segment.OffsetPosition{}, err
	}
	if at.Position > scan.Position {
		scan.Position = at.Position
		scan.Next = v.Base + at.RelativeOffset
		scan.AtFirstBatch = true
		scan.SkippedBytes = 0
	}
	for {
		if damaged && scan.Position == damage.Position {
			return segment.OffsetPosition{Base: v.Base, Position: damage.Position, Offset: damage.From}, nil
		}
		h, err := scan.Header()
		switch {
		case h == nil:
			return v.End(), err
		case h.LastOffset() >= offset || scan.Position+int64(h.Size()) > position:
			return segment.OffsetPosition{Base: v.Base, Position: scan.Position, Offset: h.BaseOffset()}, nil
		}
		scan.Skip(h)
	}
}

// Verify reads the batches that hold the offsets from one to just below another, and
// returns a [CorruptError] if any is damaged. Besides the checksum, it holds each batch's
// offsets to its neighbours', and its leader epoch to the log's table.
func (l *Log) Verify(from, limit int64) error {
	l.tryRefresh()
	return l.wrap(l.verify(from, limit))
}

func (l *Log) verify(from, limit int64) error {
	c := l.newCursor(from, limit)
	defer c.release()
	return c.each(func(record.Batch) (bool, error) { return true, nil })
}
