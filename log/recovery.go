package log

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Recovery.
//
// Loading a log must keep every record that was acknowledged as durable, and drop what a crash left
// half written. The checkpoint's recovery point is a lower bound of what was synced, usually about a
// second behind. Damage before it is corruption: nothing is deleted, and it is reported, as an error
// or, with [Options.OnDamage], as a hole. Damage after it is taken for a torn tail, and the log ends
// where that begins. An acknowledged batch that has decayed there looks the same, so the tail is copied
// aside before it is cut.
//
// The [loader] reads the checkpoint and lists the directory, and then takes these steps:
//
//  1. recoverFromWAL writes what only the pool's write-ahead log has: see wal_recovery.go.
//  2. finishCompaction completes a compaction that was committed, and removes temporary files.
//  3. finishTruncation carries out a truncation that the checkpoint records: see truncate.go.
//  4. removeDeletedSegments removes the segments that lie wholly before the start.
//  5. createFirstSegment gives a new log its first segment.
//  6. scanAndCutTail builds each segment's metadata. A sealed segment with a valid summary is not read.
//     All after the recovery point is verified, and a torn tail is copied aside and cut off.
//  7. replay restores producers and leader epochs from the latest snapshot and the batches after it.
//  8. syncRecoveredState syncs what was kept, and moves the recovery point to the end.
//  9. recoverBookmarks pulls back the bookmarks that are past the end.
// 10. markGivenUp turns the offsets that [Repair] gave up into holes.
//
// Invariants:
//
//   - Each step may be interrupted anywhere and run again.
//   - What the last process wrote may be only in the page cache. So the checkpoint and the directory
//     are synced before the first change that relies on them, and the recovered records are synced
//     before anyone can read them.
//   - A directory that a later release wrote is refused before anything in it has changed.
//   - Indexes, summaries, snapshots and the epoch file only save time. A lost or damaged one is
//     rebuilt from the batches. (For batches that are deleted, see producers_deleted.go.)
//
// load.go runs the steps and has step 6, whose cut is in recovery_torn_tail.go. load_replay.go has step 7.
// A read-only log reaches the same state in memory and changes nothing: see readonly.go.

// prepareToModify must come before the loader's first change to a file. What the last process wrote
// may be only in the page cache, and a change that relies on it must not reach the disk first.
func (ld *loader) prepareToModify() error {
	if ld.modified {
		return nil
	}
	// A file of a later format must be met while everything is still untouched.
	for _, base := range ld.files[segment.ExtSummary] {
		if _, _, err := ld.dir.ReadSummary(base); err != nil {
			return err
		}
	}
	ld.modified = true
	if ld.found {
		if err := ld.log.checkpoint.ensureDurable(); err != nil {
			return err
		}
	}
	return ld.dir.Sync()
}

func (ld *loader) relist() (err error) {
	ld.files, err = ld.dir.List()
	return err
}

// finishCompaction finishes or undoes an interrupted compaction, and removes temporary files.
func (ld *loader) finishCompaction() error {
	for _, base := range ld.files[segment.ExtSwap] {
		if err := ld.prepareToModify(); err != nil {
			return err
		}
		if err := ld.finishSwap(base); err != nil {
			return err
		}
	}
	if ld.modified {
		if err := ld.relist(); err != nil {
			return err
		}
	}
	for ext, offsets := range ld.files {
		leftovers := slices.DeleteFunc(slices.Clone(offsets), func(offset int64) bool { return !ld.isLeftover(offset, ext) })
		if err := ld.removeEach(leftovers, ext); err != nil {
			return err
		}
	}
	if !ld.modified {
		return nil
	}
	return ld.relist()
}

// isLeftover reports whether a file is temporary, or describes a segment that is gone.
func (ld *loader) isLeftover(offset int64, ext string) bool {
	switch {
	case ext == segment.ExtTail:
		return !ld.point.Truncating
	case segment.IsSideFile(ext):
		// A side file with no segment would be taken to describe a later segment of the same name.
		return !ld.files.Has(offset, segment.ExtLog)
	}
	return slices.Contains([]string{".cleaned", segment.ExtDeleted, ".swap", vfs.TempSuffix}, filepath.Ext(ext))
}

func (ld *loader) removeEach(offsets []int64, ext string) error {
	for _, offset := range offsets {
		if err := ld.prepareToModify(); err != nil {
			return err
		}
		if err := ld.dir.Remove(offset, ext); err != nil {
			return err
		}
	}
	return nil
}

func (ld *loader) finishSwap(base int64) error {
	covered, committed, err := ld.coveredBySwap(base)
	if err != nil || !committed {
		return err
	}
	return ld.dir.CompleteSwap(base, covered)
}

