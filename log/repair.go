package log

import (
	"crypto/rand"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/internal/guard/guardfs"
	"github.com/brokerkit/brokerkit/log/internal/epochcache"
	"github.com/brokerkit/brokerkit/log/internal/keyindex"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Repaired is what [Repair] gave up.
type Repaired struct {
	// Lost holds the offsets that may have had records and now have none, in order.
	Lost []Span
	// Kept names the damaged files, which stay in the directory until someone removes them.
	Kept []string
	// Restamped counts the batches whose leader epoch was damaged, and has been put right.
	Restamped int
	// LackedWAL is set if the log was parted from its pool's write-ahead log, or that was damaged.
	// Records after its present end may have been acknowledged, and their offsets will be used again.
	LackedWAL bool
	// Unknown holds the transactions whose outcome the damage has hidden.
	Unknown []UnknownOutcome
}

// Span is the offsets from From to just below To.
type Span struct{ From, To int64 }

// Repair makes a log that gives [ErrCorrupt] open and read again. It verifies every
// batch and keeps each valid one at its offset, those after damage too. A damaged leader
// epoch is put right. The end stays where it is known to have been, so that lost offsets
// are not used twice. The log must not be open.
//
// Another replica may have what is lost. So to an opener with [Options.OnDamage] those offsets
// stay damaged, with [CorruptError.GivenUp] set, until [Log.Replace] settles them.
func Repair(dir string, opts Options) (Repaired, error) {
	if _, err := guardfs.Wrap(opts.FS).Stat(dir); err != nil {
		return Repaired{}, wrap(dir, err)
	}
	p, err := openPrivatePool(dir, opts)
	if err != nil {
		return Repaired{}, wrap(dir, err)
	}
	repaired, err := p.repair(p.dir, opts)
	return repaired, wrap(dir, errors.Join(err, p.shutDown()))
}

// Repair is like the package's [Repair], for the log in the named subdirectory.
func (p *Pool) Repair(name string, opts Options) (repaired Repaired, err error) {
	err = p.withClosed(name, func(dir string) error {
		repaired, err = p.repair(dir, opts)
		return err
	})
	return repaired, err
}

func (p *Pool) repair(dir string, opts Options) (Repaired, error) {
	l, err := p.newLog(dir, opts)
	if err != nil {
		return Repaired{}, err
	}
	if opts.ReadOnly {
		return Repaired{}, ErrReadOnly
	}
	l.mu.closed = true // so that it starts no work in the background
	r := &repairer{loader: loader{log: l, dir: l.dir}, epoch: epochcache.NoEpoch}
	if err := r.run(); err != nil {
		return r.repaired, err
	}
	if _, err := l.load(); err != nil {
		return r.repaired, err
	}
	l.retireAll()
	return r.repaired, nil
}

type repairer struct {
	loader
	repaired Repaired
	// epoch is the leader epoch of the last valid batch.
	epoch int32
	known epochcache.Trusted
	// kafkaStart is where Kafka had the log start, if it has no checkpoint of ours.
	kafkaStart int64
	plan       markerPlan
}

func (r *repairer) run() error {
	for _, step := range []func() error{
		r.readDirectory, r.readKafkaStart, r.recoverOrGiveUpWAL, r.prepareToModify, r.finishCompaction, r.removeDeletedSegments,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	// The log may end sooner afterwards, and its records will have moved.
	if err := keyindex.RemoveManifest(r.dir.Dir); err != nil {
		return err
	}
	known, err := r.trustedEpochs()
	if err != nil {
		return err
	}
	r.known = known
	bases := r.files[segment.ExtLog]
	if len(bases) == 0 || bases[0] > r.point.Start {
		if err := r.dir.Create(r.dir.File(r.point.Start, segment.ExtLog)); err != nil {
			return err
		}
		bases = slices.Insert(bases, 0, r.point.Start)
	}
	if err := r.planMarkers(bases); err != nil {
		return err
	}
	var end int64
	for i, base := range bases {
		if end, err = r.repairSegment(base, successorOf(bases, i)); err != nil {
			return err
		}
	}
	if err := r.repairEpochs(bases, known); err != nil {
		return err
	}
	return r.finish(bases[len(bases)-1], end)
}

// successorOf returns the base of the segment after the i-th, or -1.
func successorOf(bases []int64, i int) int64 {
	if i+1 < len(bases) {
		return bases[i+1]
	}
	return -1
}

// finish begins a new segment at the end, and puts the recovery point there.
func (r *repairer) finish(lastBase, end int64) error {
	if end > lastBase {
		if err := r.dir.Create(r.dir.File(end, segment.ExtLog)); err != nil {
			return err
		}
	}
	if err := r.dir.Sync(); err != nil {
		return err
	}
	return r.log.checkpoint.updateSynced(func(c *checkpoint) {
		c.RecoveryPoint = segment.OffsetPosition{Base: end, Offset: end}
		c.LastEpoch = lastEpoch{}
		c.Start = max(c.Start, min(r.kafkaStart, end))
	})
}

// repairSegment returns the offset that the segment reaches afterwards.
func (r *repairer) repairSegment(base, successor int64) (end int64, err error) {
	scan, f, err := r.dir.scanFile(base, segment.ExtLog)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	knownEnd, err := r.setScanBounds(&scan, base, successor)
	if err != nil {
		return 0, err
	}
	trial := scan
	found := segment.NewMeta(base)
	switch valid, err := r.verify(&trial, &found); {
	case err != nil:
		return 0, err
	case valid && trial.Next >= knownEnd:
		return trial.Next, r.keepValid(found)
	}

	out, err := r.log.newReplacement(base)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, out.close()) }()
	if err := r.salvage(&scan, out, knownEnd); err != nil {
		return 0, err
	}
	return max(out.Next, knownEnd), r.install(out, scan.Size > 0)
}

