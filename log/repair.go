package log

import (
	"cmp"
	"crypto/rand"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Repaired is what [Repair] gave up.
type Repaired struct {
	// Lost holds the offsets that may have had records and now have none, in order.
	Lost []Span
	// Kept names the damaged files, which stay in the directory until someone removes them.
	Kept []string
}

// Span is the offsets from From to just below To.
type Span struct{ From, To int64 }

// Repair makes a log that gives [ErrCorrupt] open and read again. It verifies every
// batch and keeps each sound one at its offset, those after damage too. The end stays
// where it is known to have been, so that lost offsets are not used twice. The log must
// not be open.
func Repair(dir string, opts Options) (Repaired, error) {
	if _, err := cmp.Or(opts.FS, vfs.OS()).Stat(dir); err != nil {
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
}

func (r *repairer) run() error {
	for _, step := range []func() error{r.survey, r.prepare, r.tidy, r.dropDeleted} {
		if err := step(); err != nil {
			return err
		}
	}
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
		var err error
		if end, err = r.repairSegment(base, successor); err != nil {
			return err
		}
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
	return r.log.checkpoint.commit(func(c *checkpoint) { c.Synced = mark{Base: end, Offset: end} })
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
	trial := scan
	switch sound, err := r.verify(&trial); {
	case err != nil:
		return 0, err
	case sound && trial.next >= reach:
		return trial.next, r.dir.shorten(scan.name, trial.position) // which syncs it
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

// verify reports whether a scanner finds nothing but sound batches, and then padding.
func (r *repairer) verify(scan *scanner) (sound bool, err error) {
	sound = true
	err = scan.each(func(b record.Batch) error {
		if r.epoch, sound = b.LeaderEpoch(), r.decodes(b); !sound {
			return ErrCorrupt
		}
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
	scan.dense = ok && !saved.Extent.Gaps && scan.size <= saved.Extent.Size
	if successor >= 0 {
		if scan.limit = successor; ok && saved.Successor == successor {
			return saved.Extent.Next, nil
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
	if scan.limit = base + min(maxRelative+1, noBound-base); ended {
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
		switch {
		case err != nil:
			return err
		case b == nil:
			scan.position, scan.landing, damaged = scan.position+scan.damagedLength(reach), false, true
			continue
		case !r.decodes(b):
			damaged = true
			continue
		case damaged:
			r.lose(out.Next, b.BaseOffset())
		}
		damaged, r.epoch = false, b.LeaderEpoch()
		if err := out.append(b); err != nil {
			return err
		}
	}
	r.lose(out.Next, reach)
	if out.Next >= reach || reach-1-out.base > maxRelative {
		return nil
	}
	// An empty batch carries readers and followers over the lost offsets at the end.
	filler, err := record.AppendBatch(nil, record.BatchOptions{}, Record{})
	if err == nil {
		filler, err = record.Batch(filler).Filter(nil, record.FilterOptions{KeepEmpty: true}, func(Record) bool { return false })
	}
	if err != nil {
		return err
	}
	record.Batch(filler).SetBaseOffset(reach - 1)
	record.Batch(filler).SetLeaderEpoch(r.epoch)
	return out.append(filler)
}

// soundBatch passes and returns the batch at the scanner's position, or nil if no
// sound one begins there.
func (s *scanner) soundBatch() (record.Batch, error) {
	if plausible, err := s.atMagic(); !plausible {
		return nil, err
	}
	b, err := s.header()
	if err == nil && b.BaseOffset() > s.next {
		// Either a gap comes first, or the offset is damaged and the next batch overlaps.
		after := s.past(b)
		if h, _ := after.header(); h != nil && h.BaseOffset() <= b.LastOffset() && h.BaseOffset() > s.next {
			return nil, nil
		}
	}
	if err == nil {
		b, err = s.read(b)
	}
	if errors.Is(err, ErrCorrupt) {
		return nil, nil
	}
	return b, err
}

// damagedLength returns how far to move on from a position where no sound batch begins.
// That is one byte, unless a header there is borne out by what follows its batch: a
// record's value may look like a batch, so the search keeps out of records if it can.
func (s *scanner) damagedLength(reach int64) int64 {
	if plausible, _ := s.atMagic(); !plausible {
		return 1
	}
	h, _ := s.header()
	if h == nil {
		return 1
	}
	after := s.past(h)
	next, _ := after.header()
	if next != nil && next.BaseOffset() == h.LastOffset()+1 {
		return int64(h.Size())
	}
	if h.LastOffset()+1 >= reach {
		if last, _ := isPadding(s.file, after.position, s.size); last {
			return int64(h.Size())
		}
	}
	return 1
}

// atMagic is a quick test of whether a batch could begin at the scanner's position.
func (s *scanner) atMagic() (bool, error) {
	const magicAt, magic = 16, 2
	if s.size-s.position < record.HeaderSize {
		return false, nil
	}
	data, err := s.peek(record.HeaderSize)
	return err == nil && data[magicAt] == magic, err
}

// past returns a scanner for what follows a batch, and does not trust that one's offsets.
func (s *scanner) past(h record.Batch) scanner {
	return scanner{file: s.file, position: s.position + int64(h.Size()), size: s.size, next: s.next, limit: s.limit}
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
