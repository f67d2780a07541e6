package log

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// A read-only log may have a writer in another process, which renames and removes
// files. So it keeps every segment open, and looks at the directory again to move on.

// refreshInterval is how often a follower of a read-only log looks for more.
const refreshInterval = 20 * time.Millisecond

// readAsIs reads the log that the files describe, as recovery would leave it.
func (ld *loader) readAsIs() error {
	const longestPause = 128 * time.Millisecond
	for pause := time.Millisecond; ; pause *= 2 {
		// A cut in progress, or what looks like damage, may be the writer at work.
		if last := pause > longestPause; last || !ld.point.Cutting {
			written, err := ld.setReadLimit()
			if err == nil {
				err = ld.readOnce()
			}
			if err == nil && !last {
				err = ld.checkNotOvertaken(written)
			}
			if last || !errors.Is(err, ErrCorrupt) && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errOvertaken) {
				return err
			}
		}
		for _, s := range ld.segments {
			s.retire()
		}
		time.Sleep(pause)
		*ld = loader{log: ld.log, dir: ld.dir}
		if err := ld.survey(); err != nil {
			return err
		}
	}
}

// setReadLimit keeps a read-only log from what a writer has yet to acknowledge, and reports
// whether there is a writer.
func (ld *loader) setReadLimit() (written bool, err error) {
	l := ld.log
	if written, err = l.hasWriter(); err != nil || !written {
		return false, err
	}
	if ld.readLimit, err = ld.dir.readAcknowledged(ld.point); err != nil {
		return true, err
	}
	// A writer that is still recovering will keep what was read before it came.
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.segments) > 0 && l.loadedCuts == ld.point.Cuts {
		ld.readLimit = max(ld.readLimit, l.active().Next)
	}
	return true, nil
}

// checkNotOvertaken returns errOvertaken if a writer has come, or begun a cut, since the survey.
func (ld *loader) checkNotOvertaken(written bool) error {
	if !written {
		if came, err := ld.log.hasWriter(); err != nil {
			return err
		} else if came {
			return errOvertaken
		}
	}
	return ld.dir.checkUncut(ld.point)
}

func (ld *loader) readOnce() error {
	bases := ld.files[extLog]
	for _, base := range ld.files[extSwap] {
		covered, counts, err := ld.swapped(base)
		if err != nil {
			return err
		}
		if counts {
			bases = append(slices.DeleteFunc(slices.Clone(bases), func(b int64) bool { return b == base || slices.Contains(covered, b) }), base)
			ld.swaps = append(ld.swaps, base)
		}
	}
	slices.Sort(bases)
	if c := &ld.point; c.Cutting {
		// Until the writer finishes, the log ends with the last whole batch before the cut.
		n, _ := slices.BinarySearch(bases, c.CutAt)
		if bases = bases[:n]; n == 0 || c.CutAt <= c.Start || bases[0] > c.Start {
			bases, c.Synced = nil, mark{Base: c.Start, Offset: c.Start}
		} else {
			c.Synced = mark{Base: bases[n-1]}
		}
	}
	if ld.files[extLog] = bases; len(bases) == 0 && ld.point.Synced.Offset == ld.point.Start {
		if !ld.found {
			return fmt.Errorf("no log is there: %w", fs.ErrNotExist)
		}
		ld.start, ld.segments = ld.point.Start, []*segment{ld.log.newSegment(newOutline(ld.point.Start))}
		ld.producers = producers{}
		return nil
	}
	if err := ld.dropDeleted(); err != nil {
		return err
	}
	if err := ld.readSegments(); err != nil {
		return err
	}
	ld.start = min(ld.start, ld.active().Next)
	return ld.replay()
}

// checkUncut returns errOvertaken if the writer has begun a cut since a checkpoint was read.
// What was read meanwhile may then be from both before and after it.
func (d directory) checkUncut(earlier checkpoint) error {
	point, _, err := d.readCheckpoint()
	if err == nil && point.Cuts != earlier.Cuts {
		return errOvertaken
	}
	return err
}

// fileSize is the first that the loader asks about a segment.
func (ld *loader) fileSize(s *segment) (int64, error) {
	if ld.log.readOnly {
		if slices.Contains(ld.swaps, s.base) {
			s.name = ld.dir.file(s.base, extSwap)
		}
		return s.openSize()
	}
	info, err := ld.dir.fs.Stat(s.name)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// summary ignores one that an unfinished swap or cut has put out of date.
func (ld *loader) summary(base int64) (summary, bool, error) {
	if !ld.files.has(base, extSummary) || slices.Contains(ld.swaps, base) {
		return summary{}, false, nil
	}
	s, ok, err := ld.dir.readSummary(base)
	return s, ok && (!ld.point.Cutting || s.Extent.Next <= ld.point.CutAt), err
}

// openSize keeps the file open, and returns its length.
func (s *segment) openSize() (int64, error) {
	if err := s.keepOpen(); err != nil {
		return 0, err
	}
	f, err := s.file.acquire()
	if err != nil {
		return 0, err
	}
	defer s.file.release()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// catchUp is refresh for a method that returns no error. It then answers with what it last knew.
func (l *Log) catchUp() {
	if l.readOnly {
		_ = l.refresh()
	}
}

// refresh brings a read-only log up to date with its writer.
func (l *Log) refresh() error {
	if !l.readOnly {
		return nil
	}
	l.filing.take()
	defer l.filing.give()
	if err := l.lockToRead(); err != nil {
		return err
	}
	active, start := l.active(), l.start
	l.mu.Unlock()
	point, _, err := l.dir.readCheckpoint()
	if err != nil {
		return err
	}
	files, err := l.dir.list()
	if err != nil {
		return err
	}
	known, bases := l.checkpoint.get(), files[extLog]
	switch {
	case point.Cuts != known.Cuts || point.Cutting != known.Cutting || point.Start > known.Start:
		return l.reload(noBound)
	case point.Compacted != known.Compacted || point.Horizon != known.Horizon:
		return l.reload(noBound)
	case point.Cutting || len(bases) == 0:
		return nil
	case bases[len(bases)-1] != active.base:
		return l.reload(noBound)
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
		return l.reload(noBound)
	}
	withheld, err := l.extend(active.continuation(start, size, -1), limit)
	if err != nil || !withheld {
		return err
	}
	if written, err := l.hasWriter(); written || err != nil {
		return err
	}
	return l.reload(noBound)
}

// extend takes in the whole batches below a limit that the active segment has gained, and
// reports whether another follows.
func (l *Log) extend(scan scanner, limit int64) (withheld bool, err error) {
	errWithheld := errors.New("the batch is not acknowledged")
	err = scan.each(func(b record.Batch) error {
		if b.LastOffset() >= limit {
			return errWithheld
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.noteLocked(b)
		l.synced = l.active().end()
		l.advanceSafeLocked()
		return nil
	})
	if withheld = errors.Is(err, errWithheld); withheld || errors.Is(err, ErrCorrupt) { // the writer is in the middle of a batch
		return withheld, nil
	}
	return false, err
}

// cutSince returns the offset from which the writer may have replaced records, given
// the checkpoint and the end of the log as they were. It is noBound if it has not.
func (c checkpoint) cutSince(earlier checkpoint, earlierEnd, end int64) int64 {
	switch {
	case c.Cuts == earlier.Cuts+1:
		return c.CutAt
	case c.Cuts != earlier.Cuts:
		return 0
	case end < earlierEnd:
		return end
	}
	return noBound
}
