package log

import (
	"errors"
	"math"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// Preallocation.
//
// Large writes that no direct sync follows are quicker if their disk blocks are allocated beforehand,
// and small ones can then be buffered: see write_buffer.go. The file's length does not change, so only
// the disk's free space shows it. The blocks are freed whenever padding would be removed.
const (
	minLargeWrite = 32 << 10
	// A lazy log allocates as much as its burst has written, up to maxPreallocated.
	maxPreallocated = 8 << 20
	// One that uses the WAL allocates further ahead, to do so seldom, but it may be one of thousands.
	attachedFactor          = 8
	maxPreallocatedAttached = 1 << 20
)

// What one log has allocated ahead, another cannot use for records. So together they take at most one
// part in aheadShare of the free space, which is measured at most once in aheadInterval.
const (
	aheadShare    = 4
	aheadInterval = 100 * time.Millisecond
)

// aheadLimit is the most that each log of a pool may allocate ahead.
type aheadLimit struct {
	bytes    int64
	measured time.Time
}

// maxAhead returns that limit.
func (p *Pool) maxAhead() int64 {
	now := time.Now()
	if last := p.ahead.Load(); last != nil && now.Sub(last.measured) < aheadInterval {
		return last.bytes
	}
	limit := &aheadLimit{bytes: math.MaxInt64, measured: now}
	if disk, ok := p.opts.FS.(vfs.SpaceReporter); ok {
		if space, err := disk.Space(p.dir); err == nil {
			p.mu.Lock()
			limit.bytes = space.Free / aheadShare / int64(max(len(p.logs), 1))
			p.mu.Unlock()
		}
	}
	p.ahead.Store(limit)
	return limit.bytes
}

// countWrite adds an append of n bytes to the burst, if it is of a kind that preallocation helps.
func (a *appender) countWrite(n int64, now time.Time) {
	switch lazy := a.log.options().lazy(); {
	case lazy && n >= minLargeWrite:
		a.writes.add(denseBurst, now, n)
	case !lazy && !a.awaited && n > 0:
		a.writes.add(sparseBurst, now, n)
	}
}

// wantedAhead returns how much is worth preallocating after a write of n bytes.
func (a *appender) wantedAhead(n int64, now time.Time) int64 {
	l := a.log
	burst := a.writes.bytes(now)
	switch {
	case l.options().lazy() && n >= minLargeWrite:
		return min(burst, maxPreallocated)
	case l.options().lazy() || a.awaited || burst == 0:
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.mu.attachment.Exists() || n > maxLoggedBytes {
		return 0
	}
	return min(attachedFactor*burst, maxPreallocatedAttached)
}

// preallocate allocates blocks ahead, if that is called for, after a write of n bytes that the
// segment's size does not count yet.
func (a *appender) preallocate(active activeFile, n int64, now time.Time) {
	file, ok := active.file.(vfs.Reserver)
	end := active.segment.Size + n
	if !ok || a.cannotPreallocate || end+n <= a.preallocatedTo {
		return
	}
	wanted := a.wantedAhead(n, now)
	if wanted == 0 {
		return
	}
	length := a.allowedAhead(end, n, wanted)
	if length == 0 {
		return
	}
	a.preallocatedTo = end + length
	if err := file.Reserve(end, length); err != nil {
		a.writes = writeBurst{}
		a.preallocatedTo = 0
		a.cannotPreallocate = errors.Is(err, errors.ErrUnsupported)
		if !a.cannotPreallocate {
			a.undoAhead(active, end)
		}
	}
}