// keepValid syncs an undamaged segment without its padding. It removes the side files if they do
// not match.
func (r *repairer) keepValid(meta segment.Meta) error {
	saved, ok, err := r.summary(meta.Base)
	if err == nil && ok && !saved.Describes(meta) {
		err = r.dir.RemoveSideFiles(meta.Base)
	}
	if err == nil && r.plan.hasMarkerBelow(meta.Base) { // It may join two transactions that this marker parts.
		err = r.dir.Remove(meta.Base, segment.ExtTxnIndex)
	}
	if err != nil {
		return err
	}
	return r.dir.Truncate(r.dir.File(meta.Base, segment.ExtLog), meta.Size)
}

// verify reports whether a scanner finds nothing but valid batches, and then padding.
func (r *repairer) verify(scan *segment.Scanner, found *segment.Meta) (valid bool, err error) {
	valid = true
	err = scan.Each(func(b record.Batch) error {
		r.epoch = b.LeaderEpoch()
		valid = r.decodes(b) && !r.plan.drops(b)
		if !valid {
			return ErrCorrupt
		}
		found.Add(b, r.log.options().IndexIntervalBytes)
		return nil
	})
	switch {
	case !valid:
		return false, nil
	case errors.Is(err, ErrCorrupt):
		return segment.IsPadding(scan.File, scan.Position, scan.Size)
	}
	return err == nil, err
}

// setScanBounds tells a scanner what is known of its segment, and returns the offset that the
// segment is known to have reached.
func (r *repairer) setScanBounds(scan *segment.Scanner, base, successor int64) (knownEnd int64, err error) {
	saved, ok, err := r.summary(base)
	if err != nil {
		return 0, err
	}
	scan.Limit = base + min(segment.MaxRelativeOffset+1, segment.NoBound-base)
	scan.AfterLogStart = base > r.point.Start
	scan.Contiguous = ok && !saved.Bounds.HasGaps && scan.Size <= saved.Bounds.Size
	if successor >= 0 {
		scan.Limit = min(successor, scan.Limit)
		if ok && saved.Successor == successor {
			// A gap at the end would make a follower's first batch look as if it had moved back.
			scan.Contiguous = scan.Contiguous && (scan.AfterLogStart || saved.Bounds.Next >= successor)
			return min(saved.Bounds.Next, successor), nil
		}
		return successor, nil
	}
	known := segment.OffsetPosition{Base: base, Position: 0, Offset: base}
	if ok {
		known = segment.OffsetPosition{Base: base, Position: saved.Bounds.Size, Offset: saved.Bounds.Next}
	}
	if synced := r.point.RecoveryPoint; synced.Offset > known.Offset && !r.point.Truncating {
		known = synced
	}
	ended := known.Base > base || scan.Size <= known.Position
	if !ended {
		if ended, err = segment.IsPadding(scan.File, known.Position, scan.Size); err != nil {
			return 0, err
		}
	}
	if ended {
		scan.Limit = min(scan.Limit, known.Offset)
	}
	return known.Offset, nil
}

