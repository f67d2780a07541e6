package log

import (
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// Padding.
//
// A sync of a file that has grown must also record its new length and blocks, which can take as
// long as writing the records. So while small syncs follow each other closely, zeros are written
// ahead of the active segment's end, and appends overwrite them.
//
// Readers stop at the segment's size. Recovery stops at the zeros, which no batch begins with.
// Padding is removed when the log goes idle, rolls, is truncated or closes.
const (
	minPadding = 4 << 10
	// With padding every byte is written twice, which does not pay for syncs larger than this.
	maxSmallSync = 128 << 10

	// idleTrimInterval is how often a log that has allocated ahead checks whether it has gone idle.
	idleTrimInterval = time.Second
)

// countSyncLocked adds a sync of size new bytes to the burst of small syncs. A large one ends the
// burst, and so does the WAL, which takes the small ones.
func (sy *syncer) countSyncLocked(size int64) {
	sy.log.mu.smallSyncs.add(denseBurst, time.Now(), size)
	if size > maxSmallSync || sy.log.mu.attachment.Exists() {
		sy.log.mu.smallSyncs = writeBurst{}
	}
}

// pad writes padding, if it is called for, after a write of n bytes that the segment's size does
// not count yet. Padding is only an optimisation, so after an error it is undone and nothing is
// reported.
func (a *appender) pad(active activeFile, n int64) {
	l := a.log
	end := active.segment.Size + n
	if end <= a.paddedTo || n > maxSmallSync {
		return
	}
	l.mu.Lock()
	syncs := l.mu.smallSyncs
	l.mu.Unlock()
	if syncs.count < denseBurst.minCount {
		return
	}
	length := a.allowedAhead(end, n, min(syncs.bytes(time.Now()), segment.MaxPadding))
	if length == 0 {
		return
	}
	a.paddedTo = end + length
	if _, err := active.file.WriteAt(segment.Padding(length), end); err != nil {
		a.undoAhead(active, end)
	}
}

// allowedAhead returns how many of the wanted bytes the disk and the log's limits allow it to
// allocate, after a write of n bytes that ends at position end. It starts the timer that frees them
// once the log is idle.
func (a *appender) allowedAhead(end, n, wanted int64) int64 {
	l := a.log
	opts := l.options()
	wanted = min(wanted, l.pool.maxAhead())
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

// undoAhead undoes a failed attempt to pad or preallocate after position end, since a full disk
// needs the room.
func (a *appender) undoAhead(active activeFile, end int64) {
	l := a.log
	a.needsTrim = active.file.Truncate(end) != nil
	a.paddedTo = 0
	a.preallocatedTo = 0
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.smallSyncs = writeBurst{}
}

// trimIfIdle is run by the timer, and takes mu itself. It frees the padding and preallocated blocks
// of a log whose bursts have ended, or else looks again later.
func (a *appender) trimIfIdle() {
	l := a.log
	idle := a.mu.TryLock()
	now := time.Now()
	if idle {
		defer a.mu.Unlock()
	}
	l.mu.Lock()
	idle = idle && l.mu.smallSyncs.bytes(now) == 0 && a.writes.bytes(now) == 0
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

// trimAhead removes any padding and preallocated blocks.
func (a *appender) trimAhead() {
	if (a.paddedTo > 0 || a.preallocatedTo > 0) && a.log.writable() == nil {
		a.log.warn("could not free the room after a segment's end", a.trimActive())
	}
}
