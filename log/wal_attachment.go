package log

import (
	"time"

	"github.com/brokerkit/brokerkit/log/internal/wal"
)

// This file is one log's side of the WAL: see wal.go.

// walState is what a log has for the WAL. Log.mu guards it.
type walState struct {
	// attachment exists while the checkpoint durably has it, and the log may write entries.
	attachment wal.Attachment
	// copied, unless nil, is the last bytes of the active segment, which no entry has yet. Its
	// batches are those from offset copiedFrom on.
	copied     *[]byte
	copiedFrom int64
	// loggedAt is when the log attached, or last had an entry.
	loggedAt time.Time
	// attachedFile is set if the file [attachedName] exists, and is durable once the checkpoint is.
	attachedFile bool
}

// copyForWALLocked keeps a copy of batches that are about to be added to the active segment.
func (sy *syncer) copyForWALLocked(batches []byte) {
	l := sy.log
	if !l.mu.attachment.Exists() || l.options().lazy() {
		sy.dropCopyLocked()
		return
	}
	if len(batches) == 0 {
		return
	}
	if l.mu.copied == nil {
		l.mu.copiedFrom = l.mu.active().Next
	}
	l.mu.copied = l.pool.wal.copies.extend(l.mu.copied, batches)
}

func (sy *syncer) dropCopyLocked() {
	sy.log.pool.wal.copies.free(sy.log.mu.copied)
	sy.log.mu.copied = nil
}

// canUseWALLocked reports whether an entry would make all of the log durable.
func (sy *syncer) canUseWALLocked() bool {
	l := sy.log
	return l.mu.copied != nil && l.mu.copiedFrom <= l.mu.durable && l.mu.segmentSynced.Base == l.mu.active().Base &&
		l.mu.failure == nil && l.pool.wal.usable()
}

// walSync is one log's part in one frame.
type walSync struct {
	log        *Log
	attachment wal.Attachment
	copied     *[]byte
	end        int64
	pending    *pendingSync
	// raised is set if the frame has made more of the log durable.
	raised bool
}

// beginWALSync takes the log's copy for a frame. It reports false if the log needs a direct sync.
func (sy *syncer) beginWALSync(now time.Time) (walSync, wal.Entry, bool) {
	l := sy.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if !sy.canUseWALLocked() {
		return walSync{}, wal.Entry{}, false
	}
	end := l.mu.active().End()
	s := walSync{log: l, attachment: l.mu.attachment, copied: l.mu.copied, end: end.Offset, pending: l.mu.nextSync}
	l.mu.copied = nil
	l.mu.nextSync = nil
	l.mu.loggedAt = now
	l.pool.syncer.beginLocked(l)
	return s, wal.Entry{Owner: s.attachment.Owner, End: end, Data: *s.copied}, true
}

// commit raises the log's durable offset, once the frame is synced. If the log has failed or
// stopped logging meanwhile, the entry's offsets may be cut off, or be other records' by now. A direct
// sync then gives the result.
func (s *walSync) commit() {
	l := s.log
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.mu.attachment != s.attachment || l.mu.failure != nil {
		l.pool.syncer.queueDirect(l, s.pending)
		s.pending = nil
		return
	}
	if s.end > l.mu.durable {
		l.mu.durable = s.end
		s.raised = true
		l.syncer.advanceSafeLocked()
	}
	l.pool.syncer.finishLocked(l)
}

// notify tells those who wait for the sync.
func (s *walSync) notify() {
	s.pending.complete(nil)
	if s.raised {
		s.log.syncer.callOnSync()
	}
}

// attachHeld attaches the log, if it may and has not. syncer.mu must be held, and a direct sync must
// have made the log's directory durable.
func (sy *syncer) attachHeld() {
	l := sy.log
	w := &l.pool.wal
	l.mu.Lock()
	wanted := !l.mu.attachment.Exists() && l.writableLocked() == nil && !l.options().lazy() && w.usable()
	l.mu.Unlock()
	if !wanted {
		return
	}
	var err error
	if !sy.joined.Exists() {
		sy.joined, err = w.join(l)
	}
	if err == nil {
		err = l.checkpoint.updateSynced(func(c *checkpoint) { c.Attachment = sy.joined })
	}
	if err == nil {
		err = sy.createAttachedFileHeld()
	}
	if err != nil {
		w.pause(err)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.attachment = sy.joined
	l.mu.loggedAt = time.Now()
}

// stopLoggingLocked keeps the log from writing more entries.
func (sy *syncer) stopLoggingLocked() {
	sy.log.mu.attachment = wal.Attachment{}
	sy.dropCopyLocked()
}

// detachHeld durably detaches the log, if it may be attached. syncer.mu must be held. The segments
// must be synced, and either nothing may be appended or the log must have stopped logging.
func (sy *syncer) detachHeld() error {
	l := sy.log
	if !sy.joined.Exists() {
		return nil
	}
	l.mu.Lock()
	sy.stopLoggingLocked()
	durable := l.mu.durable
	l.mu.Unlock()
	if point := l.checkpoint.get(); !point.Truncating && point.RecoveryPoint.Offset < durable {
		l.publishDurable(durable) // since readers will no longer look in the WAL's directory
	}
	if err := l.checkpoint.updateSynced(func(c *checkpoint) { c.Attachment = wal.Attachment{} }); err != nil {
		return err
	}
	sy.leaveHeld()
	return nil
}

func (sy *syncer) leaveHeld() {
	sy.log.pool.wal.leave(sy.log, sy.joined)
	sy.joined = wal.Attachment{}
}

// detachIfIdle detaches a log that has had no entry since a time, and has nothing unsynced.
func (sy *syncer) detachIfIdle(since time.Time) {
	l := sy.log
	if !sy.mu.TryLock() {
		return
	}
	defer sy.mu.Unlock()
	l.mu.Lock()
	idle := !l.mu.loggedAt.After(since) && l.mu.segmentSynced == l.mu.active().End() && l.writableLocked() == nil
	if idle {
		sy.stopLoggingLocked()
	}
	l.mu.Unlock()
	if idle {
		l.warn("could not detach an idle log from the write-ahead log", sy.detachHeld())
	}
}

// detachAtClose detaches a log if its last sync succeeded. One that stays attached is stranded, and
// the next open recovers it.
func (sy *syncer) detachAtClose(synced bool) (err error) {
	l := sy.log
	sy.mu.Lock()
	defer sy.mu.Unlock()
	if synced {
		err = sy.detachHeld()
	}
	if sy.joined.Exists() {
		l.mu.Lock()
		sy.stopLoggingLocked()
		l.mu.Unlock()
		l.pool.wal.setStranded(l.dir.Path, true)
		sy.leaveHeld()
	}
	return err
}
