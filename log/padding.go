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
	// A streak is syncs of at most maxStreakSync bytes, at most maxStreakPause apart.
	// Padding has every byte written twice, which larger syncs would not repay.
	maxStreakSync  = 128 << 10
	maxStreakPause = 100 * time.Millisecond
	minStreak      = 16
	// paddingLife is how often a padded log looks whether its streak has ended.
	paddingLife = time.Second
)

// zeros is never written.
var zeros [maxPadding]byte

// streak is the latest run of small and frequent syncs.
type streak struct {
	syncs, size int64
	last        time.Time
}

func (s *streak) note(now time.Time, size int64) {
	if size > maxStreakSync || now.Sub(s.last) > maxStreakPause {
		*s = streak{last: now}
		return
	}
	s.syncs, s.size, s.last = s.syncs+1, s.size+size, now
}

// earned returns how much padding the log should have: no more than the streak has written.
func (s *streak) earned(now time.Time) int64 {
	if s.syncs < minStreak || now.Sub(s.last) > maxStreakPause {
		return 0
	}
	return min(s.size, maxPadding)
}

// pad follows a write of n bytes, which the segment's size does not count yet. It is
// only an economy, so an error is no more than a reason to stop. Writing must be held.
func (l *Log) pad(dirty *dirtyFile, n int64) {
	end := dirty.segment.Size + n
	if end <= l.padded || n > maxStreakSync {
		return
	}
	opts := l.options()
	l.mu.Lock()
	var length int64
	if l.streak.syncs >= minStreak {
		length = min(l.streak.earned(time.Now()), opts.SegmentBytes-end)
	}
	if opts.MaxBytes > 0 {
		length = min(length, opts.MaxBytes-l.size-n)
	}
	if length >= minPadding && l.paddingTimer == nil {
		l.paddingTimer = time.AfterFunc(paddingLife, l.reviewPadding)
	}
	l.mu.Unlock()
	if length < minPadding {
		return
	}
	l.padded = end + length
	if _, err := dirty.file.WriteAt(zeros[:length], end); err != nil {
		l.fragment = dirty.file.Truncate(end) != nil // which gives a full disk its room back
		l.mu.Lock()
		l.padded, l.streak = 0, streak{}
		l.mu.Unlock()
	}
}

// reviewPadding removes the padding of a log whose streak has ended, or else looks again later.
func (l *Log) reviewPadding() {
	idle := l.writing.TryLock()
	if idle {
		defer l.writing.Unlock()
	}
	l.mu.Lock()
	idle = idle && l.streak.earned(time.Now()) == 0
	if idle || l.closed {
		l.paddingTimer = nil
	} else {
		l.paddingTimer.Reset(paddingLife)
	}
	l.mu.Unlock()
	if idle && l.unpad() {
		l.scheduleSync() // so that the file can be closed
	}
}

// unpad removes any padding, and reports whether it tried. Writing must be held.
func (l *Log) unpad() bool {
	if l.padded == 0 || l.writable() != nil {
		return false
	}
	l.warn("could not remove a segment's padding", l.trimActive())
	return true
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
