package log

import (
	"crypto/rand"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/internal/guard/guardfs"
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
}

// Span is the offsets from From to just below To.
type Span struct{ From, To int64 }

// Repair makes a log that gives [ErrCorrupt] open and read again. It verifies every
// batch and keeps each sound one at its offset, those after damage too. A damaged leader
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
	l.closed = true // so that it starts no work in the background
	r := &repairer{loader: loader{log: l, dir: l.dir}, epoch: noEpoch}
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
	// epoch is the leader epoch of the last sound batch.
	epoch int32
	known attested
}

func (r *repairer) run() error {
	for _, step := range []func() error{r.survey, r.prepare, r.tidy, r.dropDeleted} {
		if err := step(); err != nil {
			return err
		}
	}
	known, err := r.attestedEpochs()
	if err != nil {
		return err
	}
	r.known = known
	bases := r.files[extLog]
	if len(bases) == 0 || bases[0] > r.point.Start {
		if err := r.dir.create(r.dir.file(r.point.Start, extLog)); err != nil {
			return err
		}
		bases = slices.Insert(bases, 0, r.point.Start)
	}
	var end int64
	for i, base := range bases {
		successor := int64(-1)
		if i+1 < len(bases) {
			successor = bases[i+1]
		}
		if end, err = r.repairSegment(base, successor); err != nil {
			return err
		}
	}
	if err := r.repairEpochs(bases, known); err != nil {
		return err
	}
	return r.conclude(bases[len(bases)-1], end)
}

// conclude begins a new segment at the end, and puts the recovery point there.
func (r *repairer) conclude(lastBase, end int64) error {
	if end > lastBase {
		if err := r.dir.create(r.dir.file(end, extLog)); err != nil {
			return err
		}
	}
	if err := r.dir.sync(); err != nil {
		return err
	}
	return r.log.checkpoint.commit(func(c *checkpoint) { c.Synced, c.LastEpoch = mark{Base: end, Offset: end}, lastEpoch{} })
}

// repairSegment returns the offset that the segment reaches afterwards.
func (r *repairer) repairSegment(base, successor int64) (end int64, err error) {
	scan, f, err := r.dir.scanFile(base, extLog)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	reach, err := r.expect(&scan, base, successor)
	if err != nil {
		return 0, err
	}
	trial, found := scan, newOutline(base)
	switch sound, err := r.verify(&trial, &found); {
	case err != nil:
		return 0, err
	case sound && trial.next >= reach:
		return trial.next, r.keepSound(found)
	}

	out, err := r.log.newReplacement(base)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, out.close()) }()
	if err := r.salvage(&scan, out, reach); err != nil {
		return 0, err
	}
	return max(out.Next, reach), r.install(out, scan.size > 0)
}

// keepSound syncs a sound segment without its padding, and removes what misdescribes it.
func (r *repairer) keepSound(o outline) error {
	saved, ok, err := r.summary(o.base)
	if err == nil && ok && !saved.describes(o) {
		err = r.dir.removeIndexes(o.base)
	}
	if err != nil {
		return err
	}
	return r.dir.shorten(r.dir.file(o.base, extLog), o.Size)
}

// verify reports whether a scanner finds nothing but sound batches, and then padding.
func (r *repairer) verify(scan *scanner, found *outline) (sound bool, err error) {
	sound = true
	err = scan.each(func(b record.Batch) error {
		if r.epoch, sound = b.LeaderEpoch(), r.decodes(b); !sound {
			return ErrCorrupt
		}
		found.add(b, r.log.options().IndexIntervalBytes)
		return nil
	})
	switch {
	case !sound:
		return false, nil
	case errors.Is(err, ErrCorrupt):
		return isPadding(scan.file, scan.position, scan.size)
	}
	return err == nil, err
}

// expect tells a scanner what is known of its segment, and returns the offset that the
// segment had reached.
func (r *repairer) expect(scan *scanner, base, successor int64) (reach int64, err error) {
	saved, ok, err := r.summary(base)
	if err != nil {
		return 0, err
	}
	scan.limit = base + min(maxRelative+1, noBound-base)
	scan.inner = base > r.point.Start
	scan.dense = ok && !saved.Extent.Gaps && scan.size <= saved.Extent.Size
	if successor >= 0 {
		if scan.limit = min(successor, scan.limit); ok && saved.Successor == successor {
			// A gap at the end would make a follower's first batch look as if it had moved back.
			scan.dense = scan.dense && (scan.inner || saved.Extent.Next >= successor)
			return min(saved.Extent.Next, successor), nil
		}
		return successor, nil
	}
	known := mark{base, 0, base}
	if ok {
		known = mark{base, saved.Extent.Size, saved.Extent.Next}
	}
	if synced := r.point.Synced; synced.Offset > known.Offset && !r.point.Cutting {
		known = synced
	}
	ended := known.Base > base || scan.size <= known.Position
	if !ended {
		if ended, err = isPadding(scan.file, known.Position, scan.size); err != nil {
			return 0, err
		}
	}
	if ended {
		scan.limit = min(scan.limit, known.Offset)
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

// salvage copies the sound batches, searching for the next after damage.
func (r *repairer) salvage(scan *scanner, out *replacement, reach int64) error {
	dense, damaged := scan.dense, false
	for scan.position < scan.size {
		scan.dense = dense && !damaged
		b, err := scan.soundBatch()
		if b == nil && err == nil && !scan.dense {
			b, err = scan.arbitrate()
		}
		switch {
		case err != nil:
			return err
		case b == nil:
			scan.dense, scan.landing, damaged = false, false, true
			if err := scan.passDamage(reach); err != nil {
				return err
			}
			continue
		case !r.decodes(b):
			damaged = true
			continue
		case damaged:
			if r.epoch == noEpoch {
				r.epoch = b.LeaderEpoch()
			}
			if err := r.giveUp(out, b.BaseOffset(), r.epoch); err != nil {
				return err
			}
		}
		damaged, r.epoch = false, b.LeaderEpoch()
		if err := out.append(b); err != nil {
			return err
		}
	}
	return r.giveUp(out, reach, r.epoch)
}

func (r *repairer) lose(from, to int64) {
	lost := r.repaired.Lost
	switch from = max(from, r.point.Start); {
	case from >= to:
	case len(lost) > 0 && lost[len(lost)-1].To == from:
		lost[len(lost)-1].To = to
	default:
		r.repaired.Lost = append(r.repaired.Lost, Span{from, to})
	}
}

// forgetProducers keeps a lost batch from being taken for written when it is sent again.
func (r *repairer) forgetProducers() error {
	if len(r.repaired.Lost) == 0 {
		return nil
	}
	if err := r.removeEach(r.files[extSnapshot], extSnapshot); err != nil {
		return err
	}
	return r.dir.sync()
}

// install swaps a salvaged segment in, and can keep the damaged one under another name.
func (r *repairer) install(out *replacement, keep bool) error {
	for _, step := range []func() error{out.sync, r.forgetProducers, out.commit, r.dir.sync} {
		if err := step(); err != nil {
			return err
		}
	}
	if keep {
		kept := r.dir.file(out.base, extLog+"."+rand.Text()[:8]+".damaged")
		if err := r.dir.fs.Rename(r.dir.file(out.base, extLog), kept); err != nil {
			return err
		}
		r.repaired.Kept = append(r.repaired.Kept, kept)
	}
	return r.dir.completeSwap(out.base, nil)
}
