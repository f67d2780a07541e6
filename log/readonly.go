package log

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// A read-only log may have a writer in another process, which renames and removes
// files. So it keeps every segment open, and looks at the directory again to move on.

// refreshInterval is how often a follower of a read-only log looks for more.
const refreshInterval = 20 * time.Millisecond

// loadReadOnly builds in memory the log that recovery would leave, and changes no file. It tries
// again a few times if a writer gets in its way.
func (ld *loader) loadReadOnly() error {
	const longestPause = 128 * time.Millisecond
	// The wait for a writer to flush its buffer ends after about twice this, or ten times flushDelay.
	const longestFlushPause = 1024 * time.Millisecond
	for pause := time.Millisecond; ; pause *= 2 {
		// A truncation in progress, or what looks like damage, may be the writer at work.
		if last := pause > longestPause; last || !ld.point.Truncating {
			written, err := ld.setReadLimit()
			if err == nil {
				err = ld.readOnce()
			}
			if err == nil && !last {
				err = ld.checkUnchanged(written)
			}
			if err == nil {
				err = ld.checkAgainstWAL()
			}
			if ld.behindWAL {
				last = pause > longestFlushPause
			}
			if last || !errors.Is(err, ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errLogChanged) {
				return err
			}
		}
		for _, s := range ld.segments {
			s.retire()
		}
		time.Sleep(pause)
		attachment, logged := ld.point.Attachment, ld.logged
		*ld = loader{log: ld.log, dir: ld.dir}
		if err := ld.readDirectory(); err != nil {
			return err
		}
		if ld.point.Attachment == attachment {
			ld.logged = logged // A busy writer always has later records in its buffer.
		}
	}
}

// setReadLimit keeps a read-only log from reading what a writer has yet to acknowledge, and reports
// whether there is a writer.
func (ld *loader) setReadLimit() (written bool, err error) {
	l := ld.log
	if written, err = l.hasWriter(); err != nil || !written {
		return false, err
	}
	if ld.point.Attachment.Exists() {
		// If the WAL is an earlier run's, the writer has yet to recover this log, and will keep it all.
		if live, err := walIsLive(ld.dir); err != nil || !live {
			return true, err
		}
	}
	if ld.readLimit, err = ld.dir.readAcknowledged(ld.point); err != nil {
		return true, err
	}
	// A writer that is still recovering will keep the batches that this log read before it came.
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.mu.segments) > 0 && l.mu.loadedTruncations == ld.point.Truncations {
		ld.readLimit = max(ld.readLimit, l.mu.active().Next)
	}
	return true, nil
}

// checkUnchanged returns errLogChanged if, since the directory was read, a writer has opened the
// log or begun a truncation.
func (ld *loader) checkUnchanged(written bool) error {
	if !written {
		if came, err := ld.log.hasWriter(); err != nil {
			return err
		} else if came {
			return errLogChanged
		}
	}
	return ld.dir.checkNotTruncated(ld.point)
}

func (ld *loader) readOnce() error {
	bases := ld.files[segment.ExtLog]
	for _, base := range ld.files[segment.ExtSwap] {
		covered, committed, err := ld.coveredBySwap(base)
		if err != nil {
			return err
		}
		if committed {
			bases = append(slices.DeleteFunc(slices.Clone(bases), func(b int64) bool { return b == base || slices.Contains(covered, b) }), base)
			ld.swaps = append(ld.swaps, base)
		}
	}
	slices.Sort(bases)
	if c := &ld.point; c.Truncating {
		// Until the writer finishes, the log ends with the last whole batch before the truncation.
		n, _ := slices.BinarySearch(bases, c.TruncateAt)
		bases = bases[:n]
		if n == 0 || c.TruncateAt <= c.Start || bases[0] > c.Start {
			bases = nil
			c.RecoveryPoint = segment.OffsetPosition{Base: c.Start, Offset: c.Start}
		} else {
			c.RecoveryPoint = segment.OffsetPosition{Base: bases[n-1]}
		}
	}
	ld.files[segment.ExtLog] = bases
	if len(bases) == 0 && ld.point.RecoveryPoint.Offset == ld.point.Start {
		if !ld.found {
			return fmt.Errorf("no log is there: %w", fs.ErrNotExist)
		}
		ld.start = ld.point.Start
		ld.segments = []*logSegment{ld.log.newSegment(segment.NewMeta(ld.point.Start))}
		ld.producers = producerstate.Table{}
		return nil
	}
	if err := ld.removeDeletedSegments(); err != nil {
		return err
	}
	if err := ld.scanAndCutTail(); err != nil {
		return err
	}
	ld.start = min(ld.start, ld.active().Next)
	return ld.replay()
}

// checkNotTruncated returns errLogChanged if the writer has begun a truncation since a checkpoint
// was read. What was read meanwhile may then be from both before and after it.
func (d directory) checkNotTruncated(earlier checkpoint) error {
	point, _, err := d.readCheckpoint()
	if err == nil && point.Truncations != earlier.Truncations {
		return errLogChanged
	}
	return err
}

