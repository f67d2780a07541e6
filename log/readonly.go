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
			err := ld.readOnce()
			if err == nil && !last {
				err = ld.checkUncut()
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

// checkUncut returns errOvertaken if the writer has begun a cut since the survey. What
// was read may then be from both before and after it.
func (ld *loader) checkUncut() error {
	point, _, err := ld.dir.readCheckpoint()
	if err == nil && point.Cuts != ld.point.Cuts {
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
	active := l.active()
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
	case point.Cutting || len(bases) == 0:
		return nil
	case bases[len(bases)-1] != active.base:
		return l.reload(noBound)
	}
	size, err := active.openSize()
	if err != nil {
		return err
	}
	if size < active.Size {
		return l.reload(noBound)
	}
	return l.extend(active, size)
}

// extend takes in the whole batches that the active segment has gained.
func (l *Log) extend(active *segment, size int64) error {
	scan := active.continuation(l.StartOffset(), size, -1)
	err := scan.each(func(b record.Batch) error {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.noteLocked(b)
		l.synced = active.end()
		l.advanceSafeLocked()
		return nil
	})
	if errors.Is(err, ErrCorrupt) { // the writer is in the middle of a batch
		return nil
	}
	return err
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
