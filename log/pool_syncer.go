package log

import (
	"sync/atomic"
	"time"
)

// poolSyncer decides when, and on which goroutine, each log of a pool is synced. A log only says
// that it wants a sync; its own [syncer] then does the work when it is told to.
//
// Each log has at most one sync queued or running. One that wants another by the end of it goes to
// the back of the queue, so a busy log cannot keep the workers from the rest.
//
// A file stays open from a write until its sync, so the poolSyncer also bounds the dirty files.
// When none may be added, it syncs every log that has one, whatever that log's policy.
type poolSyncer struct {
	pool *Pool
	// dirtyTokens holds a token for each file that waits for a sync.
	dirtyTokens chan struct{}
	// tokenWaiters counts the writers that wait for a token.
	tokenWaiters atomic.Int32
}

// syncSchedule is the poolSyncer's state for one log. That log's mu guards it.
type syncSchedule struct {
	// syncWanted asks for a sync that has yet to begin.
	syncWanted bool
	// syncQueuedOrRunning is set while a goroutine has the task of syncing the log, or is queued for it.
	syncQueuedOrRunning bool
	// syncTimer runs from a write until [Options.SyncInterval] has passed, or a sync begins.
	syncTimer *time.Timer
}

// await waits for a sync. If the log has none queued or running, the caller does the sync itself,
// which saves handing it to a worker.
func (ps *poolSyncer) await(l *Log, pending *pendingSync) error {
	l.mu.Lock()
	notBegun := l.mu.nextSync == pending
	runHere := notBegun && !l.mu.syncQueuedOrRunning
	if notBegun {
		l.mu.syncWanted = true
		l.mu.syncQueuedOrRunning = true
	}
	l.mu.Unlock()
	if runHere {
		ps.run(l)
	}
	<-pending.done
	return pending.err
}

// start sees that a sync, which may be nil, will run. It does not wait.
func (ps *poolSyncer) start(l *Log, pending *pendingSync) {
	if pending != nil {
		ps.schedule(l)
	}
}

func (ps *poolSyncer) schedule(l *Log) {
	l.mu.Lock()
	defer l.mu.Unlock()
	ps.scheduleLocked(l)
}

// scheduleLocked sees that a sync of the log begins after this call.
func (ps *poolSyncer) scheduleLocked(l *Log) {
	l.mu.syncWanted = true
	if !l.mu.syncQueuedOrRunning && !l.mu.closed {
		l.mu.syncQueuedOrRunning = true
		ps.pool.workers.run(func() { ps.run(l) })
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

// run does one sync, and queues the log again behind the others if it wants another.
func (ps *poolSyncer) run(l *Log) {
	_ = l.syncer.syncSegments() // The error is final, so every later call gets it.
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.syncQueuedOrRunning = false
	if l.mu.syncWanted {
		ps.scheduleLocked(l)
	}
}

// hasWaiters reports whether a writer waits for some dirty file to be synced.
func (ps *poolSyncer) hasWaiters() bool { return ps.tokenWaiters.Load() > 0 }

// openDirty opens a segment for writing. If too many files are dirty already, it has them all
// synced, and waits for the first.
func (ps *poolSyncer) openDirty(s *logSegment) (*dirtyFile, error) {
	select {
	case ps.dirtyTokens <- struct{}{}:
	default:
		ps.tokenWaiters.Add(1)
		ps.scheduleAllDirty()
		ps.dirtyTokens <- struct{}{}
		ps.tokenWaiters.Add(-1)
	}
	f, err := s.file.Acquire()
	if err != nil {
		<-ps.dirtyTokens
		return nil, err
	}
	return &dirtyFile{segment: s, file: f, users: 1}, nil
}

func (ps *poolSyncer) scheduleAllDirty() {
	for _, l := range ps.pool.openLogs() {
		l.mu.Lock()
		if len(l.mu.dirty) > 0 {
			ps.scheduleLocked(l)
		}
		l.mu.Unlock()
	}
}

// releaseDirty ends one use of a log's dirty file, which may be nil.
func (ps *poolSyncer) releaseDirty(l *Log, dirty *dirtyFile) {
	if dirty == nil {
		return
	}
	l.mu.Lock()
	dirty.users--
	last := dirty.users == 0
	l.mu.Unlock()
	if last {
		dirty.segment.file.Release()
		<-ps.dirtyTokens
	}
}
