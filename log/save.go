package log

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// This file saves what makes the next open quick: indexes, producers, epochs and the recovery
// point. The batches can restore all of it, so no error here fails the log.

// saveInterval is how long the recovery point may lag behind a sync.
const saveInterval = time.Second

// logFiles is the part of a log that owns its files, all but the end of the active segment.
type logFiles struct {
	// mu is held to write or remove any file but the active segment. It guards the fields below.
	mu chanMutex
	// snapshots holds the offsets of the producer snapshots on disk, in order.
	snapshots []int64
	// epochsBeforeRepair is the epoch table while the log is read again after [Log.Replace].
	epochsBeforeRepair epochcache.Trusted
}

// saveState is what a log has yet to save. Log.mu guards it.
type saveState struct {
	// unsavedState is the producers and epochs as of the last roll, until they are saved.
	unsavedState *encodedState
	// saveTimer runs from a sync until the save that follows it is queued.
	saveTimer *time.Timer
	// saveQueued is set while a save waits for one of the pool's workers.
	saveQueued bool
}

// encodedState is the producers and the leader epochs as of one offset, as their files hold them.
type encodedState struct {
	offset           int64
	snapshot, epochs []byte
}

func (l *Log) stateLocked() *encodedState {
	return &encodedState{l.mu.active().Next, l.mu.producers.Encode(), l.mu.epochs.Encode()}
}

// planSaveLocked follows each sync. It schedules a save at once after a roll, and otherwise after
// saveInterval.
func (l *Log) planSaveLocked() {
	switch {
	case l.mu.closed:
	case l.mu.unsavedState != nil:
		l.scheduleSaveLocked()
	case l.mu.saveTimer == nil:
		l.mu.saveTimer = time.AfterFunc(saveInterval, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.mu.saveTimer = nil
			l.scheduleSaveLocked()
		})
	}
}

func (l *Log) scheduleSaveLocked() {
	if !l.mu.saveQueued && l.writableLocked() == nil {
		l.mu.saveQueued = true
		l.pool.workers.run(l.saveTask)
	}
}

func (l *Log) saveTask() {
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	l.mu.Lock()
	l.mu.saveQueued = false
	rolled := l.mu.unsavedState != nil
	err := l.writableLocked()
	l.mu.Unlock()
	if err != nil {
		return
	}
	l.warn("could not save indexes or the recovery point", l.save())
	if rolled {
		l.warn("could not apply retention", l.deleteExpiredSegments(time.Now()))
	}
}

// saveAll saves the active segment's index and the present state too. files.mu must be
// held, and the log must be synced and unable to grow.
func (l *Log) saveAll() error {
	l.mu.Lock()
	active := l.mu.active()
	end := active.Meta
	unsaved := (active.indexUnsaved || active.Txns.Unsaved) && active.Holes.AllIndexed()
	if n := len(l.files.snapshots); l.mu.size > 0 && (n == 0 || l.files.snapshots[n-1] != end.Next) {
		l.mu.unsavedState = l.stateLocked()
	}
	l.mu.Unlock()
	err := l.save()
	if unsaved {
		_, indexErr := l.dir.SaveIndex(end, -1)
		l.mu.Lock()
		active.indexUnsaved = indexErr != nil
		l.mu.Unlock()
		if indexErr == nil {
			active.savedSize = end.Size
		}
		err = errors.Join(err, indexErr)
	}
	return err
}

// save writes whatever describes synced records and is not yet saved. files.mu must be held.
func (l *Log) save() error {
	l.mu.Lock()
	synced := l.mu.segmentSynced
	s := l.mu.unsavedState
	if s != nil && s.offset <= synced.Offset {
		l.mu.unsavedState = nil
	} else {
		s = nil
	}
	l.mu.Unlock()

	err := errors.Join(l.saveSealed(synced.Base), l.saveGaps(synced))
	if s != nil {
		return errors.Join(err, l.saveEncodedState(s, synced))
	}
	if l.checkpoint.get().RecoveryPoint != synced {
		err = errors.Join(err, l.checkpoint.updateUnsynced(l.moveRecoveryPoint(synced)))
	}
	return err
}

