package log

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// errOvertaken ends work whose segments have been deleted or cut, so that it begins again.
var errOvertaken = errors.New("the log changed meanwhile")

// pass is one round of compaction. It maps the keys of as much of the uncompacted log
// as memory allows, then rewrites every segment up to there, oldest first.
type pass struct {
	log  *Log
	ctx  context.Context
	opts *Options
	now  time.Time
	// cuts is the checkpoint's count when the pass began.
	cuts int64

	keys *keyMap
	// end is the offset up to which keys is complete.
	end int64
	// producerEnds holds the last offsets of the batches that a producer may yet repeat.
	producerEnds []int64
	// epochs names the batches whose headers stay because a leader epoch begins there.
	// A replica that copies this log has nothing else to learn its epochs from.
	epochs epochs
	// horizon is the earliest of any tombstone that was kept, or zero.
	horizon int64
}

// compact runs passes while they are due. Cleaning must be held.
func (l *Log) compact(ctx context.Context, force bool) error {
	for opts := l.options(); opts.Compact; opts = l.options() {
		now := time.Now()
		l.mu.Lock()
		first := l.active().FirstTime
		l.mu.Unlock()
		if first != record.NoTimestamp && opts.MaxCompactionLag > 0 && now.Sub(record.Time(first)) > opts.MaxCompactionLag {
			if err := l.rollAndSync(); err != nil {
				return err
			}
		}
		l.filing.take() // in the middle of a cut, the count is new and the segments are old
		point := l.checkpoint.get()
		from, to, due := l.dirtyRange(point, opts, now)
		l.filing.give()
		if !due && (!force || from >= to) {
			return nil
		}
		p := &pass{log: l, ctx: ctx, opts: opts, now: now, cuts: point.Cuts}
		err := p.run(from, to)
		if errors.Is(err, errOvertaken) || errors.Is(err, ErrOutOfRange) || err != nil && l.checkpoint.get().Cuts != p.cuts {
			continue
		}
		if err != nil || p.end == to {
			return l.examined(err)
		}
		force = true
	}
	return nil
}

// dirtyRange returns the offsets that could be compacted for the first time, and
// whether the options call for a pass.
func (l *Log) dirtyRange(point checkpoint, opts *Options, now time.Time) (from, to int64, due bool) {
	from = max(point.Compacted, l.StartOffset())
	var all, dirty int64
	for s, ok := l.sealedAt(0); ok; s, ok = l.sealedAt(s.limit) {
		if s.limit > from {
			if opts.MinCompactionLag > 0 && now.Sub(record.Time(s.MaxTime)) < opts.MinCompactionLag {
				break
			}
			dirty += s.Size
			due = due || opts.MaxCompactionLag > 0 && now.Sub(record.Time(s.FirstTime)) > opts.MaxCompactionLag
		}
		all, to = all+s.Size, s.limit
	}
	due = due || dirty > 0 && float64(dirty) >= opts.MinDirtyRatio*float64(all)
	return from, to, to >= from && (due || point.Horizon != 0 && point.Horizon <= now.UnixMilli())
}

func (p *pass) run(from, to int64) error {
	l := p.log
	// The recovery point must not name a segment that is about to be replaced.
	if err := p.whileUncut(func() error { return l.commitCheckpoint(func(*checkpoint) {}) }); err != nil {
		return err
	}
	if err := p.mapKeys(from, to); err != nil {
		return err
	}
	l.mu.Lock()
	p.producerEnds, p.epochs = l.producers.recentOffsets(), slices.Clone(l.epochs)
	l.mu.Unlock()

	for at := l.StartOffset(); at < p.end; {
		group, err := p.pinGroup(at)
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
	return p.whileUncut(func() error {
		return l.checkpoint.write(func(c *checkpoint) { c.Compacted, c.Horizon = p.end, p.horizon })
	})
}

// whileUncut changes files, if no truncation has replaced what the pass has read.
func (p *pass) whileUncut(change func() error) error {
	p.log.filing.take()
	defer p.log.filing.give()
	if err := p.log.writable(); err != nil {
		return err
	}
	if p.log.checkpoint.get().Cuts != p.cuts {
		return errOvertaken
	}
	return change()
}

// interrupted lets a long pass notice that it should stop.
func (p *pass) interrupted() error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	return p.log.writable()
}

// mapKeys reads keys until the map is full. A transaction's records replace nothing,
// since it may have been aborted.
func (p *pass) mapKeys(from, to int64) error {
	p.keys, p.end = newKeyMap(to-from, p.log.pool.opts.CompactionBufferBytes), to
	c := p.log.newCursor(from, to)
	defer c.release()
	return c.each(func(b record.Batch) (bool, error) {
		if err := p.interrupted(); err != nil || b.Transactional() || b.Control() {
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

// pinGroup returns the segments from an offset on that will fit in one.
func (p *pass) pinGroup(at int64) (group []view, err error) {
	l := p.log
	if err := l.lockToRead(); err != nil {
		return nil, err
	}
	defer l.mu.Unlock()
	var size int64
	for i := l.find(at); l.segments[i].base < min(p.end, l.synced.Base); i++ {
		s := l.segments[i]
		if size += s.Size; len(group) > 0 && (size > p.opts.SegmentBytes || s.Next-1-group[0].base > maxRelative) {
			break
		}
		group = append(group, l.pinLocked(i))
	}
	if len(group) == 0 {
		return nil, errOvertaken
	}
	return group, nil
}

// filter appends what remains of a batch to dst. With keepEmpty, its header remains.
func (p *pass) filter(dst []byte, b record.Batch, keepEmpty bool) ([]byte, error) {
	if b.Control() || b.BaseOffset() >= p.end {
		return append(dst, b...), nil
	}
	opts := record.FilterOptions{MaxDecompressedBytes: p.opts.MaxDecompressedBytes}
	_, carriesSequence := slices.BinarySearch(p.producerEnds, b.LastOffset())
	beginsEpoch := p.epochs.upTo(b.LastOffset()) > p.epochs.upTo(b.BaseOffset()-1)
	opts.KeepEmpty = keepEmpty || carriesSequence || beginsEpoch

	// A tombstone's time starts to run once all that it deletes is certain to go.
	horizon, stamped := b.DeleteHorizon()
	mortal := b.LastOffset() < p.end && !b.Transactional()
	if mortal && !stamped {
		opts.DeleteHorizon = p.now.Add(p.opts.TombstoneRetention)
		horizon = opts.DeleteHorizon.UnixMilli()
	}
	return b.Filter(dst, opts, func(rec Record) bool {
		switch {
		case rec.Key == nil:
			return true
		case p.keys.replaced(rec.Key, rec.Offset):
			return false
		case rec.Value != nil || !mortal:
			return true
		case stamped && horizon <= p.now.UnixMilli():
			return false
		case p.horizon == 0 || horizon < p.horizon:
			p.horizon = horizon
		}
		return true
	})
}
