package log

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// This file writes what makes the next open quick: indexes, producers, epochs and
// the recovery point. The batches can restore all of it, so no error here is final.

// saveInterval is how long the recovery point may lag behind a sync.
const saveInterval = time.Second

// encodedState is the producers and the leader epochs as of one offset, encoded.
type encodedState struct {
	offset           int64
	snapshot, epochs []byte
}

func (l *Log) stateLocked() *encodedState {
	return &encodedState{l.active().Next, l.producers.Encode(), l.epochs.Encode()}
}

// planSaveLocked follows each sync.
func (l *Log) planSaveLocked() {
	switch {
	case l.closed:
	case l.unsavedState != nil:
		l.scheduleSaveLocked()
	case l.saveTimer == nil:
		l.saveTimer = time.AfterFunc(saveInterval, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.saveTimer = nil
			l.scheduleSaveLocked()
		})
	}
}

func (l *Log) scheduleSaveLocked() {
	if !l.saveQueued && l.writableLocked() == nil {
		l.saveQueued = true
		l.pool.workers.run(l.saveTask)
	}
}

func (l *Log) saveTask() {
	l.filesMu.Lock()
	defer l.filesMu.Unlock()
	l.mu.Lock()
	l.saveQueued = false
	rolled, err := l.unsavedState != nil, l.writableLocked()
	l.mu.Unlock()
	if err != nil {
		return
	}
	l.warn("could not save indexes or the recovery point", l.save())
	if rolled {
		l.warn("could not apply retention", l.deleteExpiredSegments(time.Now()))
	}
}

// saveAll saves the active segment's index and the present state too. Filing must be
// held, and the log must be synced and unable to grow.
func (l *Log) saveAll() error {
	l.mu.Lock()
	active := l.active()
	end, unsaved := active.Meta, active.indexUnsaved && active.Holes.AllIndexed()
	if n := len(l.snapshots); l.size > 0 && (n == 0 || l.snapshots[n-1] != end.Next) {
		l.unsavedState = l.stateLocked()
	}
	l.mu.Unlock()
	err := l.save()
	if unsaved {
		_, indexErr := l.dir.SaveIndex(end, -1)
		l.mu.Lock()
		active.indexUnsaved = indexErr != nil
		l.mu.Unlock()
		err = errors.Join(err, indexErr)
	}
	return err
}

// save writes whatever describes synced records and is not yet saved. Filing must be held.
func (l *Log) save() error {
	l.mu.Lock()
	synced, s := l.segmentSynced, l.unsavedState
	if s != nil && s.offset <= synced.Offset {
		l.unsavedState = nil
	} else {
		s = nil
	}
	l.mu.Unlock()

	err := errors.Join(l.saveSealed(synced.Base), l.saveGaps(synced))
	if s != nil {
		return errors.Join(err, l.saveState(s, synced))
	}
	if l.checkpoint.get().RecoveryPoint != synced {
		err = errors.Join(err, l.checkpoint.write(l.moveRecoveryPoint(synced)))
	}
	return err
}

// moveRecoveryPoint returns the change that puts the recovery point at a place that is synced.
func (l *Log) moveRecoveryPoint(synced segment.OffsetPosition) func(*checkpoint) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := lastEpochBefore(l.epochs, synced.Offset)
	return func(c *checkpoint) { c.RecoveryPoint, c.LastEpoch = synced, last }
}

// saveGaps saves the active segment's index if it has gained a gap, as when a follower copies
// a compacted log. After a crash, nothing else would vouch for the offsets beside that.
func (l *Log) saveGaps(synced segment.OffsetPosition) error {
	l.mu.Lock()
	active := l.active()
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

// saveSealed moves to disk the indexes of the segments below an offset.
func (l *Log) saveSealed(below int64) error {
	for {
		l.mu.Lock()
		i := slices.IndexFunc(l.segments, func(s *logSegment) bool { return s.indexUnsaved && s.Holes.AllIndexed() })
		if i < 0 || l.segments[i].Base >= below {
			l.mu.Unlock()
			return nil
		}
		s, meta, successor := l.segments[i], l.segments[i].Meta, l.limit(i)
		l.mu.Unlock()

		sums, err := l.dir.SaveIndex(meta, successor)
		if err != nil {
			return err
		}
		l.mu.Lock()
		s.Index, s.sums, s.indexInMemory, s.indexUnsaved = segment.Index{}, sums, false, false
		l.mu.Unlock()
	}
}

// saveState writes the snapshot last, so that it stands for the epochs too: recovery
// replays both from the latest snapshot.
func (l *Log) saveState(s *encodedState, synced segment.OffsetPosition) error {
	var epochsErr error
	sum := l.checkpoint.get().EpochsSum
	if sum != segment.Checksum(s.epochs) {
		if epochsErr = vfs.ReplaceFile(l.dir.FS, l.dir.Join(epochsName), s.epochs); epochsErr == nil {
			sum = segment.Checksum(s.epochs)
		}
	}
	move := l.moveRecoveryPoint(synced)
	err := errors.Join(epochsErr, l.checkpoint.commit(func(c *checkpoint) {
		move(c)
		c.EpochsSum = sum
	}))
	if err != nil {
		return err
	}
	if !slices.Contains(l.snapshots, s.offset) {
		l.snapshots = append(l.snapshots, s.offset)
	}
	if err := l.dir.WriteDisposable(s.offset, segment.ExtSnapshot, s.snapshot); err != nil {
		return err
	}
	return l.pruneSnapshots()
}

// pruneSnapshots keeps the latest, and one at the start of each segment for
// truncation to fall back on. Filing must be held.
func (l *Log) pruneSnapshots() (err error) {
	if len(l.snapshots) == 0 {
		return nil
	}
	latest := slices.Max(l.snapshots)
	l.snapshots = slices.DeleteFunc(l.snapshots, func(offset int64) bool {
		l.mu.Lock()
		needed := offset == latest || l.segments[l.find(offset)].Base == offset
		l.mu.Unlock()
		if needed || err != nil {
			return false
		}
		err = l.dir.Remove(offset, segment.ExtSnapshot)
		return err == nil
	})
	return err
}
