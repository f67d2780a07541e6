package log

import (
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/log/record"
)

// A log with [Options.OnDamage] opens in spite of damaged batches, so long as its end and its
// leader epochs are certain: a replica's safety rests on those. Each becomes a hole.

func (ld *loader) toleratesDamage() bool { return ld.log.options().OnDamage != nil }

// knownEpochs returns what is known of the epochs before the table is read.
func (ld *loader) knownEpochs() attested {
	if known := ld.log.knownEpochs; known.Span != (Span{}) {
		return known
	}
	return ld.point.attestedEpochs()
}

// indexAround adds a scanner's remaining batches to a segment's outline. Unless they may be
// torn, it goes on past damage if the options allow.
func (ld *loader) indexAround(s *segment, scan *scanner) error {
	scan.epochs = ld.knownEpochs()
	for {
		err := scan.indexInto(&s.outline, ld.log.options().IndexIntervalBytes)
		damage, ok := errors.AsType[*CorruptError](err)
		if !ok || scan.mayBeTorn || !ld.toleratesDamage() || len(s.holes) >= maxHoles {
			return err
		}
		if n, _ := s.ReadAt(make([]byte, 1), scan.size-1); n == 0 {
			return err // a file that is short has lost its end
		}
		h, measureErr := scan.measure(damage.Reason, func(int64) (int64, error) { return scan.size, nil })
		if measureErr != nil || h.To <= h.From {
			return errors.Join(err, measureErr)
		}
		s.addHole(s.unreadable.explain(h))
		scan.pass(h)
		ld.damaged = true
	}
}

// keepSummary takes the error from reading the part of a segment that a summary and a sound
// index describe. If that met damage, it puts those in place of what was read.
func (ld *loader) keepSummary(s *segment, saved summary, x index, err error) error {
	if err != nil || len(s.holes) == 0 {
		return err
	}
	s.extent, s.index, s.lastPosition = saved.Extent, x, 0
	for i := range s.holes {
		s.holes[i].unindexed = false
	}
	return nil
}

// nextToReplay returns the next header, or nil at the end. It passes holes and notes their
// epochs. h and err are what the scanner returned.
func (ld *loader) nextToReplay(scan *scanner, h record.Batch, err error) (record.Batch, error) {
	for err != nil {
		damaged, known := scan.holes.at(scan.position)
		if !known || !ld.noteEpochOf(scan, damaged) {
			return nil, err
		}
		scan.pass(damaged)
		h, err = scan.header()
	}
	return h, nil
}

// noteEpochOf reports false if the leader epoch of the hole at the scanner is in doubt.
func (ld *loader) noteEpochOf(scan *scanner, h hole) bool {
	if h.To <= ld.start {
		return true
	}
	known, first := ld.knownEpochs(), max(h.From, ld.start)
	if known.covers(h.To-1) && (known.covers(first) || known.at(known.From) == ld.epochs.last()) {
		ld.epochs.note(known.at(first), h.From)
		for _, e := range known.epochs[:known.upTo(h.To-1)] {
			ld.epochs.note(e.epoch, max(e.offset, h.From))
		}
		return true
	}
	before := ld.epochs.last()
	after, followed := scan.epochAt(h.end)
	if followed && after == before {
		return true
	}
	// If the hole is one batch whose damage lies elsewhere, its header has the epoch.
	probe := scan.fork(h.position)
	data, err := probe.peek(record.HeaderSize)
	if err != nil {
		return false
	}
	header := record.Batch(data)
	epoch, hasMagic := header.LeaderEpoch(), data[magicAt] == magic
	framed := hasMagic && int64(header.Size()) == h.end-h.position
	if !framed && probe.checkSum(h.end-h.position) != nil || epoch < before || followed && epoch > after {
		return false
	}
	// The magic byte lies next to the epoch, so what damaged one may have damaged both.
	if !hasMagic && epoch != before && (!followed || epoch != after) {
		return false
	}
	ld.epochs.note(epoch, h.From)
	return true
}

// correctEpoch is for a batch whose leader epoch is below that of the batch before, which
// began at an offset. If their neighbours show which of the two is damaged, it puts the table
// right and reports true. A reader then finds that batch at odds with the table.
func (ld *loader) correctEpoch(scan *scanner, h record.Batch, previous int64) bool {
	after, followed := scan.epochAt(scan.position + int64(h.Size()))
	if !followed || !ld.toleratesDamage() || len(ld.epochs) == 0 {
		return false
	}
	earlier, last := ld.epochs[:len(ld.epochs)-1], ld.epochs[len(ld.epochs)-1]
	if last.offset != previous || h.LeaderEpoch() != earlier.last() {
		return after == last.epoch
	}
	if after < h.LeaderEpoch() || after >= last.epoch {
		return false
	}
	ld.epochs = slices.Clip(earlier)
	return true
}

// epochAt returns the leader epoch of the batch at a position, if one begins there.
func (s *scanner) epochAt(position int64) (epoch int32, found bool) {
	if _, damaged := s.holes.at(position); damaged || s.size-position < record.HeaderSize {
		return 0, false
	}
	data, err := s.fork(position).peek(record.HeaderSize)
	if err != nil {
		return 0, false
	}
	return record.Batch(data).LeaderEpoch(), true
}
