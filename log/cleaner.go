package log

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// cleaner is the part of a log that applies retention and compaction. The pool's two cleaning
// goroutines visit each log in turn, and skip one that is being cleaned already.
type cleaner struct {
	log *Log
	// mu is held through each run of retention or compaction, and through [Log.Replace].
	mu chanMutex
	// retentionDue is set from when retention falls due until it gets mu.
	retentionDue atomic.Bool
	// tombstonesHeld is the argument of the last [Log.HoldTombstones].
	tombstonesHeld atomic.Bool
}

// startCleaning gives retention and compaction a goroutine each, so that a long
// compaction does not hold up the deletions in other logs.
func (p *Pool) startCleaning() {
	var ctx context.Context
	ctx, p.stop = context.WithCancel(context.Background())
	p.background.Go(func() {
		p.cleanEvery(ctx, p.opts.RetentionInterval, func() int { return 1 }, func(l *Log) {
			l.cleaner.retentionDue.Store(true)
			l.cleaner.applyRetentionIfDue(ctx)
		})
	})
	p.background.Go(func() {
		p.cleanEvery(ctx, p.opts.CompactionInterval, p.compactionWorkers, func(l *Log) {
			l.cleaner.runUnlessBusy(ctx, func() {
				if err := l.cleaner.compact(ctx, false); ctx.Err() == nil {
					l.warn("could not compact a log", err)
				}
			})
			// The two tickers can stay in step, so that retention finds a compaction under way
			// every time. It gets its turn here.
			l.cleaner.applyRetentionIfDue(ctx)
		})
	})
}

func (p *Pool) cleanEvery(ctx context.Context, interval time.Duration, workers func() int, clean func(*Log)) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		logs := p.openLogs()
		var next atomic.Int64
		work := func() {
			for i := next.Add(1) - 1; i < int64(len(logs)); i = next.Add(1) - 1 {
				clean(logs[i])
			}
		}
		var others sync.WaitGroup
		for range min(workers(), len(logs)) - 1 {
			others.Go(work)
		}
		work()
		others.Wait()
	}
}

// maxCompactionWorkers leaves each a useful share of the buffer.
const maxCompactionWorkers = 64

// SetCompactionWorkers sets how many logs are compacted at a time, from the next round on. It is one
// at first, and is held between 1 and 64. They divide [PoolOptions.CompactionBufferBytes].
func (p *Pool) SetCompactionWorkers(n int) {
	p.extraCompactors.Store(int32(min(max(n, 1), maxCompactionWorkers) - 1))
}

func (p *Pool) compactionWorkers() int { return 1 + int(p.extraCompactors.Load()) }

// applyRetentionIfDue applies retention if it is due. If the cleaner is busy, retention stays due.
func (cl *cleaner) applyRetentionIfDue(ctx context.Context) {
	if cl.retentionDue.Load() {
		cl.runUnlessBusy(ctx, func() {
			cl.retentionDue.Store(false)
			cl.log.warn("could not apply retention", cl.applyRetention(time.Now()))
		})
	}
}

// runUnlessBusy runs clean with mu held, unless mu is taken or the log cannot change.
func (cl *cleaner) runUnlessBusy(ctx context.Context, clean func()) {
	if !cl.mu.TryLock() {
		return
	}
	defer cl.mu.Unlock()
	if ctx.Err() == nil && cl.log.writable() == nil {
		clean()
	}
}

// ApplyRetention applies retention to every log now, without waiting for
// [PoolOptions.RetentionInterval]. It needs no room on the disk. A log that is being
// compacted has its turn afterwards, and errors are logged.
func (p *Pool) ApplyRetention(ctx context.Context) {
	for _, l := range p.openLogs() {
		l.cleaner.retentionDue.Store(true)
		l.cleaner.applyRetentionIfDue(ctx)
	}
}

// Clean applies retention and compaction now, as they otherwise are in the background.
// It compacts the active segment too, and whatever [Options.MinDirtyRatio] says.
func (l *Log) Clean(ctx context.Context) error {
	if err := l.cleaner.mu.LockContext(ctx); err != nil {
		return l.wrap(err)
	}
	defer l.cleaner.mu.Unlock()
	if err := l.Sync(); err != nil {
		return err
	}
	if err := l.cleaner.applyRetention(time.Now()); err != nil {
		return l.wrap(err)
	}
	return l.wrap(l.cleaner.compact(ctx, true))
}

// SetCleanupLimit lets retention and compaction of a log with [Options.HoldCleanup]
// reach up to an offset. A replica gives its high watermark. It starts at zero, and a
// truncation lowers it. Compaction also stays below the last stable offset.
func (l *Log) SetCleanupLimit(offset int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.cleanupLimit = offset
}

// HoldTombstones sets whether compaction keeps tombstones and transactions' markers past
// [Options.TombstoneRetention]. A replica holds them while another may lack them. At first they are
// not held.
func (l *Log) HoldTombstones(hold bool) { l.cleaner.tombstonesHeld.Store(hold) }

// cleanupBoundLocked returns the offset from which retention and compaction must leave records
// alone, or NoBound.
func (l *Log) cleanupBoundLocked() int64 {
	if l.options().HoldCleanup {
		return min(l.mu.cleanupLimit, l.heldFromLocked())
	}
	return l.heldFromLocked()
}

// sealedSegment is a segment that takes no more appends, is synced, and may be cleaned. limit is
// the base offset of the next.
type sealedSegment struct {
	segment.Meta
	limit int64
}

// sealedAt returns the segment that holds an offset or, if that is deleted, the first. It reports
// false if that segment may not be cleaned.
func (l *Log) sealedAt(offset int64) (s sealedSegment, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := l.mu.find(offset)
	s = sealedSegment{l.mu.segments[i].Meta, l.mu.limit(i)}
	return s, s.Base < l.mu.segmentSynced.Base && s.limit <= l.cleanupBoundLocked()
}

func (l *Log) hasSealedSegment() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.mu.segments) > 1
}

// rereadHolds learns how far other processes have moved the bookmarks that hold records back.
func (cl *cleaner) rereadHolds() error {
	l := cl.log
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	l.mu.Lock()
	isHeld := l.heldFromLocked() != segment.NoBound
	l.mu.Unlock()
	if !isHeld {
		return nil
	}
	return l.rereadBookmarks()
}
