package log

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/keyindex"
	"github.com/brokerkit/brokerkit/log/internal/segment"
)

// The key index's manifest.
//
// While the index is not open, the log may be changed by a program that knows nothing of it: this one
// without IndexKeys, an earlier release, or Kafka. Appends, deletion and compaction leave a run valid.
// A truncation does not, and there are two ways to notice one:
//
//   - The checkpoint counts truncations, and has the offset of the last.
//   - Each run has an anchor, which is a checksum of the header of its last batch. If that batch is still
//     there, nothing below it has been truncated. This notices Kafka, and a directory that was restored.
//
// The manifest covers only durable records, so a power failure takes none of them away.

// maxUnflushedLogBytes is how much of a log the first search after a clean close may have to read.
const maxUnflushedLogBytes = 256 << 10

// adoptManifest takes those of the manifest's runs that still describe the log. updateMu must be held.
func (x *keyIndex) adoptManifest() error {
	l := x.log
	if err := l.lockToRead(); err != nil {
		return err
	}
	l.mu.Unlock()
	saved, err := keyindex.ReadManifest(l.dir.Dir)
	if err != nil {
		return err
	}
	if err := l.refresh(); err != nil {
		return err
	}
	bounds, seen, err := x.forgetLostOffsets()
	if err != nil {
		return err
	}
	valid := x.validRuns(saved, bounds)
	for _, run := range valid {
		x.runs.replace(run.Span, &run.Run)
	}
	if n := len(valid); n > 0 && valid[n-1].To > x.memtable.Extent().From {
		x.memtable.Reset(valid[n-1].To)
	}
	x.seen.Store(seen) // last, since searches then take the index for current
	return nil
}

func (x *keyIndex) validRuns(saved keyindex.Manifest, bounds Span) []keyindex.SavedRun {
	validTo := bounds.To
	if saved.Truncations != x.truncations {
		point := x.log.checkpoint.get()
		if point.Truncations != x.truncations || saved.Truncations != x.truncations-1 {
			return nil
		}
		validTo = min(validTo, point.TruncateAt)
	}
	runs := slices.DeleteFunc(slices.Clone(saved.Runs), func(run keyindex.SavedRun) bool { return run.To <= bounds.From || run.To > validTo })
	for i, run := range slices.Backward(runs) {
		if run.Anchor != 0 && run.Anchor == x.anchor(run.Run) {
			return runs[:i+1]
		}
	}
	return nil
}

// anchor returns zero if the batch cannot be read.
func (x *keyIndex) anchor(run keyindex.Run) uint32 {
	place, _ := x.log.locateBatch(run.To - 1)
	return place.headerSum
}

// batchPlace is where a batch lies in its segment.
type batchPlace struct {
	base, begin, end int64
	headerSum        uint32
}

// locateBatch finds the first batch that reaches an offset, or else the end of that offset's segment.
func (l *Log) locateBatch(offset int64) (batchPlace, error) {
	v, err := l.pin(offset)
	if err != nil {
		return batchPlace{}, err
	}
	defer v.close()
	buffer := seekBuffer()
	defer releaseBuffer(buffer)
	scan, h, err := v.scanFrom(offset, segment.SeekWindow, *buffer)
	if h == nil || err != nil {
		return batchPlace{base: v.Base, begin: v.Size, end: v.Size}, err
	}
	return batchPlace{v.Base, scan.Position, scan.Position + int64(h.Size()), segment.Checksum(h)}, nil
}

// saveManifest writes the manifest if it is out of date, and removes the files that it does not list.
// maintenance.mu must be held.
func (x *keyIndex) saveManifest() error {
	l := x.log
	x.updateMu.Lock()
	_, err := x.applyInvalidations()
	unsaved := x.runs.unsaved.Swap(false)
	runs := x.runs.all()
	manifest := keyindex.Manifest{Truncations: x.truncations}
	durable := l.SyncedOffset()
	x.updateMu.Unlock()
	if err = cmp.Or(err, l.writable()); err != nil || !unsaved && x.maintenance.swept {
		return err
	}
	for _, run := range runs {
		if run.To > durable {
			x.runs.unsaved.Store(true)
			run.To = durable
		}
		if unsaved && run.From < run.To {
			manifest.Runs = append(manifest.Runs, keyindex.SavedRun{Run: run, Anchor: x.anchor(run)})
		}
	}
	if unsaved {
		err = manifest.Write(l.dir.Dir)
	}
	if err != nil {
		x.runs.unsaved.Store(true)
	}
	// The files go even after an error, which may be for lack of room.
	x.updateMu.Lock()
	defer x.updateMu.Unlock()
	x.maintenance.swept = true
	return errors.Join(err, keyindex.RemoveOthers(l.dir.Dir, x.runs.all()))
}

// saveBeforeClose saves what spares the next open from reading much of the log. It does not finish an
// index that is still being built.
func (x *keyIndex) saveBeforeClose() error {
	l := x.log
	x.stop()
	x.maintenance.mu.Lock()
	defer x.maintenance.mu.Unlock()
	if l.writable() != nil {
		return nil //nolint:nilerr // there is nothing to save, and Close reports a failure
	}
	for range 2 * maxIndexBacklog / indexStepBytes {
		if done, err := x.step(context.Background()); err != nil {
			return err
		} else if done {
			break
		}
	}
	x.flushIf(func(m keyindex.Extent) bool { return m.LogBytes > maxUnflushedLogBytes })
	if x.maintenance.checkedRewrites != l.rewriteCount() {
		x.markUnsaved()
	}
	if x.runs.unsaved.Load() && l.Sync() != nil {
		return nil //nolint:nilerr // likewise
	}
	return x.saveManifest()
}

// markUnsaved has the manifest written again, after the log has been compacted or truncated.
func (x *keyIndex) markUnsaved() {
	if len(x.runs.all()) > 0 {
		x.runs.unsaved.Store(true)
	}
}
