package log

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Replicas hold the same bytes, so another replica's copy usually fits its hole exactly, and is
// written over it. That needs no room on the disk. A crash leaves at worst the same hole, and pages
// that sendfile has lent to a socket change only where they were wrong.
//
// But replicas compact at their own pace. A copy that differs for that reason goes into a new
// segment file, which is swapped in as compaction's output is.

// Replace durably repairs damage that [Log.Damage] lists, with the batches that another
// replica has at those offsets. The caller must know that replica to hold the same records, as
// it does if both have the same leader epoch at the last of the offsets.
//
// The batches must be valid, lie within the offsets and have this log's leader epochs. Unless
// the log is compacted, they must leave no gap. Otherwise the error matches [fs.ErrInvalid],
// and nothing changes. Nor does it after [ErrCompactedDifferently]. Damage that is no longer
// listed is no error.
//
// For offsets that [Repair] gave up, any batches will do, or none. The rest are lost for good.
func (l *Log) Replace(ctx context.Context, offsets Span, batches []byte) error {
	if err := l.cleaner.mu.LockContext(ctx); err != nil {
		return l.wrap(err)
	}
	defer l.cleaner.mu.Unlock()
	for {
		if err := l.replace(ctx, offsets, batches); !errors.Is(err, errLogChanged) {
			return l.wrap(err)
		}
	}
}

func (l *Log) replace(ctx context.Context, offsets Span, batches []byte) error {
	if err := l.writable(); err != nil {
		return err
	}
	v, err := l.pin(offsets.To - 1)
	defer v.close()
	if errors.Is(err, ErrOutOfRange) {
		return nil
	}
	i := slices.IndexFunc(v.Holes, func(h segment.Hole) bool { return Span(h.Span) == offsets })
	if err != nil || i < 0 {
		return err
	}
	h := v.Holes[i]
	if err := v.checkCopy(h, batches); err != nil {
		return fmt.Errorf("the copy of offsets %d to %d cannot be used: %v: %w", h.From, h.To-1, err, fs.ErrInvalid) //nolint:errorlint // the log's own batches are not at fault
	}
	if err := l.forgetKeys(offsets); err != nil {
		return err
	}
	if h.GivenUp {
		return v.fillGivenUp(ctx, h, batches)
	}
	fits, err := v.fits(h, batches)
	switch {
	case err != nil:
		return err
	case fits:
		// A disk may refuse to write over a bad sector, and still take a new file.
		if err := v.overwrite(h, batches); !errors.Is(err, syscall.EIO) {
			return err
		}
	case v.tombstonesMayBeGone(h):
		return fmt.Errorf("offsets %d to %d: %w", h.From, h.To-1, ErrCompactedDifferently)
	}
	return v.rewriteWithCopy(ctx, h, batches)
}

// tombstonesMayBeGone reports whether any replica can have dropped a tombstone in or after a
// hole. A copy that is compacted differently could then bring a deleted key back: it may have
// a value whose tombstone this log has dropped, or lack the tombstone of a value that this log
// still has. A tombstone stays for TombstoneRetention after it was written, and these were
// written after the segment's first batch. Half of that time is left for clocks that differ.
func (v *segmentView) tombstonesMayBeGone(h segment.Hole) bool {
	opts := v.log.options()
	if !opts.Compact {
		return false
	}
	dated := v.FirstTime != record.NoTimestamp && (!h.Unindexed || h.Position > 0)
	return !dated || time.Since(record.Time(v.FirstTime)).Abs() >= opts.TombstoneRetention/2
}