// decodes reports false for a batch whose records readers would report as corrupt.
func (r *repairer) decodes(b record.Batch) bool {
	for _, err := range b.Records(r.log.options().MaxDecompressedBytes) {
		if err != nil {
			return b.Control() || errors.Is(err, record.ErrTooLarge)
		}
	}
	return true
}

// salvage copies the valid batches.
func (r *repairer) salvage(scan *segment.Scanner, out *replacement, knownEnd int64) error {
	err := eachValid(scan, knownEnd, func(b record.Batch, afterDamage bool) (bool, error) {
		if !r.decodes(b) || r.plan.drops(b) {
			return false, nil
		}
		if afterDamage {
			if r.epoch == epochcache.NoEpoch {
				r.epoch = b.LeaderEpoch()
			}
			if err := r.giveUp(out, b.BaseOffset(), r.epoch); err != nil {
				return false, err
			}
		}
		r.epoch = b.LeaderEpoch()
		return true, out.append(b)
	})
	if err != nil {
		return err
	}
	return r.giveUp(out, knownEnd, r.epoch)
}

// eachValid offers take each valid batch, searching for the next after damage. One that it does not take
// counts as damage.
func eachValid(scan *segment.Scanner, knownEnd int64, take func(b record.Batch, afterDamage bool) (bool, error)) error {
	contiguous := scan.Contiguous
	damaged := false
	for scan.Position < scan.Size {
		scan.Contiguous = contiguous && !damaged
		b, err := scan.ReadIfValid()
		if b == nil && err == nil && !scan.Contiguous {
			b, err = scan.ResolveOverlap()
		}
		switch {
		case err != nil:
			return err
		case b == nil:
			scan.Contiguous = false
			scan.AtFirstBatch = false
			damaged = true
			if err := scan.SkipDamage(knownEnd); err != nil {
				return err
			}
			continue
		}
		taken, err := take(b, damaged)
		if err != nil {
			return err
		}
		damaged = !taken
	}
	return nil
}

func (r *repairer) addLost(from, to int64) {
	lost := r.repaired.Lost
	from = max(from, r.point.Start)
	switch {
	case from >= to:
	case len(lost) > 0 && lost[len(lost)-1].To == from:
		lost[len(lost)-1].To = to
	default:
		r.repaired.Lost = append(r.repaired.Lost, Span{from, to})
	}
}

// removeSnapshots removes the producer snapshots if any batch was lost. Otherwise a retry of that
// batch would be taken for a duplicate. Those after a restored marker go too: they may have been saved
// while it could not be read.
func (r *repairer) removeSnapshots() error {
	snapshots := r.files[segment.ExtSnapshot]
	if len(r.repaired.Lost) == 0 {
		snapshots = slices.DeleteFunc(slices.Clone(snapshots), func(offset int64) bool { return !r.plan.hasMarkerBelow(offset) })
	}
	if len(snapshots) == 0 {
		return nil
	}
	if err := r.removeEach(snapshots, segment.ExtSnapshot); err != nil {
		return err
	}
	return r.dir.Sync()
}

// install swaps a salvaged segment in. With keep, the damaged file stays under another name.
func (r *repairer) install(out *replacement, keep bool) error {
	for _, step := range []func() error{out.sync, r.removeSnapshots, out.commit, r.dir.Sync} {
		if err := step(); err != nil {
			return err
		}
	}
	if keep {
		kept := r.dir.File(out.Base, segment.ExtLog+"."+rand.Text()[:8]+".damaged")
		if err := r.dir.FS.Rename(r.dir.File(out.Base, segment.ExtLog), kept); err != nil {
			return err
		}
		r.repaired.Kept = append(r.repaired.Kept, kept)
	}
	return r.dir.CompleteSwap(out.Base, nil)
}
