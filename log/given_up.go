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
// leader epoch unless their own is known. All are lost but the markers that are known: see
// repair_markers.go.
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
	lostFrom := out.Next
	for _, m := range r.plan.within(Span{out.Next, to}) {
		if m.offset-out.Base > segment.MaxRelativeOffset {
			break
		}
		if err := r.fill(out, m.offset, epochAt); err != nil {
			return err
		}
		if !m.standIn {
			if err := r.markLost(out, lostFrom, m.offset); err != nil {
				return err
			}
			lostFrom = m.offset + 1
		}
		if err := out.append(m.batch(out, epochAt(m.offset))); err != nil {
			return err
		}
	}
	if err := r.fill(out, to, epochAt); err != nil {
		return err
	}
	return r.markLost(out, lostFrom, to)
}

// fill extends a salvaged segment with fillers, to just below to.
func (r *repairer) fill(out *replacement, to int64, epochAt func(int64) int32) error {
	if out.Next >= to || to-1-out.Base > segment.MaxRelativeOffset {
		return nil
	}
	table := slices.Concat(r.known.Table, r.point.trustedEpochs().Table)
	fillers, err := withFillers(nil, Span{min(max(out.Next, r.point.Start), to-1), to}, table, epochAt)
	if err != nil {
		return err
	}
	for rest := record.Batch(fillers); len(rest) > 0; rest = rest[rest.Size():] {
		if err := out.append(rest[:rest.Size()]); err != nil {
			return err
		}
	}
	return nil
}

// markLost reports offsets as lost, and creates their marker file if the segment reaches them. Its
// name is synced before the segment is swapped in.
func (r *repairer) markLost(out *replacement, from, to int64) error {
	r.addLost(from, to)
	offsets := Span{max(from, r.point.Start), to}
	if offsets.From >= to || out.Next < to {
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
// log has only empty batches and stand-ins for transactions' markers there.
func (ld *loader) markFillers(offsets Span) (bool, error) {
	from := max(offsets.From, ld.start)
	if from >= offsets.To || offsets.To > ld.active().Next {
		return false, nil
	}
	s := ld.segments[ld.find(from)]
	v := segmentView{Meta: s.Meta, log: ld.log, segment: s, indexInMemory: s.indexInMemory}
	scan, b, err := v.scanFrom(from, segment.SeekWindow, nil)
	position := scan.Position
	for b != nil && (b.Size() == record.HeaderSize || b.Control()) && b.LastOffset() < offsets.To {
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
		merged, err := v.keepStandIns(h, batches)
		if err != nil {
			return err
		}
		filled, err := withFillers(merged, Span{max(h.From, v.epochs.From), h.To}, v.epochs.Table, v.epochs.At)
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
