package log

import (
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// segmentsPerCap is the least number of segments in a log that has reached MaxBytes.
// Room comes back a segment at a time.
const segmentsPerCap = 8

// makeRoom sees that n more bytes fit under MaxBytes, and deletes no more than it must.
func (a *appender) makeRoom(n int64) error {
	l := a.log
	limit := l.options().MaxBytes
	if limit == 0 {
		return nil
	}
	if start, err := l.startThatFits(n, limit); start < 0 && !errors.Is(err, ErrFull) {
		return err
	}
	l.files.mu.Lock()
	err := l.rereadBookmarks()
	l.files.mu.Unlock()
	if err != nil {
		return err
	}
	start, err := l.startThatFits(n, limit)
	if err != nil || start < 0 {
		return err
	}
	if start == l.EndOffset() {
		if err := a.roll(); err != nil {
			return err
		}
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	if err := l.syncer.syncSegments(); err != nil {
		return err
	}
	// Look again: until files.mu was taken, a bookmark could move back and cleanup could change the
	// segments.
	if start, err = l.startThatFits(n, limit); err != nil || start < 0 {
		return err
	}
	return l.advanceStart(start, "the log reached MaxBytes")
}

// startThatFits returns the offset below which to delete so that n more bytes fit
// under limit, or -1 if they fit already.
func (l *Log) startThatFits(n, limit int64) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch err := l.writableLocked(); {
	case err != nil || n <= limit-l.mu.size:
		return -1, err
	case n > limit:
		return -1, fmt.Errorf("%w: it has %d bytes, and MaxBytes is %d", record.ErrTooLarge, n, limit)
	}
	deletableTo := l.mu.start // with no bookmark to say otherwise, no record has been handled
	if l.heldFromLocked() != segment.NoBound {
		deletableTo = max(deletableTo, l.cleanupBoundLocked())
	}
	size := l.mu.size
	for i := 0; i < len(l.mu.segments) && l.mu.limit(i) <= deletableTo; i++ {
		size -= l.mu.segments[i].Size
		if n <= limit-size {
			return l.mu.limit(i), nil
		}
	}
	return -1, &FullError{Size: l.mu.size, Needed: n, MaxBytes: limit}
}