// fileSize returns the length of a segment's file. A read-only log opens the file here and keeps it
// open, so this must be the loader's first use of the segment.
func (ld *loader) fileSize(s *logSegment) (int64, error) {
	if ld.log.readOnly {
		if slices.Contains(ld.swaps, s.Base) {
			s.name = ld.dir.File(s.Base, segment.ExtSwap)
		}
		return s.openSize()
	}
	info, err := ld.dir.FS.Stat(s.name)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// summary reads a segment's summary, but ignores one that an unfinished swap or truncation has put
// out of date.
func (ld *loader) summary(base int64) (segment.Summary, bool, error) {
	if !ld.files.Has(base, segment.ExtSummary) || slices.Contains(ld.swaps, base) {
		return segment.Summary{}, false, nil
	}
	s, ok, err := ld.dir.ReadSummary(base)
	return s, ok && (!ld.point.Truncating || s.Bounds.Next <= ld.point.TruncateAt), err
}

// openSize keeps the file open, and returns its length.
func (s *logSegment) openSize() (int64, error) {
	if err := s.holdOpen(); err != nil {
		return 0, err
	}
	f, err := s.file.Acquire()
	if err != nil {
		return 0, err
	}
	defer s.file.Release()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// tryRefresh is refresh for a method that returns no error. If it fails, that method answers with
// what the log last knew.
func (l *Log) tryRefresh() {
	if l.readOnly {
		_ = l.refresh()
	}
}

// refresh brings a read-only log up to date with its writer.
func (l *Log) refresh() error {
	if !l.readOnly {
		return nil
	}
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	if err := l.lockToRead(); err != nil {
		return err
	}
	active := l.mu.active()
	start := l.mu.start
	l.mu.Unlock()
	point, _, err := l.dir.readCheckpoint()
	if err != nil {
		return err
	}
	files, err := l.dir.List()
	if err != nil {
		return err
	}
	known := l.checkpoint.get()
	bases := files[segment.ExtLog]
	switch {
	case point.Truncations != known.Truncations || point.Truncating != known.Truncating || point.Start > known.Start:
		return l.reload(segment.NoBound)
	case point.Compacted != known.Compacted || point.DeleteHorizon != known.DeleteHorizon:
		return l.reload(segment.NoBound)
	case point.Truncating || len(bases) == 0:
		return nil
	case bases[len(bases)-1] != active.Base:
		return l.reload(segment.NoBound)
	}
	limit, err := l.dir.readAcknowledged(point)
	if err != nil {
		return err
	}
	size, err := active.openSize()
	if err != nil {
		return err
	}
	if size < active.Size {
		return l.reload(segment.NoBound)
	}
	unacknowledged, err := l.readNewBatches(active.scannerFromEnd(start, size, -1), limit)
	if err != nil || !unacknowledged {
		return err
	}
	if written, err := l.hasWriter(); written || err != nil {
		return err
	}
	return l.reload(segment.NoBound)
}

// readNewBatches adds the whole batches below a limit that the writer has appended to the active
// segment. It reports whether an unacknowledged batch follows them.
func (l *Log) readNewBatches(scan segment.Scanner, limit int64) (unacknowledged bool, err error) {
	errUnacknowledged := errors.New("the batch is not acknowledged")
	err = scan.Each(func(b record.Batch) error {
		if b.LastOffset() >= limit {
			return errUnacknowledged
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.addBatchLocked(b)
		l.mu.setSynced(l.mu.active().End())
		l.syncer.advanceSafeLocked()
		return nil
	})
	unacknowledged = errors.Is(err, errUnacknowledged)
	if unacknowledged || errors.Is(err, ErrCorrupt) { // the writer is in the middle of a batch
		return unacknowledged, nil
	}
	return false, err
}

// truncatedSince returns the offset from which the writer may have replaced records, given the
// checkpoint and the end of the log as they were earlier. It returns NoBound if it has not.
func (c checkpoint) truncatedSince(earlier checkpoint, earlierEnd, end int64) int64 {
	switch {
	case c.Truncations == earlier.Truncations+1:
		return c.TruncateAt
	case c.Truncations != earlier.Truncations:
		return 0
	case end < earlierEnd:
		return end
	}
	return segment.NoBound
}

// hasWriter reports whether the log of a read-only opener may be open for writing.
func (l *Log) hasWriter() (bool, error) {
	if !l.ownsPool { // the pool has the lock, and opens no log twice
		return false, nil
	}
	for _, name := range []string{l.dir.Join(logLockName), poolFile(l.dir.FS, l.dir.Path, poolLockName)} {
		if held, err := isLocked(l.dir.FS, name); held || err != nil {
			return held, err
		}
	}
	return false, nil
}

// hasLoaded reports whether the log has been read before.
func (l *Log) hasLoaded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.mu.segments) > 0
}
