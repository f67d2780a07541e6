package log

import (
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// alwaysVerified is the size up to which the active segment is read whole even after
// a clean close.
const alwaysVerified = 1 << 20

// Recovery is what [Open] had to repair. After a clean close it is the zero value.
type Recovery struct {
	// TornBytes were cut from the end, from byte TornPosition of TornFile on. No sync
	// was known to have covered them.
	TornBytes    int64
	TornFile     string
	TornPosition int64
	// TornCopy is the file that keeps them, unless they were all zeros. It has the first
	// TornCopyBytes, which is all of them unless the disk was full.
	TornCopy      string
	TornCopyBytes int64
	// RebuiltIndexes counts the sealed segments that were read to index them again.
	RebuiltIndexes int
	// PulledBackBookmarks counts those that were past the end, and are now at it.
	// DamagedBookmarks counts those that could not be read, and are now at the start.
	PulledBackBookmarks, DamagedBookmarks int
}

// loader reads a log from its directory: see recovery.go. It is the only code that does, so
// opening, truncating and repairing all leave the log as a restart would.
type loader struct {
	log   *Log
	dir   directory
	files segment.Listing
	// names is what readDirectory listed.
	names []string
	// point is the checkpoint, and found is set if it was read from its file. Otherwise it is
	// inferred from the segments' names.
	point checkpoint
	found bool
	// modified is set once the files have changed, in ways that may not be durable yet.
	modified bool
	// swaps holds the segments that a read-only log reads from their swap files.
	swaps []int64
	// readLimit is the offset from which a read-only log leaves batches unread.
	readLimit int64
	// logged is how far the WAL had acknowledged a read-only log before its directory was listed.
	// behindWAL is set if a live writer's segments end before that.
	logged    int64
	behindWAL bool
	// maybeUnsynced holds, for each segment's base, the place from which no sync is known to have
	// covered it.
	maybeUnsynced map[int64]segment.OffsetPosition

	contents
	snapshots []int64
	bookmarks map[string]savedBookmark
	// replayedBytes counts the batches that the saved producers and epochs did not cover.
	replayedBytes int64
	// These are set if the producers of deleted batches must be saved again, in the .producers file
	// or in a snapshot.
	resaveDeleted, resaveSnapshot bool

	recovery Recovery
}

// load replaces what the log holds in memory with what its directory holds. files.mu must be held,
// nothing may write meanwhile, and any earlier segments must have been retired.
func (l *Log) load() (Recovery, error) {
	ld := &loader{log: l, dir: l.dir}
	if err := ld.run(); err != nil {
		for _, s := range ld.segments {
			s.retire()
		}
		return Recovery{}, err
	}
	l.files.snapshots = ld.snapshots
	l.appender.needsTrim = true
	l.mu.Lock()
	l.adoptBookmarksLocked(ld)
	ld.lacksProducers = ld.lacksProducers || l.mu.lacksProducers && ld.segments[0].Base > 0
	ld.guard = l.mu.guard // so that it gives out no token twice
	ld.guard.VoidAll()
	l.mu.contents = ld.contents
	l.mu.rewrites++
	l.mu.loadedAt = time.Now()
	l.mu.loadedTruncations = ld.point.Truncations
	l.countProducersLocked()
	l.mu.setSynced(l.mu.active().End())
	l.mu.syncTarget = l.mu.durable
	l.mu.safe = l.mu.durable
	l.mu.unsyncedNames = l.mu.segmentSynced.Position == 0
	l.mu.unsyncedDirectory = l.mu.segmentSynced.Position == 0
	l.mu.inheritedCheckpoint = ld.found
	l.mu.unsavedState = nil
	if ld.replayedBytes > 0 {
		l.mu.unsavedState = l.stateLocked()
	}
	l.mu.Unlock()
	if !l.readOnly {
		l.publishLoaded(ld.active().Next, slices.Contains(ld.names, acknowledgedName))
		l.warn("could not mend the checkpoint", l.checkpoint.repairCopies())
		l.warn("could not save the producers of deleted batches", l.resaveProducers(ld))
		l.rebuildStaleTxnIndexes()
		if ld.needsSave() || !l.canDeferSave() {
			l.warn("could not save indexes: the next open will be slower", l.saveAll())
		}
	}
	return ld.recovery, nil
}

// needsSave reports whether the load had more to do than a deferred save leaves.
func (ld *loader) needsSave() bool {
	sealedUnsaved := slices.ContainsFunc(ld.segments[:len(ld.segments)-1], func(s *logSegment) bool { return s.indexUnsaved })
	return ld.modified || sealedUnsaved || ld.replayedBytes > maxDeferredBytes
}

func (ld *loader) run() error {
	if err := ld.readDirectory(); err != nil {
		return err
	}
	if ld.log.readOnly {
		return ld.loadReadOnly()
	}
	for _, step := range []func() error{
		ld.recoverFromWAL, ld.finishCompaction, ld.finishTruncation, ld.removeDeletedSegments, ld.createFirstSegment,
		ld.scanAndCutTail, ld.replay, ld.syncRecoveredState, ld.recoverBookmarks, ld.markGivenUp,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

// readDirectory reads the checkpoint, the names of the files and the bookmarks.
func (ld *loader) readDirectory() (err error) {
	if ld.point, ld.found, err = ld.dir.readCheckpoint(); err != nil {
		return err
	}
	if ld.log.readOnly {
		if ld.logged, err = ld.dir.readLogged(ld.point); err != nil {
			return err
		}
	}
	if ld.names, err = ld.dir.FS.List(ld.dir.Path); err != nil {
		return err
	}
	ld.files = segment.ParseListing(ld.names)
	ld.readLimit = segment.NoBound
	ld.maybeUnsynced = map[int64]segment.OffsetPosition{}
	if bases := slices.Concat(ld.files[segment.ExtLog], ld.files[segment.ExtSwap]); !ld.found && len(bases) > 0 {
		last := slices.Max(bases)
		ld.point.Start = slices.Min(bases)
		ld.point.RecoveryPoint = segment.OffsetPosition{Base: last, Offset: last}
	}
	ld.log.checkpoint.adopt(ld.point)
	ld.bookmarks, ld.recovery.DamagedBookmarks, err = ld.dir.readBookmarks(ld.names, ld.point.Start)
	return err
}

// scanAndCutTail builds each segment's metadata, and cuts off a torn tail.
func (ld *loader) scanAndCutTail() error {
	bases := ld.files[segment.ExtLog]
	synced := ld.point.RecoveryPoint
	ld.start = ld.point.Start
	if len(bases) == 0 || bases[0] > ld.start {
		return corrupt(ld.dir.File(ld.start, segment.ExtLog), 0, "the segment with the log's first offset, %d, is missing", ld.start)
	}
	if synced.Position > 0 && !slices.Contains(bases, synced.Base) {
		return corrupt(ld.dir.File(synced.Base, segment.ExtLog), 0, "the file is missing, and %d bytes of it were synced", synced.Position)
	}
	for i, base := range bases {
		successor := int64(-1)
		if i+1 < len(bases) {
			successor = bases[i+1]
		}
		s := ld.log.newSegment(segment.NewMeta(base))
		ld.segments = append(ld.segments, s)
		size, err := ld.readSegment(s, successor)
		if err != nil {
			return err
		}
		ld.size += s.Size
		// Above the recovery point, a crash may have kept a segment and lost the end of the one
		// before. The gap that this leaves is a torn tail too.
		tornBytes := s.Size < size
		lostEnd := base >= synced.Base && successor > s.Next && s.Next >= synced.Offset
		if tornBytes || lostEnd {
			if err := ld.cutTornTail(s, size, bases[i+1:]); err != nil {
				return err
			}
			break
		}
	}
	if last := ld.active(); last.Next < synced.Offset {
		return corrupt(last.name, last.Size, "the log ends at offset %d, and was synced up to %d", last.Next, synced.Offset)
	}
	return ld.adoptKafkaStart()
}

// readSegment builds a segment's metadata, reading no more than it must, and returns the length of
// its file. Any bytes from s.Size to that length are torn. successor is the next segment's base, or
// -1.
func (ld *loader) readSegment(s *logSegment, successor int64) (size int64, err error) {
	if size, err = ld.fileSize(s); err != nil {
		return 0, err
	}
	saved, ok, err := ld.summary(s.Base)
	switch {
	case err != nil:
		return 0, err
	case ok && size < saved.Bounds.Size:
		return 0, corrupt(s.name, size, "the file ends here, and had %d bytes", saved.Bounds.Size)
	}
	current := ok && size == saved.Bounds.Size
	if current && saved.Successor >= 0 && saved.Successor < successor {
		return 0, corrupt(ld.dir.File(saved.Successor, segment.ExtLog), 0, "the file is missing")
	}
	if current && successor >= 0 && saved.Successor == successor && ld.files.HasSideFiles(s.Base) {
		s.Bounds = saved.Bounds
		s.sums = saved.Sums
		s.indexInMemory = false
		s.Txns.TxnSummary = saved.Txns
		if saved.Txns.Count > 0 && !ld.files.Has(s.Base, segment.ExtTxnIndex) {
			s.Txns = segment.StaleTxnIndex()
			ld.recovery.RebuiltIndexes++
		}
		return size, nil
	}
	if ok {
		indexed, err := ld.readSummarised(s, saved)
		if err != nil {
			return 0, err
		}
		if indexed {
			s.savedSize = saved.Bounds.Size
		}
		current = current && indexed
	}
	s.indexUnsaved = successor >= 0 || size > 0 && !current
	if successor >= 0 && s.Base < ld.point.RecoveryPoint.Base {
		ld.recovery.RebuiltIndexes++
	}
	return size, ld.readRest(s, size, successor)
}

// readSummarised builds the metadata of the part of a segment that its summary covers, and reports
// whether the saved index is valid.
func (ld *loader) readSummarised(s *logSegment, saved segment.Summary) (indexed bool, err error) {
	x, err := ld.dir.ReadIndex(s.Base, saved.Sums)
	indexed = err == nil
	if !indexed && !errors.Is(err, segment.ErrBadIndex) {
		return false, err
	}
	txns, err := ld.dir.ReadTxnIndex(s.Base, saved.Txns)
	if err != nil {
		return false, err
	}
	if indexed && saved.Bounds.Size > alwaysVerified {
		s.Bounds = saved.Bounds
		s.Index = x
		s.Txns = txns
		return true, nil
	}
	err = ld.readSynced(s, segment.OffsetPosition{Base: s.Base, Position: saved.Bounds.Size, Offset: saved.Bounds.Next}, !saved.Bounds.HasGaps, x)
	if indexed {
		err = ld.keepSummary(s, saved, x, err)
	}
	if !txns.NeedsRebuild() {
		s.Txns = txns
	}
	return indexed, err
}

// readRest scans the part of a segment that no summary covers.
func (ld *loader) readRest(s *logSegment, size, successor int64) error {
	synced := ld.point.RecoveryPoint
	if s.Base == synced.Base && synced.Position > s.Size {
		if err := ld.readSynced(s, synced, false, segment.Index{}); err != nil {
			return err
		}
	}
	scan := s.scannerFromEnd(ld.start, size, successor)
	scan.MayBeTorn = s.Base >= synced.Base
	if ld.point.Truncating {
		scan.Limit = min(scan.Limit, ld.point.TruncateAt)
	}
	if scan.MayBeTorn {
		scan.Limit = min(scan.Limit, ld.readLimit)
		ld.maybeUnsynced[s.Base] = s.End()
	}
	err := ld.indexSkippingDamage(s, &scan)
	if !errors.Is(err, ErrCorrupt) || !scan.MayBeTorn {
		return err
	}
	// An unreadable page is not cut off as torn: it may have been acknowledged, and no copy of it
	// can be kept.
	if page, known := s.unreadable.FirstIn(s.Size, size); known {
		return corrupt(s.name, s.Size, "%s", segment.UnreadableReason(page))
	}
	return nil
}

// readSynced scans a segment up to a place that is known to have been synced, so that any damage is
// corruption.
func (ld *loader) readSynced(s *logSegment, to segment.OffsetPosition, contiguous bool, saved segment.Index) error {
	scan := s.scannerFromEnd(ld.start, to.Position, to.Offset)
	scan.Contiguous = contiguous
	scan.ExactEnd = true
	scan.IndexCheck = segment.IndexCheck{Base: s.Base, Index: saved}
	err := ld.indexSkippingDamage(s, &scan)
	if err == nil && s.Next != to.Offset {
		err = scan.Corrupt("the batches before end at offset %d, and not at %d", s.Next, to.Offset)
	}
	return err
}

// scannerFromEnd returns a scanner of the bytes that the segment's metadata does not cover yet, up
// to size. Their offsets must be below limit, unless that is -1. start is the log's start offset.
func (s *logSegment) scannerFromEnd(start, size, limit int64) segment.Scanner {
	if limit < 0 || limit-s.Base > segment.MaxRelativeOffset {
		limit = s.Base + min(segment.MaxRelativeOffset+1, segment.NoBound-s.Base)
	}
	return segment.Scanner{
		File: s, Name: s.name, NewError: scanError, Window: segment.ScanWindow,
		Position: s.Size, Size: size, Next: s.Next, Limit: limit, AtFirstBatch: s.Size == 0, AfterLogStart: s.Base > start,
	}
}

// reload loads the log again while readers wait. It tells them of a truncation at an offset, unless
// that is NoBound. files.mu must be held.
func (l *Log) reload(truncatedAt int64) error {
	done := make(chan struct{})
	defer close(done)
	l.mu.Lock()
	l.mu.reloading = done
	l.invalidateLocked(truncatedAt)
	earlierEnd := l.mu.active().Next
	l.mu.Unlock()
	l.retireAll()
	earlier := l.checkpoint.get()

	_, err := l.load()
	if err != nil {
		err = l.fail(err)
	}
	point := l.checkpoint.get()
	if l.readOnly && err == nil && point.Truncations != earlier.Truncations {
		l.warn("could not save a bookmark after a truncation", l.saveOpenedBookmarks())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.readOnly {
		l.invalidateLocked(point.truncatedSince(earlier, earlierEnd, l.mu.active().Next))
	}
	l.mu.reloading = nil
	l.mu.reloadFailed = err != nil
	return err
}

// retireAll retires every segment. The caller must have stopped readers from pinning them.
func (l *Log) retireAll() {
	l.mu.Lock()
	segments := l.mu.segments
	alreadyRetired := l.mu.reloadFailed
	l.mu.Unlock()
	if !alreadyRetired {
		for _, s := range segments {
			s.retire()
		}
	}
}
