package log

import (
	"bytes"
	"errors"
	"os"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// replacement is a segment being written to take the place of others.
type replacement struct {
	segment.Meta
	dir      directory
	file     vfs.File
	interval int
	// pending holds the last bytes of the metadata, which are not in the file yet.
	pending []byte
}

func (l *Log) newReplacement(base int64) (*replacement, error) {
	f, err := l.dir.FS.Open(l.dir.File(base, segment.ExtCleaned), os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	return &replacement{Meta: segment.NewMeta(base), dir: l.dir, file: f, interval: l.options().IndexIntervalBytes}, err
}

func (r *replacement) append(b record.Batch) error {
	r.Add(b, r.interval)
	r.pending = append(r.pending, b...)
	if len(r.pending) < segment.ScanWindow {
		return nil
	}
	return r.flush()
}

func (r *replacement) flush() error {
	_, err := r.file.WriteAt(r.pending, r.Size-int64(len(r.pending)))
	r.pending = r.pending[:0]
	return err
}

func (r *replacement) sync() error {
	if err := r.flush(); err != nil {
		return err
	}
	return r.file.Sync()
}

// commit renames the synced file from .cleaned to .swap. Once that name is durable the swap is
// certain, since after a crash the next open completes it.
func (r *replacement) commit() error {
	return r.dir.FS.Rename(r.dir.File(r.Base, segment.ExtCleaned), r.dir.File(r.Base, segment.ExtSwap))
}

// close removes the file unless it was committed.
func (r *replacement) close() error {
	if r.file == nil {
		return nil
	}
	return errors.Join(r.file.Close(), r.dir.Remove(r.Base, segment.ExtCleaned))
}

// rewrite replaces a run of segments with one that holds what remains of them.
func (p *compactionPass) rewrite(group []segmentView) (err error) {
	out, err := p.log.newReplacement(group[0].Base)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, out.close()) }()

	// The last batch stays, if only as a header. It shows a reader where the segment
	// ends, and recovery which segments this one covers.
	var last int64
	for _, v := range group {
		if v.Size > 0 {
			last = v.Next - 1
		}
	}
	changed := len(group) > 1
	var kept []byte
	for i := range group {
		scan := group[i].scanner(segment.IndexEntry{}, segment.ScanWindow)
		err := scan.Each(func(b record.Batch) (err error) {
			if err = p.interrupted(); err == nil {
				kept, err = p.filter(kept[:0], &group[i], b, b.LastOffset() == last)
			}
			changed = changed || !bytes.Equal(kept, b)
			if err != nil || len(kept) == 0 {
				return err
			}
			return out.append(kept)
		})
		if err != nil {
			return err
		}
	}
	if !changed {
		return nil
	}
	if err := out.sync(); err != nil {
		return err
	}
	return p.ifNotTruncated(func() error { return p.log.swap(group, out) })
}

// swap puts a replacement in place of a run of segments, in memory and on disk. files.mu must be
// held.
func (l *Log) swap(group []segmentView, out *replacement) error {
	l.mu.Lock()
	i := slices.Index(l.mu.segments, group[0].segment)
	l.mu.Unlock()
	if i < 0 {
		return errLogChanged
	}
	// After a crash, Kafka might be the one to finish the swap. It would not know to remove our
	// summaries, so they go first.
	var covered []int64
	for _, v := range group {
		covered = append(covered, v.Base)
		if err := l.dir.Remove(v.Base, segment.ExtSummary); err != nil {
			return err
		}
	}
	if err := l.dir.Sync(); err != nil {
		return err
	}
	if err := out.commit(); err != nil {
		return err
	}
	if err := l.dir.Sync(); err != nil {
		return l.fail(err)
	}

	// Until it has its name, the new segment is read through the descriptor that wrote it.
	s := l.newSegment(out.Meta)
	s.indexUnsaved = true
	s.file.Adopt(out.file)
	out.file = nil
	l.mu.Lock()
	l.mu.segments = slices.Concat(l.mu.segments[:i], []*logSegment{s}, l.mu.segments[i+len(group):])
	l.mu.rewrites++
	l.scheduleKeyMaintenanceLocked()
	l.mu.size += s.Size
	for _, v := range group {
		l.mu.size -= v.Size
	}
	l.mu.forgetProvisionalIndexes()
	l.mu.Unlock()
	for i := range group {
		old := group[i].segment
		group[i].close()
		old.retire()
	}
	if err := l.dir.CompleteSwap(out.Base, covered[1:]); err != nil {
		s.heldOpen.Store(true)
		return l.fail(err)
	}
	s.file.Release()
	l.rebuildStaleTxnIndexes()
	l.warn("could not save indexes", errors.Join(l.save(), l.pruneSnapshots()))
	return nil
}
