package log

import (
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// A sync of a file that has grown must also record its length and its new blocks, which
// can take as long as writing the records. So while small syncs follow each other closely,
// zeros are written ahead of the active segment's end, and appends overwrite them.
// Readers stop at the segment's size, and recovery at the zeros, which no batch begins with.
// Padding is removed when the log goes quiet, rolls, is cut or closes.
const (
	minPadding = 4 << 10
	// Padding has every byte written twice, which larger syncs than this would not repay.
	maxSmallSync = 128 << 10

	minBurstCount = 16
	maxBurstPause = 100 * time.Millisecond
	// idleTrimInterval is how often a log that has taken room looks whether it still needs it.
	idleTrimInterval = time.Second
)

// writeBurst is the latest run of syncs, or of writes, that followed each other closely.
type writeBurst struct {
	count, size int64
	last        time.Time
}

func (b *writeBurst) add(now time.Time, size int64) {
	if now.Sub(b.last) > maxBurstPause {
		*b = writeBurst{}
	}
	b.count, b.size, b.last = b.count+1, b.size+size, now
}

// preallocBytes returns how much room the streak may take ahead: no more than it has written.
func (b *writeBurst) preallocBytes(now time.Time) int64 {
	if b.count < minBurstCount || now.Sub(b.last) > maxBurstPause {
		return 0
	}
	return b.size
}

// countSyncLocked follows a sync of that many new bytes.
func (l *Log) countSyncLocked(size int64) {
	if l.smallSyncs.add(time.Now(), size); size > maxSmallSync {
		l.smallSyncs = writeBurst{}
	}
}

// pad follows a write of n bytes, which the segment's size does not count yet. It is
// only an economy, so an error is no more than a reason to stop. Writing must be held.
func (l *Log) pad(dirty *dirtyFile, n int64) {
	end := dirty.segment.Size + n
	if end <= l.paddedTo || n > maxSmallSync {
		return
	}
	l.mu.Lock()
	syncs := l.smallSyncs
	l.mu.Unlock()
	if syncs.count < minBurstCount {
		return
	}
	length := l.allowedAhead(end, n, min(syncs.preallocBytes(time.Now()), segment.MaxPadding))
	if length == 0 {
		return
	}
	l.paddedTo = end + length
	if _, err := dirty.file.WriteAt(segment.Padding(length), end); err != nil {
		l.undoAhead(dirty, end)
	}
}

// allowedAhead returns how much of the room that is wanted the log's limits allow, after a
// write of n bytes that ends at a position. It sees that the room is reviewed later.
func (l *Log) allowedAhead(end, n, wanted int64) int64 {
	opts := l.options()
	l.mu.Lock()
	defer l.mu.Unlock()
	if wanted = min(wanted, opts.SegmentBytes-end); opts.MaxBytes > 0 {
		wanted = min(wanted, opts.MaxBytes-l.size-n)
	}
	if wanted < minPadding {
		return 0
	}
	if l.idleTrimTimer == nil {
		l.idleTrimTimer = time.AfterFunc(idleTrimInterval, l.trimIfIdle)
	}
	return wanted
}

// undoAhead undoes an attempt to take room after a position, which a full disk needs.
func (l *Log) undoAhead(dirty *dirtyFile, end int64) {
	l.hasPartialWrite, l.paddedTo, l.preallocatedTo = dirty.file.Truncate(end) != nil, 0, 0
	l.mu.Lock()
	defer l.mu.Unlock()
	l.smallSyncs = writeBurst{}
}

// trimIfIdle gives back the room of a log whose streaks have ended, or else looks again later.
func (l *Log) trimIfIdle() {
	idle, now := l.writing.TryLock(), time.Now()
	if idle {
		defer l.writing.Unlock()
	}
	l.mu.Lock()
	idle = idle && l.smallSyncs.preallocBytes(now) == 0 && l.largeWrites.preallocBytes(now) == 0
	if idle || l.closed {
		l.idleTrimTimer = nil
	} else {
		l.idleTrimTimer.Reset(idleTrimInterval)
	}
	l.mu.Unlock()
	if !idle {
		return
	}
	padded := l.paddedTo > 0
	if l.trimAhead(); padded {
		l.scheduleSync() // so that the file can be closed
	}
}

// trimAhead removes any padding and reservation. Writing must be held.
func (l *Log) trimAhead() {
	if (l.paddedTo > 0 || l.preallocatedTo > 0) && l.writable() == nil {
		l.warn("could not free the room after a segment's end", l.trimActive())
	}
}
