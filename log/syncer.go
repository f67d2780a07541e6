package log

import (
	"path/filepath"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/internal/wal"
)

// syncer is the part of a log that brings its writes to the disk. The pool's [poolSyncer] says when.
type syncer struct {
	log *Log
	// mu is held through each direct sync. Appends, reads and the WAL go on meanwhile.
	mu chanMutex
	// joined is the attachment that the checkpoint may have. mu guards it.
	joined wal.Attachment
	// walUse belongs to the WAL's writer: see [walFiles].
	walUse uint64

	// hookMu is held to call [Options.OnSync], and guards hookStopped.
	hookMu      sync.Mutex
	hookStopped bool
}

// syncState is what a log knows to be on disk. Log.mu guards it.
//
// It keeps two facts apart. durable says which records would survive a power failure, and so may
// be acknowledged. segmentSynced says how far the segment files themselves hold those records,
// which is what matters to all that changes or describes the files. A direct sync moves both, and an
// entry in the WAL only the first.
type syncState struct {
	// durable is the offset below which records may be acknowledged as on disk.
	durable int64
	// segmentSynced is how far the segment files are synced. It bounds the recovery point, saved
	// indexes, retention and compaction.
	segmentSynced segment.OffsetPosition
	// syncTarget is the offset that the sync policy wants durable.
	syncTarget int64
	// safe is [Log.SafeOffset]. It follows durable until that reaches syncTarget, and then follows
	// the end of the log. It falls only when the log is read again.
	safe int64

	// dirty holds the files written to since the last sync began, oldest first.
	dirty []dirtyFile
	// unsyncedNames is set while a segment's name may not be durable, and unsyncedDirectory while
	// the directory's own name may not be.
	unsyncedNames, unsyncedDirectory bool
	// inheritedCheckpoint is set while the checkpoint is one that an earlier process may have left
	// unsynced. A power failure could then bring back a truncation that was finished, which would
	// remove later records.
	inheritedCheckpoint bool
	// syncFailed is set once a sync has failed. durable and segmentSynced then never move again.
	syncFailed bool
	// nextSync is the sync that has yet to begin, if an append waits for it.
	nextSync *pendingSync
}

// setSynced records that the segment files are synced up to end, which makes their records durable.
func (s *syncState) setSynced(end segment.OffsetPosition) {
	s.segmentSynced = end
	s.durable = end.Offset
}

// pendingSync is a sync that has yet to finish, and its result for all who wait for it. Every
// append that asks for a sync before it begins gets the same one.
type pendingSync struct {
	done chan struct{}
	err  error
}

// complete gives the sync, which may be nil, its result.
func (p *pendingSync) complete(err error) {
	if p != nil {
		p.err = err
		close(p.done)
	}
}

// SyncedOffset returns the offset below which every record is on disk.
func (l *Log) SyncedOffset() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.durable
}

// SafeOffset returns the offset below which the sync policy is satisfied. By default
// that is [Log.SyncedOffset]; with a lazy policy it is mostly [Log.EndOffset].
func (l *Log) SafeOffset() int64 {
	l.tryRefresh()
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.safe
}

// Sync returns once every record appended so far is on disk.
func (l *Log) Sync() error {
	if err := l.writable(); err != nil {
		return l.wrap(err)
	}
	return l.wrap(l.syncer.syncSegments())
}

// applyPolicyLocked follows each write. If the policy now calls for a sync, it starts that, or
// returns it if the caller is to await it. A buffered write needs one even if the policy has just
// become lazy.
func (sy *syncer) applyPolicyLocked(awaited, buffered bool) *pendingSync {
	l := sy.log
	opts := l.options()
	end := l.mu.active().Next
	if buffered || end-max(l.mu.syncTarget, l.mu.durable) >= opts.SyncRecords {
		l.mu.syncTarget = end
		if !awaited {
			l.pool.syncer.scheduleLocked(l)
			return nil
		}
		if l.mu.nextSync == nil {
			l.mu.nextSync = &pendingSync{done: make(chan struct{})}
		}
		return l.mu.nextSync
	}
	sy.advanceSafeLocked()
	if opts.SyncInterval > 0 {
		l.pool.syncer.scheduleAfterLocked(l, opts.SyncInterval)
	}
	return nil
}

