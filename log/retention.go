package log

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// DeleteBefore durably deletes the records below an offset, which may be the end of
// the log. Their space is freed a whole segment at a time. An offset that is deleted
// already is no error. It works on a full disk, and no [Bookmark] holds it back.
func (l *Log) DeleteBefore(offset int64) error {
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
	l.mu.Lock()
	start := l.mu.start
	end := l.mu.active().Next
	err := l.writableLocked()
	if err == nil && (offset < 0 || offset > end) {
		err = l.mu.checkRange(offset)
	}
	// An earlier call may have deleted everything, and failed to free the last segment.
	unfreed := offset == end && l.mu.size > 0
	l.mu.Unlock()
	if err != nil || offset <= start && !unfreed {
		return l.wrap(err)
	}
	if offset == end {
		// Only freeing the space depends on the roll, and deleting must work on a full disk.
		l.warn("could not begin a new segment", l.appender.roll())
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	if err := l.syncer.syncSegments(); err != nil {
		return l.wrap(err)
	}
	return l.wrap(l.advanceStart(offset, "the start was moved"))
}

// applyRetention forgets idle producers, and deletes what the options no longer keep. cleaner.mu
// must be held.
func (cl *cleaner) applyRetention(now time.Time) error {
	l := cl.log
	opts := l.options()
	if err := cl.rereadHolds(); err != nil {
		return err
	}
	l.mu.Lock()
	l.expireProducersLocked(now)
	active := l.mu.active().Meta
	held := l.cleanupBoundLocked() < l.mu.active().Next
	err := l.writableLocked()
	l.mu.Unlock()
	if err != nil {
		return err
	}
	if opts.RetentionAge > 0 && active.Size > 0 && !held {
		if old, err := l.olderThan(active, now.Add(-opts.RetentionAge)); err != nil {
			return err
		} else if old {
			l.warn("could not begin a new segment", l.rollAndSync())
		}
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	return l.deleteExpiredSegments(now)
}

func (l *Log) rollAndSync() error {
	if err := l.Roll(); err != nil {
		return err
	}
	return l.syncer.syncSegments()
}

// olderThan judges a segment by its latest record, or by its file if none has a time.
func (l *Log) olderThan(meta segment.Meta, t time.Time) (bool, error) {
	if meta.MaxTime != record.NoTimestamp {
		return meta.MaxTime < t.UnixMilli(), nil
	}
	info, err := l.dir.FS.Stat(l.dir.File(meta.Base, segment.ExtLog))
	return err == nil && info.ModTime().Before(t), err
}

// deleteExpiredSegments deletes the sealed segments that are past the limit of size or age.
// files.mu must be held.
func (l *Log) deleteExpiredSegments(now time.Time) error {
	opts := l.options()
	if l.hasSealedSegment() && (opts.RetentionBytes > 0 || opts.RetentionAge > 0) {
		if err := l.rereadBookmarks(); err != nil {
			return err
		}
	}
	start := l.StartOffset()
	size := l.Size()
	reason := "the start was moved"
	for s, ok := l.sealedAt(0); ok; s, ok = l.sealedAt(s.limit) {
		expired := s.limit <= start
		if !expired && opts.RetentionBytes > 0 && size-s.Size >= opts.RetentionBytes {
			expired, reason = true, "retention by size"
		}
		if !expired && opts.RetentionAge > 0 {
			var err error
			if expired, err = l.olderThan(s.Meta, now.Add(-opts.RetentionAge)); err != nil {
				return err
			} else if expired {
				reason = "retention by age"
			}
		}
		if !expired {
			break
		}
		start = max(start, s.limit)
		size -= s.Size
	}
	return l.advanceStart(start, reason)
}

// advanceStart moves the start to an offset that is synced, and removes the segments
// before it. files.mu must be held.
func (l *Log) advanceStart(start int64, reason string) error {
	l.mu.Lock()
	start = max(start, l.mu.start)
	n := min(l.mu.find(start), l.mu.find(l.mu.segmentSynced.Base))
	formerStart := l.mu.start
	formerFirst := l.mu.segments[0].Base
	first := l.mu.segments[n].Base
	needed := start > l.mu.start || n > 0
	err := l.writableLocked()
	l.mu.Unlock()
	if err != nil || !needed {
		return err
	}
	l.warn("could not save indexes", l.save()) // the snapshot must cover the batches that are about to go
	var unsaved error
	if n > 0 {
		unsaved = l.saveDeletedProducers(first)
	}
	if err := l.commitCheckpoint(func(c *checkpoint) { c.Start = start }); err != nil {
		return errors.Join(err, l.checkpoint.ensureDurable()) // which puts the old start back
	}

	l.mu.Lock()
	gone := l.mu.segments[:n]
	l.mu.segments = slices.Clone(l.mu.segments[n:])
	l.mu.start = start
	l.mu.epochs = l.mu.epochs.Within(start, l.mu.active().Next)
	var freed int64
	for _, s := range gone {
		freed += s.Size
	}
	l.mu.size -= freed
	l.invalidateLocked(segment.NoBound)
	l.scheduleKeyMaintenanceLocked()
	l.mu.Unlock()
	for _, s := range gone {
		s.retire()
		err = errors.Join(err, l.dir.RemoveSegment(s.Base))
	}
	if unsaved != nil { // a full disk may have room now
		l.warn("could not save the producers of deleted batches", l.saveDeletedProducers(first))
	}
	if n > 0 {
		err = errors.Join(err, l.dir.Remove(formerFirst, segment.ExtProducers))
		l.pool.opts.Logger.Info("deleted segments", "dir", l.dir.Path, "reason", reason,
			"segments", n, "bytes", freed, "start", start, "former_start", formerStart)
	}
	// The records are deleted in any case, and the next open removes what is left.
	l.warn("could not remove deleted segments", errors.Join(err, l.pruneSnapshots()))
	return nil
}
