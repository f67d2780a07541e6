package log

import (
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// A log with [Options.OnDamage] opens in spite of damaged batches, and each run of them becomes a
// hole. It does so only if its end offset and its leader epochs are certain, because a replica's
// safety rests on those.

func (ld *loader) toleratesDamage() bool { return ld.log.options().OnDamage != nil }

// knownEpochs returns the epochs that can be trusted before the epoch file is read.
func (ld *loader) knownEpochs() epochcache.Trusted {
	if known := ld.log.files.epochsBeforeRepair; known.From != 0 || known.To != 0 {
		return known
	}
	return ld.point.trustedEpochs()
}

// indexSkippingDamage adds a scanner's remaining batches to a segment's metadata. If the options
// allow, it records damage as a hole and goes on, unless that damage may be a torn tail.
func (ld *loader) indexSkippingDamage(s *logSegment, scan *segment.Scanner) error {
	scan.Epochs = ld.knownEpochs()
	for {
		err := scan.IndexInto(&s.Meta, ld.log.options().IndexIntervalBytes)
		damage, ok := errors.AsType[*CorruptError](err)
		if !ok || scan.MayBeTorn || !ld.toleratesDamage() || len(s.Holes) >= maxHoles {
			return err
		}
		if n, _ := s.ReadAt(make([]byte, 1), scan.Size-1); n == 0 {
			return err // a file that is short has lost its end
		}
		h, measureErr := scan.MeasureHole(damage.Reason, func(int64) (int64, error) { return scan.Size, nil })
		if measureErr != nil || h.To <= h.From {
			return errors.Join(err, measureErr)
		}
		s.AddHole(s.unreadable.Explain(h))
		scan.SkipHole(h)
		ld.damaged = true
	}
}

// keepSummary takes the result of scanning the part of a segment that a summary and a valid index
// describe. If the scan met holes, it uses the summary and that index in place of what it built,
// since they cover the damaged batches too.
func (ld *loader) keepSummary(s *logSegment, saved segment.Summary, x segment.Index, err error) error {
	if err != nil || len(s.Holes) == 0 {
		return err
	}
	s.Bounds = saved.Bounds
	s.Index = x
	s.LastPosition = 0
	for i := range s.Holes {
		s.Holes[i].Unindexed = false
	}
	return nil
}

// nextToReplay takes what [segment.Scanner.Header] returned. If that is the error for a known hole,
// it assigns the hole's epoch and skips it. It returns the next header, or nil at the end.
func (ld *loader) nextToReplay(scan *segment.Scanner, h record.Batch, err error) (record.Batch, error) {
	for err != nil {
		damaged, known := scan.Holes.At(scan.Position)
		if !known || !ld.assignEpochOfHole(scan, damaged) {
			return nil, err
		}
		scan.SkipHole(damaged)
		h, err = scan.Header()
	}
	return h, nil
}

// assignEpochOfHole adds the leader epochs of a hole's offsets to the table. It reports false if
// they are in doubt.
func (ld *loader) assignEpochOfHole(scan *segment.Scanner, h segment.Hole) bool {
	if h.To <= ld.start {
		return true
	}
	known := ld.knownEpochs()
	first := max(h.From, ld.start)
	if known.Covers(h.To-1) && (known.Covers(first) || known.At(known.From) == ld.epochs.Last()) {
		ld.epochs.Assign(known.At(first), h.From)
		for _, e := range known.Table[:known.CountUpTo(h.To-1)] {
			ld.epochs.Assign(e.Epoch, max(e.StartOffset, h.From))
		}
		return true
	}
	before := ld.epochs.Last()
	after, followed := scan.EpochAt(h.EndPosition)
	if followed && after == before {
		return true
	}
	// If the hole is one batch whose damage lies elsewhere, its header has the epoch.
	probe := scan.Fork(h.Position)
	data, err := probe.Peek(record.HeaderSize)
	if err != nil {
		return false
	}
	header := record.Batch(data)
	epoch := header.LeaderEpoch()
	hasMagic := data[segment.MagicPosition] == segment.Magic
	framed := hasMagic && int64(header.Size()) == h.EndPosition-h.Position
	if !framed && probe.VerifyChecksum(h.EndPosition-h.Position) != nil || epoch < before || followed && epoch > after {
		return false
	}
	// The magic byte lies next to the epoch, so what damaged one may have damaged both.
	if !hasMagic && epoch != before && (!followed || epoch != after) {
		return false
	}
	ld.epochs.Assign(epoch, h.From)
	return true
}

// correctEpoch is for a batch whose leader epoch is below that of the batch before it, whose base
// offset is previous. One of the two is damaged. If their neighbours show which, it corrects the
// table and reports true. A reader then finds that the damaged batch disagrees with the table.
func (ld *loader) correctEpoch(scan *segment.Scanner, h record.Batch, previous int64) bool {
	after, followed := scan.EpochAt(scan.Position + int64(h.Size()))
	if !followed || !ld.toleratesDamage() || len(ld.epochs) == 0 {
		return false
	}
	earlier := ld.epochs[:len(ld.epochs)-1]
	last := ld.epochs[len(ld.epochs)-1]
	if last.StartOffset != previous || h.LeaderEpoch() != earlier.Last() {
		return after == last.Epoch
	}
	if after < h.LeaderEpoch() || after >= last.Epoch {
		return false
	}
	ld.epochs = slices.Clip(earlier)
	return true
}
