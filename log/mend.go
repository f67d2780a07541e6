package log

import (
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// These are the loader's steps that change files. Each may be interrupted anywhere
// and run again.

// prepare comes before the first change. What the last process wrote may be merely
// cached, and a change made on the strength of it must not reach the disk first.
func (ld *loader) prepare() error {
	if ld.mended {
		return nil
	}
	// A file of a later format must be met while everything is still untouched.
	for _, base := range ld.files[extSummary] {
		if _, _, err := ld.dir.readSummary(base); err != nil {
			return err
		}
	}
	ld.mended = true
	if ld.found {
		if err := ld.log.checkpoint.ensureDurable(); err != nil {
			return err
		}
	}
	return ld.dir.sync()
}

func (ld *loader) relist() (err error) {
	ld.files, err = ld.dir.list()
	return err
}

// tidy finishes or undoes an interrupted compaction, and removes temporary files.
func (ld *loader) tidy() error {
	for _, base := range ld.files[extSwap] {
		if err := ld.prepare(); err != nil {
			return err
		}
		if err := ld.finishSwap(base); err != nil {
			return err
		}
	}
	if ld.mended {
		if err := ld.relist(); err != nil {
			return err
		}
	}
	for ext, offsets := range ld.files {
		litter := slices.DeleteFunc(slices.Clone(offsets), func(offset int64) bool { return !ld.isLitter(offset, ext) })
		if err := ld.removeEach(litter, ext); err != nil {
			return err
		}
	}
	if !ld.mended {
		return nil
	}
	return ld.relist()
}

func (ld *loader) isLitter(offset int64, ext string) bool {
	switch ext {
	case extTail:
		return !ld.point.Cutting
	case extSummary, extIndex, extTimeIndex:
		// It would be taken to describe a later segment of the same name.
		return !ld.files.has(offset, extLog)
	}
	return slices.Contains([]string{".cleaned", extDeleted, ".swap", vfs.TempSuffix}, filepath.Ext(ext))
}

func (ld *loader) removeEach(offsets []int64, ext string) error {
	for _, offset := range offsets {
		if err := ld.prepare(); err != nil {
			return err
		}
		if err := ld.dir.remove(offset, ext); err != nil {
			return err
		}
	}
	return nil
}

func (ld *loader) finishSwap(base int64) error {
	covered, counts, err := ld.swapped(base)
	if err != nil || !counts {
		return err
	}
	return ld.dir.completeSwap(base, covered)
}

// swapped returns the later segments that a swap file replaces, and whether it counts.
func (ld *loader) swapped(base int64) (covered []int64, counts bool, err error) {
	// Kafka can swap several files in as one step, which counts once all are renamed.
	if cleaned := ld.files[extCleaned]; !ld.found && len(cleaned) > 0 && cleaned[0] <= base {
		return nil, false, nil
	}
	scan, f, err := ld.dir.scanFile(base, extSwap)
	if err != nil {
		return nil, false, err
	}
	defer f.Close()
	if _, err := scan.skipTo(noBound); err != nil {
		return nil, false, err
	}
	outside := func(other int64) bool { return other <= base || other >= scan.next }
	return slices.DeleteFunc(slices.Clone(ld.files[extLog]), outside), true, nil
}

// scanFile opens a file of batches about which nothing is known.
func (d directory) scanFile(base int64, ext string) (scanner, vfs.File, error) {
	name := d.file(base, ext)
	f, err := d.fs.Open(name, os.O_RDONLY)
	if err != nil {
		return scanner{}, nil, err
	}
	info, err := f.Stat()
	if err != nil {
		return scanner{}, nil, errors.Join(err, f.Close())
	}
	return scanner{file: &filledFile{file: f}, name: name, window: scanWindow, size: info.Size(), next: base, limit: noBound, landing: true}, f, nil
}

// completeSwap puts a swap file, whose name is durable, in place of the segments that
// it covers.
func (d directory) completeSwap(base int64, covered []int64) error {
	if err := d.removeIndexes(base); err != nil {
		return err
	}
	for _, other := range covered {
		if err := d.removeSegment(other); err != nil {
			return err
		}
	}
	if err := d.sync(); err != nil {
		return err
	}
	if err := d.replaceSegment(d.file(base, extSwap), base); err != nil {
		return err
	}
	return d.sync()
}

// dropDeleted removes the segments that lie wholly before the start.
func (ld *loader) dropDeleted() error {
	bases := ld.files[extLog]
	for len(bases) > 1 && bases[1] <= ld.point.Start && bases[0] < ld.point.Synced.Base {
		if !ld.log.readOnly {
			if err := ld.prepare(); err != nil {
				return err
			}
			if err := ld.dir.removeSegment(bases[0]); err != nil {
				return err
			}
		}
		bases = bases[1:]
	}
	ld.files[extLog] = bases
	return nil
}

// createFirst gives a log that has never held anything its first segment.
func (ld *loader) createFirst() error {
	start := ld.point.Start
	if len(ld.files[extLog]) > 0 || ld.point.Synced != (mark{Base: start, Offset: start}) {
		return nil
	}
	ld.files[extLog] = []int64{start}
	return ld.dir.create(ld.dir.file(start, extLog))
}

// settle makes durable what was recovered, since after kill -9 it is merely cached,
// and moves the recovery point to the end.
func (ld *loader) settle() error {
	end := ld.active().end()
	snapshots := ld.files[extSnapshot]
	within, _ := slices.BinarySearch(snapshots, end.Offset+1)
	if err := ld.removeEach(snapshots[within:], extSnapshot); err != nil {
		return err
	}
	ld.snapshots = snapshots[:within]
	switch {
	case !ld.found && ld.size == 0 && !ld.mended && len(ld.segments) == 1:
		// Written now, it has its block when the disk is full.
		ld.log.warn("could not write the checkpoint", ld.log.checkpoint.write(func(c *checkpoint) { c.Synced = end }))
		return nil
	case ld.found && !ld.mended && end == ld.point.Synced:
		return nil
	}
	for _, s := range ld.segments {
		if !ld.found || s.base >= ld.point.Synced.Base {
			if err := ld.syncRecovered(s); err != nil {
				return err
			}
		}
	}
	if err := ld.dir.sync(); err != nil {
		return err
	}
	if err := ld.dir.fs.SyncDir(filepath.Dir(ld.dir.path)); err != nil {
		return err
	}
	return ld.log.checkpoint.commit(func(c *checkpoint) { c.Synced, c.Cutting = end, false })
}
