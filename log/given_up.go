package log

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// [Repair] sees only one copy of a log, and another replica may have the records that it gives up.
// So it leaves empty batches (fillers) at those offsets, and an empty marker file whose name gives
// the offsets. Any release reads the fillers as a gap. But a log with [Options.OnDamage] treats
// them as a hole, which stops readers until [Log.Replace] has been given whatever the other
// replicas have, even if that is nothing.

// givenUpFormat names a marker file by the first offset and the last.
const givenUpFormat = "%020d.%d.lost"

func givenUpName(offsets Span) string { return fmt.Sprintf(givenUpFormat, offsets.From, offsets.To-1) }

func parseGivenUp(name string) (offsets Span, ok bool) {
	_, err := fmt.Sscanf(name, givenUpFormat, &offsets.From, &offsets.To)
	offsets.To++
	return offsets, err == nil && offsets.From < offsets.To && name == givenUpName(offsets)
}

// withFillers returns the batches of a range of offsets, with an empty batch added for the range's
// last offset and for each at which a leader epoch begins, unless a batch covers it. The epoch
// table then stays as it was.
func withFillers(batches []byte, offsets Span, table epochcache.Table, epochAt func(int64) int32) ([]byte, error) {
	var needed []int64
	for _, e := range table {
		if offsets.From <= e.StartOffset && e.StartOffset < offsets.To-1 {
			needed = append(needed, e.StartOffset)
		}
	}
	var filled []byte
	rest := record.Batch(batches)
	next := offsets.From
	for _, offset := range append(needed, offsets.To-1) {
		for len(rest) > 0 && rest.BaseOffset() <= offset {
			filled = append(filled, rest[:rest.Size()]...)
			next = rest.LastOffset() + 1
			rest = rest[rest.Size():]
		}
		if offset < next {
			continue
		}
		filler, err := emptyBatch(offset, epochAt(offset))
		if err != nil {
			return nil, err
		}
		filled = append(filled, filler...)
		next = offset + 1
	}
	return filled, nil
}

// giveUp extends a salvaged segment over damaged offsets, to just below to. They get the guessed
// leader epoch unless their own is known. All are lost but abort markers: see repair_aborts.go.
func (r *repairer) giveUp(out *replacement, to int64, guessed int32) error {
	last := r.point.trustedEpochs()
	epochAt := func(offset int64) int32 {
		if r.known.Covers(offset) {
			guessed = r.known.At(offset)
		} else if last.Covers(offset) {
			guessed = last.At(offset)
		}
		return guessed
	}
	aborts, err := r.damagedAborts(out, to)
	var producerEpochs map[int64]int16
	if err == nil && len(aborts) > 0 {
		producerEpochs, err = r.producerEpochs(out)
	}
	if err != nil {
		return err
	}
	for _, a := range aborts {
		if err := r.fillLost(out, a.Last, epochAt); err != nil {
			return err
		}
		if err := r.restoreAbort(out, a, epochAt(a.Last), producerEpochs); err != nil {
			return err
		}
	}
	return r.fillLost(out, to, epochAt)
}

// fillLost extends a salvaged segment with fillers, to just below to. The marker file's name is synced
// before the segment is swapped in.
func (r *repairer) fillLost(out *replacement, to int64, epochAt func(int64) int32) error {
	offsets := Span{max(out.Next, r.point.Start), to}
	r.addLost(out.Next, to)
	if out.Next >= to || to-1-out.Base > segment.MaxRelativeOffset {
		return nil
	}
	table := slices.Concat(r.known.Table, r.point.trustedEpochs().Table)
	fillers, err := withFillers(nil, Span{min(offsets.From, to-1), to}, table, epochAt)
	if err != nil {
		return err
	}
	for rest := record.Batch(fillers); len(rest) > 0; rest = rest[rest.Size():] {
		if err := out.append(rest[:rest.Size()]); err != nil {
			return err
		}
	}
	if offsets.From >= offsets.To {
		return nil
	}
	return r.dir.Create(r.dir.Join(givenUpName(offsets)))
}

// markGivenUp makes a hole of each range that has a marker file. It removes the markers of ranges
// that have since been filled, truncated or deleted.
func (ld *loader) markGivenUp() error {
	if !ld.toleratesDamage() {
		return nil
	}
	for _, name := range slices.Sorted(slices.Values(ld.names)) { // the wider first, if two repairs overlap
		offsets, ok := parseGivenUp(name)
		if !ok {
			continue
		}
		marked, err := ld.markFillers(offsets)
		if err == nil && !marked {
			err = ld.dir.RemoveFile(ld.dir.Join(name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// markFillers makes a hole of a range of offsets. It reports false, and does nothing, unless the
// log has only empty batches there.
func (ld *loader) markFillers(offsets Span) (bool, error) {
	from := max(offsets.From, ld.start)
	if from >= offsets.To || offsets.To > ld.active().Next {
		return false, nil
	}
	s := ld.segments[ld.find(from)]
	v := segmentView{Meta: s.Meta, log: ld.log, segment: s, indexInMemory: s.indexInMemory}
	scan, b, err := v.scanFrom(from, segment.SeekWindow, nil)
	position := scan.Position
	for b != nil && b.Size() == record.HeaderSize && b.LastOffset() < offsets.To {
		last := b.LastOffset()
		scan.Skip(b)
		if last == offsets.To-1 {
			h := segment.Hole{Position: position, EndPosition: scan.Position, Span: segment.Span(offsets), Reason: "a repair gave these records up", GivenUp: true}
			s.Holes = s.Holes.With(h)
			ld.damaged = true
			return true, nil
		}
		b, err = scan.Header()
	}
	// Damage there stops readers by itself, and the marker file stays.
	return errors.Is(err, ErrCorrupt), segment.UnlessCorrupt(err)
}

// fillGivenUp puts batches, which may be none, in a hole that a repair left. The offsets that they
// lack become a gap.
func (v *segmentView) fillGivenUp(ctx context.Context, h segment.Hole, batches []byte) error {
	l := v.log
	base := v.Base
	if len(batches) > 0 {
		if v.tombstonesMayBeGone(h) {
			return fmt.Errorf("offsets %d to %d: %w", h.From, h.To-1, ErrCompactedDifferently)
		}
		filled, err := withFillers(batches, Span{max(h.From, v.epochs.From), h.To}, v.epochs.Table, v.epochs.At)
		if err != nil {
			return err
		}
		if err := v.rewriteWithCopy(ctx, h, filled); err != nil {
			return err
		}
	}
	return l.whileSynced(func() error {
		if len(batches) > 0 { // the producers were saved without them
			if err := l.removeDerived(base, h.From); err != nil {
				return err
			}
		}
		if err := l.dir.RemoveFile(l.dir.Join(givenUpName(Span(h.Span)))); err != nil {
			return err
		}
		if err := l.dir.Sync(); err != nil {
			return err
		}
		return l.reloadRepaired()
	})
}
