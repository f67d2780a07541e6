package log

import (
	"bytes"
	"errors"
	"io"
	"time"
)

// A sync of a file that has grown must also record its length and its new blocks, which
// can take as long as writing the records. So while small syncs follow each other closely,
// zeros are written ahead of the active segment's end, and appends overwrite them.
// Readers stop at the segment's size, and recovery at the zeros, which no batch begins with.
// Padding is removed when the log goes quiet, rolls, is cut or closes.
const (
	maxPadding = 1 << 20
	minPadding = 4 << 10
	// Padding has every byte written twice, which larger syncs than this would not repay.
	maxSmallSync = 128 << 10

	minStreak      = 16
	maxStreakPause = 100 * time.Millisecond
	// reviewInterval is how often a log that has taken room looks whether it still needs it.
	reviewInterval = time.Second
)

// zeros is never written.
var zeros [maxPadding]byte

// streak is the latest run of syncs, or of writes, that followed each other closely.
type streak struct {
	count, size int64
	last        time.Time
}

func (s *streak) note(now time.Time, size int64) {
	if now.Sub(s.last) > maxStreakPause {
		*s = streak{}
	}
	s.count, s.size, s.last = s.count+1, s.size+size, now
}

// earned returns how much room the streak may take ahead: no more than it has written.
func (s *streak) earned(now time.Time) int64 {
	if s.count < minStreak || now.Sub(s.last) > maxStreakPause {
		return 0
	}
	return s.size
}

// noteSyncLocked follows a sync of that many new bytes.
func (l *Log) noteSyncLocked(size int64) {
	if l.smallSyncs.note(time.Now(), size); size > maxSmallSync {
		l.smallSyncs = streak{}
	}
}

// pad follows a write of n bytes, which the segment's size does not count yet. It is
// only an economy, so an error is no more than a reason to stop. Writing must be held.
func (l *Log) pad(dirty *dirtyFile, n int64) {
	end := dirty.segment.Size + n
	if end <= l.padded || n > maxSmallSync {
		return
	}
	l.mu.Lock()
	syncs := l.smallSyncs
	l.mu.Unlock()
	if syncs.count < minStreak {
		return
	}
	length := l.claimAhead(end, n, min(syncs.earned(time.Now()), maxPadding))
	if length == 0 {
		return
	}
	l.padded = end + length
	if _, err := dirty.file.WriteAt(zeros[:length], end); err != nil {
		l.giveBack(dirty, end)
	}
}

// claimAhead returns how much of the room that is wanted the log's limits allow, after a
// write of n bytes that ends at a position. It sees that the room is reviewed later.
func (l *Log) claimAhead(end, n, wanted int64) int64 {
	opts := l.options()
	l.mu.Lock()
	defer l.mu.Unlock()
	if wanted = min(wanted, opts.SegmentBytes-end); opts.MaxBytes > 0 {
		wanted = min(wanted, opts.MaxBytes-l.size-n)
	}
	if wanted < minPadding {
		return 0
	}
	if l.reviewTimer == nil {
		l.reviewTimer = time.AfterFunc(reviewInterval, l.reviewAhead)
	}
	return wanted
}

// giveBack undoes an attempt to take room after a position, which a full disk needs.
func (l *Log) giveBack(dirty *dirtyFile, end int64) {
	l.fragment, l.padded, l.reserved = dirty.file.Truncate(end) != nil, 0, 0
	l.mu.Lock()
	defer l.mu.Unlock()
	l.smallSyncs = streak{}
}

// reviewAhead gives back the room of a log whose streaks have ended, or else looks again later.
func (l *Log) reviewAhead() {
	idle, now := l.writing.TryLock(), time.Now()
	if idle {
		defer l.writing.Unlock()
	}
	l.mu.Lock()
	idle = idle && l.smallSyncs.earned(now) == 0 && l.bulk.earned(now) == 0
	if idle || l.closed {
		l.reviewTimer = nil
	} else {
		l.reviewTimer.Reset(reviewInterval)
	}
	l.mu.Unlock()
	if !idle {
		return
	}
	padded := l.padded > 0
	if l.trimAhead(); padded {
		l.scheduleSync() // so that the file can be closed
	}
}

// trimAhead removes any padding and reservation. Writing must be held.
func (l *Log) trimAhead() {
	if (l.padded > 0 || l.reserved > 0) && l.writable() == nil {
		l.warn("could not free the room after a segment's end", l.trimActive())
	}
}

// isPadding reports whether the bytes from one position of a file to its end are padding.
func isPadding(f io.ReaderAt, from, size int64) (bool, error) {
	if size-from > maxPadding {
		return false, nil
	}
	data := make([]byte, size-from)
	if n, err := f.ReadAt(data, from); n < len(data) && !errors.Is(err, io.EOF) {
		return false, err
	}
	return bytes.Equal(data, zeros[:len(data)]), nil
}
