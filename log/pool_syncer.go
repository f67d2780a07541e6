package log

import "time"

// poolSyncer decides when, and on which goroutine, each log of a pool is synced. A log only says
// that it wants a sync. It then gets an entry in the WAL if it can, and otherwise a direct sync of
// its segments on one of the pool's workers.
//
// Each log has at most one such sync queued or running. One that wants another by the end of it goes
// to the back of the queue, so a busy log cannot keep the rest waiting.
type poolSyncer struct{ pool *Pool }

// syncSchedule is the poolSyncer's state for one log. That log's mu guards it.
type syncSchedule struct {
	// syncWanted asks for a sync that has yet to begin.
	syncWanted bool
	// syncQueuedOrRunning is set while a goroutine has the task of syncing the log, or is queued for it.
	syncQueuedOrRunning bool
	// syncTimer runs from a write until [Options.SyncInterval] has passed, or a sync begins.
	syncTimer *time.Timer
}

// await waits for a sync. If it is to be a direct one, and the log has none queued or running, the
// caller does it itself, which saves handing it to a worker.
func (ps *poolSyncer) await(l *Log, pending *pendingSync) error {
	l.mu.Lock()
	notBegun := l.mu.nextSync == pending
	runHere := notBegun && !l.mu.syncQueuedOrRunning && (l.mu.closed || !l.syncer.canUseWALLocked())
	if runHere {
		l.mu.syncQueuedOrRunning = true
	}
	if notBegun {
		ps.scheduleLocked(l)
	}
	l.mu.Unlock()
	if runHere {
		ps.runDirect(l, nil)
	}
	<-pending.done
	return pending.err
}

func (ps *poolSyncer) schedule(l *Log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ps.scheduleLocked(l)
}

// scheduleDirect is schedule for a sync that the WAL must not take.
func (ps *poolSyncer) scheduleDirect(l *Log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.syncer.stopLoggingLocked()
	ps.scheduleLocked(l)
}

// scheduleLocked sees that a sync of the log begins after this call.
func (ps *poolSyncer) scheduleLocked(l *Log) {
	l.mu.syncWanted = true
	if l.mu.syncQueuedOrRunning || l.mu.closed {
		return
	}
	l.mu.syncQueuedOrRunning = true
	if l.syncer.canUseWALLocked() {
		ps.pool.wal.writer.enqueue(l)
	} else {
		ps.queueDirect(l, nil)
	}
}

// scheduleAfterLocked schedules a sync after a delay, unless one is waiting for its time already.
func (ps *poolSyncer) scheduleAfterLocked(l *Log, delay time.Duration) {
	if l.mu.syncTimer == nil {
		l.mu.syncTimer = time.AfterFunc(delay, func() { ps.schedule(l) })
	}
}

// beginLocked is called as any sync of a log begins, since that meets every request so far.
func (*poolSyncer) beginLocked(l *Log) {
	if l.mu.syncTimer != nil {
		l.mu.syncTimer.Stop()
	}
	l.mu.syncTimer = nil
	l.mu.syncWanted = false
}

// finishLocked ends the log's turn, and queues it again behind the others if it wants another sync.
func (ps *poolSyncer) finishLocked(l *Log) {
	l.mu.syncQueuedOrRunning = false
	if l.mu.syncWanted {
		ps.scheduleLocked(l)
	}
}

// queueDirect gives a log whose turn it is to a worker. inherited, unless nil, is a sync that the
// WAL began and could not finish.
func (ps *poolSyncer) queueDirect(l *Log, inherited *pendingSync) {
	ps.pool.workers.run(func() { ps.runDirect(l, inherited) })
}

func (ps *poolSyncer) runDirect(l *Log, inherited *pendingSync) {
	inherited.complete(l.syncer.syncSegmentsAndAttach())
	l.mu.Lock()
	defer l.mu.Unlock()
	ps.finishLocked(l)
}

// observeSync reports a sync that began at a time to [PoolOptions.ObserveSync].
func (p *Pool) observeSync(began time.Time) {
	if p.opts.ObserveSync == nil {
		return
	}
	if err := observeSync(p.opts.ObserveSync, time.Since(began)); err != nil {
		p.opts.Logger.Warn("a hook panicked", "dir", p.dir, "err", err)
	}
}
