package log

import (
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/wal"
)

// A log can do without its checkpoint, unless it was attached: only the checkpoint says which of the
// WAL's entries are the log's. So an empty file shows that the log has been attached, and a log that has
// this file and no checkpoint is refused.
//
// The file is created once the checkpoint is durable, and is durable before the first entry. It
// means nothing beside a checkpoint, so it stays when the log detaches, and Close may leave it too.
const attachedName = "log-attached"

// createAttachedFileHeld durably creates the file, unless the log has it.
// syncer.mu must be held.
func (sy *syncer) createAttachedFileHeld() error {
	l := sy.log
	if l.hasAttachedFile() {
		return nil
	}
	if err := l.dir.Create(l.dir.Join(attachedName)); err != nil {
		return err
	}
	if err := l.dir.Sync(); err != nil {
		return err
	}
	l.setAttachedFile(true)
	return nil
}

func (l *Log) hasAttachedFile() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.attachedFile
}

func (l *Log) setAttachedFile(exists bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mu.attachedFile = exists
}

// removeAttachedFile is for a log that has detached and is closing.
func (l *Log) removeAttachedFile() {
	if l.hasAttachedFile() {
		_ = l.dir.FS.Remove(l.dir.Join(attachedName)) // It may stay.
	}
}

// lostAttachment returns nil unless the log may have been attached, and has no checkpoint to say how.
func (ld *loader) lostAttachment() *wal.DamageError {
	if ld.found || !slices.Contains(ld.names, attachedName) {
		return nil
	}
	return ld.dir.lostCheckpoint()
}

func (d directory) lostCheckpoint() *wal.DamageError {
	return &wal.DamageError{File: d.Join(checkpointName), Reason: "is missing or damaged"}
}
