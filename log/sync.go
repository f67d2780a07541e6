package log

import (
	"path/filepath"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// syncState is the part of a log that knows what is on disk. Log.mu guards it.
type syncState struct {
	segmentSynced segment.OffsetPosition
	// syncTarget is how far the policy wants the log synced. Until it is, safe follows
	// synced; afterwards it follows the end.
	syncTarget, safe int64
	// dirty holds the files written to since the last sync began, oldest first.
	dirty []*dirtyFile
	// unsyncedNames is set while a segment's name may not be durable, and newDirectory
	// while the directory's own may not be.
	unsyncedNames, unsyncedDirectory bool
	// inheritedCheckpoint is set while the checkpoint is one that an earlier process may have
	// left unsynced. A cut that it had finished could come back and take later records.
	inheritedCheckpoint bool
	// syncFailed is set once a sync has, which leaves synced where it was for good.
	syncFailed bool

	// nextSync is the sync that has yet to begin, if anyone waits for it.
	nextSync *pendingSync
	// syncWanted asks for another sync, and syncRunning is set while a worker has
	// been told to see to it.
	syncWanted, syncRunning bool
	saveQueued              bool
	syncTimer, saveTimer    *time.Timer
	// safeAdvanced, if any reader waits, is closed when safe rises.
	safeAdvanced chan struct{}
}

// pendingSync is one sync, and all who share it.
type pendingSync struct {
	done chan struct{}
	err  error
}

// dirtyFile keeps a segment open from a write until its sync. An error in writing
// back may be lost if the file is closed in between.
type dirtyFile struct {
	segment *logSegment
	file    vfs.File
	// users counts the log's list, a write and a sync. Log.mu guards it.
	users int
}

// SyncedOffset returns the offset below which every record is on disk.
func (l *Log) SyncedOffset() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.segmentSynced.Offset
}

// SafeOffset returns the offset below which the sync policy is satisfied. By default
// that is [Log.SyncedOffset]; with a lazy policy it is mostly [Log.EndOffset].
func (l *Log) SafeOffset() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.safe
}

// Sync returns once every record appended so far is on disk.
func (l *Log) Sync() error {
	if err := l.writable(); err != nil {
		return l.wrap(err)
	}
	return l.wrap(l.syncSegments())
}

// applyPolicyLocked follows each write. It returns the sync that is now owed, if any.
func (l *Log) applyPolicyLocked() *pendingSync {
	opts, end := l.options(), l.active().Next
	if end-max(l.syncTarget, l.segmentSynced.Offset) >= opts.SyncRecords {
		if l.syncTarget = end; l.nextSync == nil {
			l.nextSync = &pendingSync{done: make(chan struct{})}
		}
		return l.nextSync
	}
	l.advanceSafeLocked()
	if opts.SyncInterval > 0 && l.syncTimer == nil {
		l.syncTimer = time.AfterFunc(opts.SyncInterval, l.scheduleSync)
	}
	return nil
}

func (l *Log) advanceSafeLocked() {
	safe := l.segmentSynced.Offset
	if safe >= l.syncTarget {
		safe = l.active().Next
	}
	if safe > l.safe {
		l.safe = safe
		l.wakeReadersLocked()
	}
}

// await waits for a round. If the disk is idle, the caller does the sync itself.
func (l *Log) await(r *pendingSync) error {
	l.mu.Lock()
	idle := !l.syncRunning && l.nextSync == r
	l.syncWanted = l.syncWanted || l.nextSync == r
	l.syncRunning = l.syncRunning || idle
	l.mu.Unlock()
	if idle {
		l.syncTask()
	}
	<-r.done
	return r.err
}

// startSync sees that a round, which may be nil, will run.
func (l *Log) startSync(r *pendingSync) {
	if r != nil {
		l.scheduleSync()
	}
}

func (l *Log) scheduleSync() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.scheduleSyncLocked()
}

func (l *Log) scheduleSyncLocked() {
	if l.syncWanted = true; !l.syncRunning && !l.closed {
		l.syncRunning = true
		l.pool.workers.run(l.syncTask)
	}
}

// syncTask does one sync, and queues again behind other logs if another is wanted.
func (l *Log) syncTask() {
	_ = l.syncSegments() // The error is final, so every later call gets it.
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.syncRunning = false; l.syncWanted {
		l.scheduleSyncLocked()
	}
}