// checkCopy returns an error unless the batches can take the place of a hole.
func (v *segmentView) checkCopy(h segment.Hole, batches []byte) error {
	start := v.epochs.From
	sparse := v.HasGaps || h.GivenUp || v.log.options().Compact
	next := h.From
	if h.Position == 0 && !v.afterLogStart {
		next = 0 // a follower's first batch may begin before its log does
	}
	for b, err := range record.Split(batches) {
		if err == nil {
			err = b.CheckCRC()
		}
		switch {
		case err != nil:
			return err
		case b.BaseOffset() < next || b.LastOffset() < h.From || b.LastOffset() >= h.To || !sparse && b.BaseOffset() > max(next, start):
			return fmt.Errorf("a batch holds offsets %d to %d", b.BaseOffset(), b.LastOffset())
		case v.epochs.Covers(b.LastOffset()) && b.LeaderEpoch() != v.epochs.At(b.LastOffset()):
			return fmt.Errorf("a batch has leader epoch %d, where %d is expected", b.LeaderEpoch(), v.epochs.At(b.LastOffset()))
		}
		next = b.LastOffset() + 1
	}
	if !sparse && next != h.To {
		return fmt.Errorf("it ends before offset %d", next)
	}
	return nil
}

// fits reports whether a copy can be written over a hole and leave the segment's metadata and index
// correct.
func (v *segmentView) fits(h segment.Hole, batches []byte) (bool, error) {
	if int64(len(batches)) != h.EndPosition-h.Position {
		return false, nil
	}
	evidence := v.indexCheck()
	position := h.Position
	next := h.From
	for rest := record.Batch(batches); len(rest) > 0; rest = rest[rest.Size():] {
		end := position + int64(rest.Size())
		floor, _, err := v.seek(segment.NoBound, end-1)
		if err != nil {
			return false, err
		}
		last, indexed := evidence.LastOffset(position, rest)
		if floor.Position > position || indexed && last != rest.LastOffset() || !v.HasGaps && !h.Unindexed && rest.BaseOffset() > next {
			return false, nil
		}
		position = end
		next = rest.LastOffset() + 1
	}
	return next == h.To || h.EndPosition < v.Size && (v.HasGaps || h.Unindexed), nil
}

func (v *segmentView) overwrite(h segment.Hole, batches []byte) error {
	l := v.log
	return l.whileSynced(func() error {
		l.mu.Lock()
		current := slices.Contains(l.mu.segments, v.segment)
		l.mu.Unlock()
		if !current {
			return errLogChanged
		}
		if h.Unindexed {
			if err := l.removeDerived(v.Base, h.From); err != nil {
				return err
			}
		}
		if err := l.dir.Patch(v.segment.name, batches, h.Position); err != nil {
			return err
		}
		v.segment.unreadable.Forget(h.Position, h.EndPosition)
		if h.Unindexed {
			return l.reloadRepaired()
		}
		v.forgetHole(h)
		return nil
	})
}

// whileSynced runs a change with appender.mu, files.mu and syncer.mu held, everything synced, and
// the recovery point at the end.
func (l *Log) whileSynced(change func() error) error {
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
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
	if err := l.commitCheckpoint(func(*checkpoint) {}); err != nil {
		return err
	}
	return change()
}

// removeDerived durably removes the snapshots and the summary that were saved while a segment
// lacked its batches from an offset on.
func (l *Log) removeDerived(base, from int64) error {
	for _, offset := range l.files.snapshots {
		if offset > from {
			if err := l.dir.Remove(offset, segment.ExtSnapshot); err != nil {
				return err
			}
		}
	}
	l.files.snapshots = slices.DeleteFunc(l.files.snapshots, func(offset int64) bool { return offset > from })
	if err := errors.Join(l.dir.Remove(base, segment.ExtSummary), l.discardLaterTxnIndexes(base)); err != nil {
		return err
	}
	return l.dir.Sync()
}

// reloadRepaired reads the log again, to index a repaired hole and learn of its producers.
func (l *Log) reloadRepaired() error {
	l.mu.Lock()
	l.files.epochsBeforeRepair = epochcache.Trusted{Table: slices.Clone(l.mu.epochs), From: l.mu.start, To: l.mu.active().Next}
	l.mu.Unlock()
	defer func() { l.files.epochsBeforeRepair = epochcache.Trusted{} }()
	return l.reload(segment.NoBound)
}

