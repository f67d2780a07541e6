package log

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// errLogChanged ends work whose segments have been deleted or truncated, so that it begins again.
var errLogChanged = errors.New("the log changed meanwhile")

// compactionPass is one round of compaction. It first maps each key to its latest offset, for as
// much of the uncompacted log as memory allows. It then rewrites every segment up to there, oldest
// first, without the records that a later one has replaced.
type compactionPass struct {
	log  *Log
	ctx  context.Context
	opts *Options
	now  time.Time
	// truncations is the checkpoint's count when the pass began.
	truncations int64

	keys *keyMap
	// keys is complete for the offsets from start to just below end.
	start, end int64
	// producerEnds holds the last offsets of the batches that a producer may yet repeat.
	producerEnds []int64
	// epochs is the log's epoch table. A batch in which an epoch begins keeps its header, because a
	// replica that copies this log has nothing else to learn the epochs from.
	epochs epochcache.Table
	// horizon is the earliest delete horizon of any tombstone or marker that was kept, or zero.
	horizon int64

	aborts  abortFilter
	markers *markerUse
}

// compact runs compaction passes for as long as one is due. With force it ignores the options'
// thresholds. cleaner.mu must be held.
func (cl *cleaner) compact(ctx context.Context, force bool) error {
	l := cl.log
	mayRoll := true
	for opts := l.options(); opts.Compact; opts = l.options() {
		now := time.Now()
		if cl.isAllCompacted(now) {
			return nil
		}
		l.files.mu.Lock()
		err := l.rereadBookmarks()
		l.files.mu.Unlock()
		if err != nil {
			return err
		}
		if mayRoll && cl.isRollDue(opts, now, force) {
			l.warn("could not begin a new segment", l.rollAndSync())
		}
		mayRoll = false   // or a busy log would keep this loop going
		l.files.mu.Lock() // in the middle of a truncation, the count is new and the segments are old
		point := l.checkpoint.get()
		from, to, due := cl.dirtyRange(point, opts, now)
		l.files.mu.Unlock()
		if !due && (!force || from >= to) {
			return nil
		}
		p := &compactionPass{log: l, ctx: ctx, opts: opts, now: now, truncations: point.Truncations}
		err = p.run(from, to)
		if errors.Is(err, errLogChanged) || errors.Is(err, ErrOutOfRange) || err != nil && l.checkpoint.get().Truncations != p.truncations {
			continue
		}
		if err != nil || p.end == to {
			return l.withDamageLocated(err)
		}
		force = true
	}
	return nil
}

// isAllCompacted reports whether a pass would have nothing to do, wherever it might reach.
func (cl *cleaner) isAllCompacted(now time.Time) bool {
	point := cl.log.checkpoint.get()
	return !cl.areTombstonesDue(point, now) && max(point.Compacted, cl.log.StartOffset()) >= cl.log.EndOffset()
}

func (cl *cleaner) areTombstonesDue(point checkpoint, now time.Time) bool {
	return point.DeleteHorizon != 0 && cl.mayExpire(point.DeleteHorizon, now)
}

// mayExpire reports whether a tombstone with a delete horizon may be removed.
func (cl *cleaner) mayExpire(horizon int64, now time.Time) bool {
	return horizon <= now.UnixMilli() && !cl.tombstonesHeld.Load()
}

// minCompactableBytes is the size below which an active segment is not sealed just to be compacted.
// It takes one block of the disk in any case.
const minCompactableBytes = 4 << 10

// isRollDue reports whether to seal the active segment, so that compaction reaches its records.
// By itself that happens only once it is a large share of the log, so each byte is rewritten only a
// few times.
func (cl *cleaner) isRollDue(opts *Options, now time.Time, force bool) bool {
	l := cl.log
	l.mu.Lock()
	defer l.mu.Unlock()
	active := l.mu.active()
	if active.FirstTime != record.NoTimestamp {
		age := now.Sub(record.Time(active.FirstTime))
		if opts.MaxCompactionLag > 0 && age > opts.MaxCompactionLag {
			return true
		}
		if opts.MinCompactionLag > 0 && age < opts.MinCompactionLag {
			return false
		}
	}
	switch {
	case active.Size == 0 || l.cleanupBoundLocked() <= active.Base:
		return false
	case force:
		return true
	case opts.HoldCleanup: // a replica keeps Kafka's rule, by which only its settings roll it
		return false
	}
	return active.Size >= minCompactableBytes && float64(active.Size) >= opts.MinDirtyRatio*float64(l.mu.size)
}

// dirtyRange returns the offsets that could be compacted for the first time, and
// whether the options call for a pass.
func (cl *cleaner) dirtyRange(point checkpoint, opts *Options, now time.Time) (from, to int64, due bool) {
	l := cl.log
	from = max(point.Compacted, l.StartOffset())
	var all, dirty int64
	lastStable := l.compactableTo()
	for s, ok := l.sealedAt(0); ok && s.limit <= lastStable; s, ok = l.sealedAt(s.limit) {
		if s.limit > from {
			if opts.MinCompactionLag > 0 && now.Sub(record.Time(s.MaxTime)) < opts.MinCompactionLag {
				break
			}
			dirty += s.Size
			due = due || opts.MaxCompactionLag > 0 && now.Sub(record.Time(s.FirstTime)) > opts.MaxCompactionLag
		}
		all += s.Size
		to = s.limit
	}
	due = due || dirty > 0 && float64(dirty) >= opts.MinDirtyRatio*float64(all)
	return from, to, to >= from && (due || cl.areTombstonesDue(point, now))
}

