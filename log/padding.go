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
	b.count = b.count + 1
	b.size = b.size + size
	b.last = now
}

// preallocBytes returns how much room the streak may take ahead: no more than it has written.
func (b *writeBurst) preallocBytes(now time.Time) int64 {
	if b.count < minBurstCount || now.Sub(b.last) > maxBurstPause {
		return 0
	}
	return b.size
}

// countSyncLocked follows a sync of that many new bytes.
func (sy *syncer) countSyncLocked(size int64) {
	sy.log.mu.smallSyncs.add(time.Now(), size)
	if size > maxSmallSync {
		sy.log.mu.smallSyncs = writeBurst{}
	}
}

// pad follows a write of n bytes, which the segment's size does not count yet. It is
// only an economy, so an error is no more than a reason to stop. Writing must be held.
func (a *appender) pad(dirty *dirtyFile, n int64) {
	l := a.log
	end := dirty.segment.Size + n
	if end <= a.paddedTo || n > maxSmallSync {
		return
	}
	l.mu.Lock()
	syncs := l.mu.smallSyncs
	l.mu.Unlock()
	if syncs.count < minBurstCount {
		return
	}
	length := a.allowedAhead(end, n, min(syncs.preallocBytes(time.Now()), segment.MaxPadding))
	if length == 0 {
		return
	}
	a.paddedTo = end + length
	if _, err := dirty.file.WriteAt(segment.Padding(length), end); err != nil {
		a.undoAhead(dirty, end)
	}
}

// allowedAhead returns how much of the room that is wanted the log's limits allow, after a
// write of n bytes that ends at a position. It sees that the room is reviewed later.
func (a *appender) allowedAhead(end, n, wanted int64) int64 {
	l := a.log
	opts := l.options()
	l.mu.Lock()
	defer l.mu.Unlock()
	wanted = min(wanted, opts.SegmentBytes-end)
	if opts.MaxBytes > 0 {
		wanted = min(wanted, opts.MaxBytes-l.mu.size-n)
	}
	if wanted < minPadding {
		return 0
	}
	if l.mu.idleTrimTimer == nil {
		l.mu.idleTrimTimer = time.AfterFunc(idleTrimInterval, a.trimIfIdle)
	}
	return wanted
}

// undoAhead undoes an attempt to take room after a position, which a full disk needs.
func (a *appender) undoAhead(dirty *dirtyFile, end int64) {
	l := a.log
	a.hasPartialWrite = dirty.file.Truncate(end) != nil
	a.paddedTo = 0
	a.preallocatedTo = 0
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.smallSyncs = writeBurst{}
}

// trimIfIdle gives back the room of a log whose streaks have ended, or else looks again later.
func (a *appender) trimIfIdle() {
	l := a.log
	idle := a.mu.TryLock()
	now := time.Now()
	if idle {
		defer a.mu.Unlock()
	}
	l.mu.Lock()
	idle = idle && l.mu.smallSyncs.preallocBytes(now) == 0 && a.largeWrites.preallocBytes(now) == 0
	if idle || l.mu.closed {
		l.mu.idleTrimTimer = nil
	} else {
		l.mu.idleTrimTimer.Reset(idleTrimInterval)
	}
	l.mu.Unlock()
	if !idle {
		return
	}
	padded := a.paddedTo > 0
	a.trimAhead()
	if padded {
		l.pool.syncer.schedule(l) // so that the file can be closed
	}
}

// trimAhead removes any padding and reservation. Writing must be held.
func (a *appender) trimAhead() {
	if (a.paddedTo > 0 || a.preallocatedTo > 0) && a.log.writable() == nil {
		a.log.warn("could not free the room after a segment's end", a.trimActive())
	}
}