// moveRecoveryPoint returns the change to the checkpoint that puts the recovery point at a place
// that is synced.
func (l *Log) moveRecoveryPoint(synced segment.OffsetPosition) func(*checkpoint) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := lastEpochBefore(l.mu.epochs, synced.Offset)
	return func(c *checkpoint) { c.RecoveryPoint, c.LastEpoch = synced, last }
}

// saveGaps saves the active segment's index if the segment has gained a gap, as when a follower
// copies a compacted log. After a crash, nothing else could confirm the offsets beside that gap.
func (l *Log) saveGaps(synced segment.OffsetPosition) error {
	l.mu.Lock()
	active := l.mu.active()
	meta := active.Meta
	l.mu.Unlock()
	if meta.LastGap <= active.gapsSaved || meta.End() != synced || !meta.Holes.AllIndexed() {
		return nil
	}
	_, err := l.dir.SaveIndex(meta, -1)
	if err == nil {
		active.gapsSaved = meta.LastGap
	}
	return err
}

// saveSealed saves the indexes of the segments below an offset, and frees their memory.
func (l *Log) saveSealed(below int64) error {
	for {
		l.mu.Lock()
		i := slices.IndexFunc(l.mu.segments, func(s *logSegment) bool { return s.indexUnsaved && s.Holes.AllIndexed() })
		if i < 0 || l.mu.segments[i].Base >= below {
			l.mu.Unlock()
			return nil
		}
		s := l.mu.segments[i]
		meta := l.mu.segments[i].Meta
		successor := l.mu.limit(i)
		l.mu.Unlock()

		sums, err := l.dir.SaveIndex(meta, successor)
		if err != nil {
			return err
		}
		l.mu.Lock()
		s.Index = segment.Index{}
		s.Txns.Saved(meta.Txns)
		s.sums = sums
		s.indexInMemory = false
		s.indexUnsaved = false
		l.mu.Unlock()
	}
}

// saveEncodedState saves the epochs, the checkpoint and the snapshot. The snapshot comes last,
// because recovery takes both epochs and producers to be saved up to the latest snapshot.
func (l *Log) saveEncodedState(s *encodedState, synced segment.OffsetPosition) error {
	var epochsErr error
	sum := l.checkpoint.get().EpochsSum
	if sum != segment.Checksum(s.epochs) {
		if epochsErr = vfs.ReplaceFile(l.dir.FS, l.dir.Join(epochsName), s.epochs); epochsErr == nil {
			sum = segment.Checksum(s.epochs)
		}
	}
	move := l.moveRecoveryPoint(synced)
	err := errors.Join(epochsErr, l.checkpoint.updateSynced(func(c *checkpoint) {
		move(c)
		c.EpochsSum = sum
	}))
	if err != nil {
		return err
	}
	if !slices.Contains(l.files.snapshots, s.offset) {
		l.files.snapshots = append(l.files.snapshots, s.offset)
	}
	if err := l.dir.WriteDisposable(s.offset, segment.ExtSnapshot, s.snapshot); err != nil {
		return err
	}
	return l.pruneSnapshots()
}

// pruneSnapshots keeps the latest, and one at the start of each segment for
// truncation to fall back on. files.mu must be held.
func (l *Log) pruneSnapshots() (err error) {
	if len(l.files.snapshots) == 0 {
		return nil
	}
	latest := slices.Max(l.files.snapshots)
	l.files.snapshots = slices.DeleteFunc(l.files.snapshots, func(offset int64) bool {
		l.mu.Lock()
		needed := offset == latest || l.mu.segments[l.mu.find(offset)].Base == offset
		l.mu.Unlock()
		if needed || err != nil {
			return false
		}
		err = l.dir.Remove(offset, segment.ExtSnapshot)
		return err == nil
	})
	return err
}

// commitCheckpoint durably makes a change, and brings the recovery point up to date.
// files.mu must be held.
func (l *Log) commitCheckpoint(change func(*checkpoint)) error {
	l.mu.Lock()
	synced := l.mu.segmentSynced
	l.mu.Unlock()
	move := l.moveRecoveryPoint(synced)
	return l.checkpoint.updateSynced(func(c *checkpoint) {
		move(c)
		change(c)
	})
}