// coveredBySwap returns the later segments that a swap file replaces, and whether the swap was
// committed.
func (ld *loader) coveredBySwap(base int64) (covered []int64, committed bool, err error) {
	// Kafka can swap several files in as one step, which is committed only once all are renamed.
	if cleaned := ld.files[segment.ExtCleaned]; !ld.found && len(cleaned) > 0 && cleaned[0] <= base {
		return nil, false, nil
	}
	scan, f, err := ld.dir.scanFile(base, segment.ExtSwap)
	if err != nil {
		return nil, false, err
	}
	defer f.Close()
	if _, err := scan.SkipTo(segment.NoBound); err != nil {
		return nil, false, err
	}
	outside := func(other int64) bool { return other <= base || other >= scan.Next }
	return slices.DeleteFunc(slices.Clone(ld.files[segment.ExtLog]), outside), true, nil
}

// removeDeletedSegments removes the segments that lie wholly before the start.
func (ld *loader) removeDeletedSegments() error {
	bases := ld.files[segment.ExtLog]
	for len(bases) > 1 && bases[1] <= ld.point.Start && bases[0] < ld.point.RecoveryPoint.Base {
		if !ld.log.readOnly {
			if err := ld.prepareToModify(); err != nil {
				return err
			}
			if err := ld.dir.RemoveSegment(bases[0]); err != nil {
				return err
			}
		}
		bases = bases[1:]
	}
	ld.files[segment.ExtLog] = bases
	return nil
}

// createFirstSegment gives a log that has never held anything its first segment.
func (ld *loader) createFirstSegment() error {
	start := ld.point.Start
	if len(ld.files[segment.ExtLog]) > 0 || ld.point.RecoveryPoint != (segment.OffsetPosition{Base: start, Offset: start}) {
		return nil
	}
	ld.files[segment.ExtLog] = []int64{start}
	return ld.dir.Create(ld.dir.File(start, segment.ExtLog))
}

// syncRecoveredState makes durable what was recovered, since after kill -9 it may be only in the
// page cache. It then moves the recovery point to the end.
func (ld *loader) syncRecoveredState() error {
	end := ld.active().End()
	snapshots := ld.files[segment.ExtSnapshot]
	within, _ := slices.BinarySearch(snapshots, end.Offset+1)
	if err := ld.removeEach(snapshots[within:], segment.ExtSnapshot); err != nil {
		return err
	}
	ld.snapshots = snapshots[:within]
	switch {
	case !ld.found && ld.size == 0 && !ld.modified && len(ld.segments) == 1:
		// The file is written now so that it has its block if the disk fills up.
		ld.log.warn("could not write the checkpoint", ld.log.checkpoint.updateUnsynced(func(c *checkpoint) { c.RecoveryPoint = end }))
		return nil
	case ld.found && !ld.modified && end == ld.point.RecoveryPoint:
		return nil
	}
	for _, s := range ld.segments {
		if !ld.found || s.Base >= ld.point.RecoveryPoint.Base {
			if err := ld.syncRecovered(s); err != nil {
				return err
			}
		}
	}
	if err := ld.dir.Sync(); err != nil {
		return err
	}
	if err := ld.dir.FS.SyncDir(filepath.Dir(ld.dir.Path)); err != nil {
		return err
	}
	return ld.log.checkpoint.updateSynced(func(c *checkpoint) { c.RecoveryPoint, c.Truncating = end, false })
}

// syncRecovered makes a segment durable, exactly as recovery has read it. See syncer_failure.go for
// why a sync alone is not enough.
func (ld *loader) syncRecovered(s *logSegment) error {
	f, err := s.file.Acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	if from, found := ld.maybeUnsynced[s.Base]; found {
		// A file system that copies on write may have no room, and the log must still open.
		if err := rewriteInPlace(f, s, from); vfs.IsFull(err) {
			ld.log.warn("could not write a recovered tail again", err)
		} else if err != nil {
			return err
		}
	}
	return f.Sync()
}

// rewriteInPlace writes a segment's batches from a position on over themselves, so that their pages
// are dirty again. It verifies them once more, since the kernel may meanwhile have dropped pages
// that the disk never got.
func rewriteInPlace(f vfs.File, s *logSegment, from segment.OffsetPosition) error {
	scan := segment.Scanner{
		File: f, Name: s.name, NewError: scanError, Window: segment.ScanWindow,
		Position: from.Position, Size: s.Size, Next: from.Offset, Limit: s.Next, AtFirstBatch: from.Position == 0, MayBeTorn: true,
	}
	var pending []byte
	err := scan.Each(func(b record.Batch) error {
		pending = append(pending, b...)
		if len(pending) < segment.ScanWindow && scan.Position < s.Size {
			return nil
		}
		_, err := f.WriteAt(pending, scan.Position-int64(len(pending)))
		pending = pending[:0]
		return err
	})
	if damage, ok := errors.AsType[*CorruptError](err); ok {
		return fmt.Errorf("%s changed at byte %d while it was recovered: open the log again", damage.File, damage.Position)
	}
	return err
}