func (l *Log) syncSegments() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	return l.syncSegmentsHeld()
}

// syncSegmentsHeld makes all that has been written durable. It holds no lock that an
// append or a read needs meanwhile.
func (l *Log) syncSegmentsHeld() error {
	l.mu.Lock()
	work, end, err := l.syncState, l.active().End(), l.failure
	needed := end != l.segmentSynced || len(l.dirty) > 0 || err != nil
	if needed {
		l.dirty, l.unsyncedNames, l.unsyncedDirectory, l.inheritedCheckpoint = nil, false, false, false
	}
	if l.syncTimer != nil {
		l.syncTimer.Stop()
	}
	l.nextSync, l.syncWanted, l.syncTimer = nil, false, nil
	l.mu.Unlock()

	if err == nil && needed {
		if err = l.fsync(&work); err != nil {
			err = l.failSync(err, work.segmentSynced)
		} else {
			l.publishDurable(end.Offset)
		}
	}
	for _, dirty := range work.dirty {
		l.releaseDirty(dirty)
	}
	l.mu.Lock()
	if err == nil && needed {
		l.countSyncLocked(end.BytesSince(l.segmentSynced))
		l.segmentSynced = end
		l.advanceSafeLocked()
		l.planSaveLocked()
	}
	closed := l.closed
	l.mu.Unlock()

	if r := work.nextSync; r != nil {
		r.err = err
		close(r.done)
	}
	if notify := l.options().OnSync; notify != nil && needed && !closed {
		l.warn("a hook panicked", callHook(notify, "Options.OnSync"))
	}
	return err
}

func (l *Log) fsync(work *syncState) error {
	if observe := l.pool.opts.ObserveSync; observe != nil {
		defer func(began time.Time) { l.warn("a hook panicked", observeSync(observe, time.Since(began))) }(time.Now())
	}
	for _, dirty := range work.dirty {
		if err := dirty.file.Sync(); err != nil {
			return err
		}
	}
	if work.inheritedCheckpoint {
		if err := l.checkpoint.ensureDurable(); err != nil {
			return err
		}
	}
	if work.unsyncedNames {
		if err := l.dir.Sync(); err != nil {
			return err
		}
	}
	if work.unsyncedDirectory {
		return l.dir.FS.SyncDir(filepath.Dir(l.dir.Path))
	}
	return nil
}

func callHook(hook func(), name string) (err error) {
	defer guard.Recover(&err, name)
	hook()
	return nil
}

func observeSync(observe func(SyncStats), took time.Duration) (err error) {
	defer guard.Recover(&err, "PoolOptions.ObserveSync")
	observe(SyncStats{Duration: took})
	return nil
}

// reuseDirtyLocked returns a use of the segment's file, if wanted and it is dirty already.
func (l *Log) reuseDirtyLocked(s *logSegment, wanted bool) *dirtyFile {
	if n := len(l.dirty); wanted && n > 0 && l.dirty[n-1].segment == s {
		l.dirty[n-1].users++
		return l.dirty[n-1]
	}
	return nil
}

// openDirty opens a segment for writing. If too many files are dirty already, it has
// them synced and waits for one.
func (p *Pool) openDirty(s *logSegment) (*dirtyFile, error) {
	select {
	case p.dirtyTokens <- struct{}{}:
	default:
		p.tokenWaiters.Add(1)
		for _, l := range p.openLogs() {
			l.mu.Lock()
			if len(l.dirty) > 0 {
				l.scheduleSyncLocked()
			}
			l.mu.Unlock()
		}
		p.dirtyTokens <- struct{}{}
		p.tokenWaiters.Add(-1)
	}
	f, err := s.file.Acquire()
	if err != nil {
		<-p.dirtyTokens
		return nil, err
	}
	return &dirtyFile{segment: s, file: f, users: 1}, nil
}

// releaseDirty ends one use of a file, which may be nil.
func (l *Log) releaseDirty(dirty *dirtyFile) {
	if dirty == nil {
		return
	}
	l.mu.Lock()
	dirty.users--
	last := dirty.users == 0
	l.mu.Unlock()
	if last {
		dirty.segment.file.Release()
		<-l.pool.dirtyTokens
	}
}
