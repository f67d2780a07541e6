package log

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Truncation.
//
// Removing the end of a log changes several files: segments, indexes, snapshots and bookmarks. A
// crash must leave the log either as it was or as asked. So a truncation is first recorded in the
// checkpoint, which changes atomically, and is then carried out by loading the log again. The code
// that does the work is thus the code that would finish it after a crash.
//
// With appender.mu held throughout:
//
//  1. Verify what is to stay of the last segment. Damage that was met after step 4 would fail the log.
//  2. Remove padding, take files.mu and syncer.mu, and sync all that has been written.
//  3. If the offset divides a batch, write the part that stays to a .tail file. This is the only step
//     that needs room for records, and if it fails the log is as it was.
//  4. Commit the checkpoint with Truncating set. From here on the log ends at TruncateAt, whatever
//     its files hold, and an error fails the log.
//  5. Make readers wait, and invalidate those that are under way.
//  6. Load the log. finishTruncation removes the later snapshots and segments, shortens the last
//     segment that stays, and starts a new one, from the .tail file if there is one.
//     syncRecoveredState then clears Truncating.
//
// Invariants:
//
//   - The shortened segment is never appended to again. sendfile may have lent its pages to a socket,
//     and new records there would be sent in place of the old.
//   - A reader never gets records from both before and after a truncation without being told. One
//     that has passed the offset gets [ErrTruncated]: see [invalidation].
//   - The checkpoint counts truncations. That is how compaction, and read-only logs in other
//     processes, learn that what they have read may be out of date.
//
// [Log.Reset] is a truncation that also moves the start. A failed sync records a truncation for the
// next Open to carry out: see syncer_failure.go.

// TruncateEnd durably removes the records from an offset on, so that the next append
// gets that offset. A crash leaves the log either as it was or as asked. Readers that
// have passed the offset get [ErrTruncated].
//
// It reads the segment that holds the offset again, so its cost grows with that one's size.
// Dividing an append takes room for the part that stays; without it, nothing changes.
// What compaction has removed does not come back when the record that replaced it goes.
func (l *Log) TruncateEnd(offset int64) error {
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
	return l.wrap(l.truncate(offset))
}

// TruncateAsFollower is [Log.TruncateEnd] for a log that must stay the same bytes as
// its leader's. It keeps only whole batches, so the log may end before the offset.
func (l *Log) TruncateAsFollower(offset int64) error {
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
	if end := l.EndOffset(); offset >= end {
		return l.wrap(l.writable())
	}
	boundary, err := l.batchBoundary(offset)
	if err != nil {
		return l.wrap(err)
	}
	return l.wrap(l.truncate(max(boundary, l.StartOffset())))
}

// batchBoundary returns the offset after the last batch that lies wholly below an offset.
func (l *Log) batchBoundary(offset int64) (int64, error) {
	if err := l.verify(offset, offset+1); beginsAtOrAfter(err, offset) {
		return offset, nil
	} else if err != nil {
		return 0, err
	}
	v, err := l.pin(offset)
	if err != nil {
		return 0, err
	}
	defer v.close()
	scan, h, err := v.scanFrom(offset, segment.SeekWindow, nil)
	if h != nil && scan.AtFirstBatch {
		return min(h.BaseOffset(), offset), err
	}
	return scan.Next, err
}

func (l *Log) truncate(offset int64) error {
	l.mu.Lock()
	err := l.writableLocked()
	end := l.mu.active().Next
	if err == nil {
		err = l.mu.checkRange(offset)
	}
	l.mu.Unlock()
	if err != nil || offset == end {
		return err
	}
	if err := l.verifyBeforeTruncation(offset); err != nil {
		return err
	}
	// A truncation that removes the first segment removes its snapshot too.
	earlier := l.copyProducersBefore(l.StartOffset())
	lacked := l.LacksProducers()
	if err := l.commitTruncation(offset, false); err != nil {
		return err
	}
	if !lacked && l.LacksProducers() {
		l.warn("could not save the producers of deleted batches", l.adoptProducers(earlier))
	}
	return nil
}

// Reset durably removes every record and forgets every producer. The log then starts
// and ends at the given offset, which may lie anywhere.
func (l *Log) Reset(offset int64) error {
	if offset < 0 || offset == segment.NoBound {
		return l.wrap(fmt.Errorf("no log can start at offset %d: %w", offset, fs.ErrInvalid))
	}
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
	return l.wrap(l.commitTruncation(offset, true))
}