func (p *compactionPass) run(from, to int64) error {
	l := p.log
	// The recovery point must not name a segment that is about to be replaced.
	if err := p.ifNotTruncated(func() error { return l.commitCheckpoint(func(*checkpoint) {}) }); err != nil {
		return err
	}
	if err := p.mapKeys(from, to); err != nil {
		return err
	}
	l.mu.Lock()
	p.producerEnds = l.mu.producers.RecentOffsets()
	p.epochs = slices.Clone(l.mu.epochs)
	l.mu.Unlock()
	err := p.ifNotTruncated(func() (err error) {
		p.markers, err = l.newMarkerUse(p.end)
		return err
	})
	if err != nil {
		return err
	}

	for at := l.StartOffset(); at < p.end; {
		group, err := p.pinMergeable(at)
		if err != nil {
			return err
		}
		err = p.rewrite(group)
		for i := range group {
			group[i].close()
		}
		if err != nil {
			return err
		}
		at = group[len(group)-1].limit
	}
	return p.ifNotTruncated(func() error {
		return l.checkpoint.updateUnsynced(func(c *checkpoint) { c.Compacted, c.DeleteHorizon = p.end, p.horizon })
	})
}

// ifNotTruncated runs change with files.mu held, unless a truncation may have replaced what the
// pass has read.
func (p *compactionPass) ifNotTruncated(change func() error) error {
	p.log.files.mu.Lock()
	defer p.log.files.mu.Unlock()
	if err := p.log.writable(); err != nil {
		return err
	}
	if p.log.checkpoint.get().Truncations != p.truncations {
		return errLogChanged
	}
	return change()
}

// interrupted returns an error if the pass should stop.
func (p *compactionPass) interrupted() error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	return p.log.writable()
}

// mapKeys reads keys until the map is full. Aborted records and markers replace nothing.
func (p *compactionPass) mapKeys(from, to int64) error {
	p.keys = newKeyMap(to-from, p.log.pool.opts.CompactionBufferBytes/int64(p.log.pool.compactionWorkers()))
	p.start, p.end = from, to
	c := p.log.newCursor(from, to)
	defer c.release()
	return c.each(func(b record.Batch) (bool, error) {
		if err := p.interrupted(); err != nil || b.Control() {
			return true, err
		}
		if aborted, err := p.aborts.isAborted(&c.view, b); aborted || err != nil {
			return true, err
		}
		err := b.Scan(p.opts.MaxDecompressedBytes, func(rec Record) bool {
			if rec.Offset >= from && rec.Key != nil && !p.keys.put(rec.Key, rec.Offset) {
				p.end = rec.Offset
			}
			return p.end == to
		})
		if err != nil {
			err = c.undecodable(b, err)
		}
		return p.end == to, err
	})
}

// pinMergeable pins the segments from an offset on that will fit in one.
func (p *compactionPass) pinMergeable(at int64) (group []segmentView, err error) {
	l := p.log
	if err := l.lockToRead(); err != nil {
		return nil, err
	}
	defer l.mu.Unlock()
	var size int64
	for i := l.mu.find(at); l.mu.segments[i].Base < min(p.end, l.mu.segmentSynced.Base); i++ {
		s := l.mu.segments[i]
		size += s.Size
		if len(group) > 0 && (size > p.opts.SegmentBytes || s.Next-1-group[0].Base > segment.MaxRelativeOffset) {
			break
		}
		group = append(group, l.pinLocked(i))
	}
	if len(group) == 0 {
		return nil, errLogChanged
	}
	return group, nil
}

// filter appends what remains of a batch of a segment to dst. With keepEmpty, its header remains.
func (p *compactionPass) filter(dst []byte, v *segmentView, b record.Batch, keepEmpty bool) ([]byte, error) {
	if b.BaseOffset() >= p.end || b.Control() && p.markers.passMarker(b) {
		return append(dst, b...), nil
	}
	aborted, err := p.aborts.isAborted(v, b)
	if err != nil {
		return dst, err
	}
	opts := record.FilterOptions{MaxDecompressedBytes: p.opts.MaxDecompressedBytes}
	_, carriesSequence := slices.BinarySearch(p.producerEnds, b.LastOffset())
	beginsEpoch := p.epochs.CountUpTo(b.LastOffset()) > p.epochs.CountUpTo(b.BaseOffset()-1)
	opts.KeepEmpty = keepEmpty || carriesSequence || beginsEpoch

	// A tombstone's retention starts only once this pass is certain to remove all that it deletes.
	// An earlier release passed over the keys of transactions, and stamped none of their tombstones.
	horizon, stamped := b.DeleteHorizon()
	unmapped := b.Transactional() && !b.Control() && !stamped && b.LastOffset() < p.start
	canExpire := b.LastOffset() < p.end && !unmapped
	if canExpire && !stamped {
		opts.DeleteHorizon = p.now.Add(p.opts.TombstoneRetention)
		horizon = opts.DeleteHorizon.UnixMilli()
	}
	expired := stamped && p.log.cleaner.mayExpire(horizon, p.now)
	out, err := b.Filter(dst, opts, func(rec Record) bool {
		switch {
		case b.Control(): // which expires as a tombstone does
		case aborted:
			return false
		case rec.Key == nil:
			return true
		case p.keys.replaced(rec.Key, rec.Offset):
			return false
		case rec.Value != nil || !canExpire:
			return true
		}
		if expired {
			return false
		}
		if p.horizon == 0 || horizon < p.horizon {
			p.horizon = horizon
		}
		return true
	})
	if len(out) > len(dst) && !b.Control() {
		p.markers.keepBatch(b)
	}
	return out, err
}