// rewriteWithCopy replaces the segment with one that has a copy in place of a hole.
func (v *segmentView) rewriteWithCopy(ctx context.Context, h segment.Hole, batches []byte) (err error) {
	l := v.log
	base := v.Base
	l.mu.Lock()
	sealed := base < l.mu.segmentSynced.Base
	l.mu.Unlock()
	if !sealed {
		if err := l.rollAndSync(); err != nil {
			return err
		}
		return errLogChanged
	}
	out, err := l.newReplacement(base)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.close()) }()
	if err := v.copyFillingHole(ctx, out, h, batches); err != nil {
		again, err := l.locateDamage(err, new(true))
		if again {
			return errLogChanged // it has found another hole
		}
		return err
	}
	if err := out.sync(); err != nil {
		return err
	}
	if err := v.swapRepaired(out, h); err != nil || !h.Unindexed {
		return err
	}
	return l.whileSynced(func() error {
		if err := l.removeDerived(base, h.From); err != nil {
			return err
		}
		return l.reloadRepaired()
	})
}

func (v *segmentView) swapRepaired(out *replacement, h segment.Hole) error {
	l := v.log
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	if err := l.writable(); err != nil {
		return err
	}
	// The copy may have records that this log had compacted away.
	if err := l.commitCheckpoint(func(c *checkpoint) { c.Compacted = min(c.Compacted, h.From) }); err != nil {
		return err
	}
	if l.options().Compact {
		if err := l.discardLaterTxnIndexes(v.Base); err != nil {
			return err
		}
	}
	group := []segmentView{*v}
	v.segment = nil // the pin is now the group's
	defer group[0].close()
	return l.swap(group, out)
}

// copyFillingHole copies the segment, with batches in place of one hole. Others stay as they are.
func (v *segmentView) copyFillingHole(ctx context.Context, out *replacement, filled segment.Hole, batches []byte) error {
	scan := v.scanner(segment.IndexEntry{}, segment.ScanWindow)
	for {
		err := scan.Each(func(b record.Batch) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return out.append(b)
		})
		h, known := v.Holes.At(scan.Position)
		switch {
		case !known || !errors.Is(err, ErrCorrupt):
			return err
		case h == filled:
			err = v.appendCopy(out, h, batches)
		default:
			err = out.appendHole(v.segment, h)
		}
		if err != nil {
			return err
		}
		scan.SkipHole(h)
	}
}

func (v *segmentView) appendCopy(out *replacement, h segment.Hole, batches []byte) error {
	for rest := record.Batch(batches); len(rest) > 0; rest = rest[rest.Size():] {
		if err := out.append(rest[:rest.Size()]); err != nil {
			return err
		}
	}
	if h.EndPosition < v.Size || out.Next == h.To {
		return nil
	}
	// An empty batch shows where the segment ends.
	filler, err := emptyBatch(h.To-1, v.epochs.At(h.To-1))
	if err != nil {
		return err
	}
	return out.append(filler)
}

func (r *replacement) appendHole(from *logSegment, h segment.Hole) error {
	if err := r.flush(); err != nil {
		return err
	}
	buffer := make([]byte, verifyWindow)
	for at := h.Position; at < h.EndPosition; at += verifyWindow {
		chunk := buffer[:min(verifyWindow, h.EndPosition-at)]
		n, _ := from.ReadAt(chunk, at) // what cannot be read is damaged in any case
		clear(chunk[n:])
		if _, err := r.file.WriteAt(chunk, r.Size+at-h.Position); err != nil {
			return err
		}
	}
	r.AddHole(h)
	return nil
}

// emptyBatch returns a batch that covers one offset and has no record.
func emptyBatch(offset int64, epoch int32) (record.Batch, error) {
	data, err := record.AppendBatch(nil, record.BatchOptions{}, Record{})
	if err == nil {
		data, err = record.Batch(data).Filter(nil, record.FilterOptions{KeepEmpty: true}, func(Record) bool { return false })
	}
	if err != nil {
		return nil, err
	}
	b := record.Batch(data)
	b.SetBaseOffset(offset)
	b.SetLeaderEpoch(epoch)
	return b, nil
}