// commitTruncation makes the log end at an offset, and with reset start there too. It is steps 2 to
// 6 at the top of this file. appender.mu must be held.
func (l *Log) commitTruncation(offset int64, reset bool) error {
	if err := l.appender.trimActive(); err != nil {
		return err
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	l.syncer.mu.Lock()
	defer l.syncer.mu.Unlock()
	if err := l.syncer.syncSegmentsHeld(); err != nil {
		return err
	}
	if !reset {
		if err := l.saveTail(offset); err != nil {
			return err
		}
	}
	err := l.checkpoint.updateSynced(func(c *checkpoint) {
		c.beginTruncation(offset)
		if reset {
			c.Start = offset
		}
	})
	if err != nil {
		return l.fail(err)
	}
	l.mu.Lock()
	l.mu.cleanupLimit = min(l.mu.cleanupLimit, offset)
	l.mu.Unlock()
	return l.reload(offset)
}

// saveTail writes the part to keep of the batch that a truncation divides, if it divides one. That
// comes before the truncation is recorded, so that finishing it needs no room.
func (l *Log) saveTail(offset int64) error {
	if offset <= l.StartOffset() || offset >= l.EndOffset() {
		return nil
	}
	v, err := l.pin(offset)
	if err != nil {
		return err
	}
	defer v.close()
	scan, b, err := v.scanFrom(offset, segment.SeekWindow, nil)
	if beginsAtOrAfter(err, offset) {
		return nil
	}
	if b == nil || b.BaseOffset() >= offset {
		return err
	}
	base := b.BaseOffset()
	if scan.Position == 0 {
		base = min(base, v.Base) // the tail replaces the whole segment
	}
	if b, err = scan.Read(b); err == nil {
		b, err = b.Prefix(nil, offset, l.options().MaxDecompressedBytes)
	}
	if err != nil {
		return err
	}
	if err = vfs.ReplaceFile(l.dir.FS, l.dir.File(base, segment.ExtTail), b); err != nil {
		// If the file stayed, the next truncation would take it for its own.
		if undoErr := errors.Join(l.dir.Remove(base, segment.ExtTail), l.dir.Sync()); undoErr != nil {
			return l.fail(errors.Join(err, undoErr))
		}
	}
	return err
}

// finishTruncation makes the files end where the checkpoint says. Later appends go to a new
// segment, because sendfile may still be lending out the pages of the old.
func (ld *loader) finishTruncation() error {
	if !ld.point.Truncating {
		return nil
	}
	if err := ld.prepareToModify(); err != nil {
		return err
	}
	at := ld.point.TruncateAt
	tails := ld.files[segment.ExtTail]
	if len(tails) > 0 {
		at = tails[0] // which becomes the new segment
	}
	position, err := ld.truncationPosition(at)
	if err != nil {
		return err
	}
	if err := ld.removeFrom(at, position); err != nil {
		return err
	}
	if len(tails) > 0 {
		err = ld.dir.FS.Rename(ld.dir.File(at, segment.ExtTail), ld.dir.File(at, segment.ExtLog))
	} else {
		err = ld.dir.Create(ld.dir.File(at, segment.ExtLog))
	}
	if err != nil {
		return err
	}
	ld.point.RecoveryPoint = segment.OffsetPosition{Base: at, Offset: at}
	ld.point.Truncating = false
	return ld.relist()
}

// truncationPosition returns the length that the last segment before an offset is to have, or -1
// if none stays.
func (ld *loader) truncationPosition(at int64) (position int64, err error) {
	i, _ := slices.BinarySearch(ld.files[segment.ExtLog], at)
	if i == 0 || ld.point.TruncateAt <= ld.point.Start {
		return -1, nil
	}
	scan, f, err := ld.dir.scanFile(ld.files[segment.ExtLog][i-1], segment.ExtLog)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	scan.MayBeTorn = true // After a failed sync, what follows the truncation may be anything.
	for scan.Next < at {
		h, err := scan.Header()
		if h == nil || h.LastOffset() >= at {
			return scan.Position, err
		}
		scan.Skip(h)
	}
	return scan.Position, nil
}

// removeFrom durably removes the segments from an offset on and all that describes
// them, and shortens the one before to a position unless that is -1.
func (ld *loader) removeFrom(at, position int64) error {
	bases := ld.files[segment.ExtLog]
	snapshots := ld.files[segment.ExtSnapshot]
	keep, _ := slices.BinarySearch(bases, at)
	keepSnapshots, _ := slices.BinarySearch(snapshots, at+1)
	if ld.point.TruncateAt <= ld.point.Start {
		keep, keepSnapshots = 0, 0
		if err := ld.removeEach(ld.files[segment.ExtProducers], segment.ExtProducers); err != nil {
			return err
		}
	}
	if err := ld.removeEach(snapshots[keepSnapshots:], segment.ExtSnapshot); err != nil {
		return err
	}
	for _, base := range bases[keep:] {
		if err := ld.dir.RemoveSegment(base); err != nil {
			return err
		}
	}
	if keep > 0 {
		if err := ld.dir.RemoveSideFiles(bases[keep-1]); err != nil {
			return err
		}
	}
	if err := ld.dir.Sync(); err != nil || position < 0 {
		return err
	}
	return ld.dir.Truncate(ld.dir.File(bases[keep-1], segment.ExtLog), position)
}

// verifyBeforeTruncation verifies what stays of the segment that a truncation will read again.
// Damage that was met once the truncation had been recorded would fail the log.
func (l *Log) verifyBeforeTruncation(offset int64) error {
	l.mu.Lock()
	from := max(l.mu.segments[l.mu.find(offset-1)].Base, l.mu.start)
	l.mu.Unlock()
	if err := l.verify(from, offset+1); !beginsAtOrAfter(err, offset) {
		return err
	}
	return nil
}
