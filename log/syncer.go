package log

import (
	"path/filepath"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// syncer is the part of a log that brings its writes to the disk. The pool's [poolSyncer] says when.
type syncer struct {
	log *Log
	// mu is held through each sync. Appends and reads go on meanwhile.
	mu chanMutex
}

// syncState is what a log knows to be on disk. Log.mu guards it.
//
// It keeps two facts apart. durable says which records would survive a power failure, and so may
// be acknowledged. segmentSynced says how far the segment files themselves hold those records,
// which is what matters to all that changes or describes the files. The two are at the same offset
// for as long as syncing a segment is the only way to make a record durable. Each reader uses the
// one that it means, so that none depends on that.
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
	dirty []*dirtyFile
	// unsyncedNames is set while a segment's name may not be durable, and unsyncedDirectory while
	// the directory's own name may not be.
	unsyncedNames, unsyncedDirectory bool
	// inheritedCheckpoint is set while the checkpoint is one that an earlier process may have left
	// unsynced. A power failure could then bring back a truncation that was finished, which would
	// remove later records.
	inheritedCheckpoint bool
	// syncFailed is set once a sync has failed. durable and segmentSynced then never move again.
	syncFailed bool
	// nextSync is the sync that has yet to begin, if the policy has asked for one.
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

// dirtyFile keeps a segment's file open from a write until its sync. If the file were closed in
// between, the kernel could lose an error from writing it back.
type dirtyFile struct {
	segment *logSegment
	file    vfs.File
	// users counts the log's list of dirty files, or the sync that has taken it over, and any write
	// under way. Log.mu guards it.
	users int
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

// applyPolicyLocked follows each write. It returns the sync that the policy now calls for, if any.
func (sy *syncer) applyPolicyLocked() *pendingSync {
	l := sy.log
	opts := l.options()
	end := l.mu.active().Next
	if end-max(l.mu.syncTarget, l.mu.durable) >= opts.SyncRecords {
		l.mu.syncTarget = end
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
			err = sy.failSync(err, work.segmentSynced)
		} else {
			l.publishDurable(end.Offset)
		}
	}
	for _, dirty := range work.dirty {
		l.pool.syncer.releaseDirty(l, dirty)
	}
	l.mu.Lock()
	if err == nil && needed {
		sy.countSyncLocked(end.BytesSince(l.mu.segmentSynced))
		l.mu.setSynced(end)
		sy.advanceSafeLocked()
		l.planSaveLocked()
	}
	closed := l.mu.closed
	l.mu.Unlock()

	if pending := work.nextSync; pending != nil {
		pending.err = err
		close(pending.done)
	}
	if notify := l.options().OnSync; notify != nil && needed && !closed {
		l.warn("a hook panicked", callHook(notify, "Options.OnSync"))
	}
	return err
}

// fsync makes the calls to the disk for one sync.
func (sy *syncer) fsync(work *syncState) error {
	l := sy.log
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

// reuseDirtyLocked adds a user to the segment's dirty file and returns it. It returns nil if the
// file is not wanted, or not dirty.
func (sy *syncer) reuseDirtyLocked(s *logSegment, wanted bool) *dirtyFile {
	l := sy.log
	if n := len(l.mu.dirty); wanted && n > 0 && l.mu.dirty[n-1].segment == s {
		l.mu.dirty[n-1].users++
		return l.mu.dirty[n-1]
	}
	return nil
}