// advanceSafeLocked raises the safe offset as far as the policy allows, and wakes readers.
func (sy *syncer) advanceSafeLocked() {
	l := sy.log
	safe := l.mu.durable
	if safe >= l.mu.syncTarget {
		safe = l.mu.active().Next
	}
	if safe > l.mu.safe {
		l.mu.safe = safe
		l.wakeReadersLocked()
	}
}

// syncSegments syncs all that has been written to the segment files, now and on the calling
// goroutine.
func (sy *syncer) syncSegments() error {
	sy.mu.Lock()
	defer sy.mu.Unlock()
	return sy.syncSegmentsHeld()
}

// syncSegmentsAndAttach is syncSegments for a sync that the log has asked for. If the WAL would have
// taken it, the log attaches, so that it can take the next.
func (sy *syncer) syncSegmentsAndAttach() error {
	l := sy.log
	sy.mu.Lock()
	defer sy.mu.Unlock()
	l.mu.Lock()
	size := l.mu.active().End().BytesSince(l.mu.segmentSynced)
	l.mu.Unlock()
	err := sy.syncSegmentsHeld()
	if err == nil && 0 < size && size <= maxLoggedBytes {
		sy.attachHeld()
	}
	return err
}

// syncSegmentsHeld is syncSegments for a caller that holds syncer.mu. While it waits for the disk
// it holds no lock that an append or a read needs.
func (sy *syncer) syncSegmentsHeld() error {
	l := sy.log
	l.mu.Lock()
	work := l.mu.syncState
	end := l.mu.active().End()
	err := l.mu.failure
	needed := end != l.mu.segmentSynced || len(l.mu.dirty) > 0 || err != nil
	if needed {
		l.mu.dirty = nil
		l.mu.unsyncedNames = false
		l.mu.unsyncedDirectory = false
		l.mu.inheritedCheckpoint = false
	}
	l.mu.nextSync = nil
	l.pool.syncer.beginLocked(l)
	l.mu.Unlock()

	if err == nil && needed {
		if err = sy.fsync(&work); err != nil {
			err = sy.failSync(err)
		} else {
			sy.finishDirectSync(end, work.durable)
		}
	}
	for _, dirty := range work.dirty {
		l.pool.release(dirty)
	}
	if err != nil && sy.joined.Exists() {
		l.pool.wal.setStranded(l.dir.Path, true)
	}
	work.nextSync.complete(err)
	if needed {
		sy.callOnSync()
	}
	return err
}

// finishDirectSync records that the segments are synced up to end. wasDurable is the durable offset
// as of the sync's beginning.
func (sy *syncer) finishDirectSync(end segment.OffsetPosition, wasDurable int64) {
	l := sy.log
	if end.Offset > wasDurable {
		l.publishDurable(end.Offset)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	sy.countSyncLocked(end.BytesSince(l.mu.segmentSynced))
	l.mu.segmentSynced = end
	l.mu.durable = max(l.mu.durable, end.Offset)
	if end == l.mu.active().End() {
		sy.dropCopyLocked()
	}
	sy.advanceSafeLocked()
	l.planSaveLocked()
}

// callOnSync calls [Options.OnSync], never twice at once, and not after the log has begun to close.
func (sy *syncer) callOnSync() {
	hook := sy.log.options().OnSync
	if hook == nil {
		return
	}
	sy.hookMu.Lock()
	defer sy.hookMu.Unlock()
	if !sy.hookStopped {
		sy.log.warn("a hook panicked", callHook(hook, "Options.OnSync"))
	}
}

func (sy *syncer) stopHook() {
	sy.hookMu.Lock()
	defer sy.hookMu.Unlock()
	sy.hookStopped = true
}

// fsync makes the calls to the disk for one direct sync.
func (sy *syncer) fsync(work *syncState) error {
	l := sy.log
	defer l.pool.observeSync(time.Now())
	for _, dirty := range work.dirty {
		if err := dirty.sync(); err != nil {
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
