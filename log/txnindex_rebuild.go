package log

import (
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// To rebuild a segment's index of aborted transactions, its batches are read with the transactions
// that were open at its base. A producer snapshot usually has those. Otherwise the reading begins at
// the latest earlier segment that has one, or at the first.
//
// A hole may hide markers. The transactions that are open at one are in doubt, and readers of
// committed records stop at them. After the hole the reading goes on as if none were open, which is
// right for every batch from there on.

// txnScan is the state of such a reading.
type txnScan struct {
	open producerstate.Transactions
	// passedHole is set if the state was reached without the batches in some hole.
	passedHole bool
	// doubts has those that no rebuilt index has taken yet.
	doubts []segment.Doubt
}

// rebuildTxnIndexes rebuilds and saves the wanted indexes, unless they have no need of it. files.mu
// must be held, so the list of segments can only grow meanwhile.
func (l *Log) rebuildTxnIndexes(wanted func(*logSegment) bool) error {
	var scan txnScan
	next := 0 // the segment at whose base scan is
	for i := 0; ; i++ {
		l.mu.Lock()
		segments := l.mu.segments
		for i < len(segments) && (!segments[i].Txns.NeedsRebuild() || !wanted(segments[i])) {
			i++
		}
		l.mu.Unlock()
		if i >= len(segments) {
			break
		}
		skipped, err := scan.skipToSnapshot(l.dir, segments[next:i+1])
		if err != nil {
			return err
		}
		for next += skipped; next <= i; next++ {
			if err := l.rebuildTxnIndex(&scan, next); err != nil {
				return err
			}
		}
	}
	if next > 0 && !l.readOnly {
		l.warn("could not save an index of aborted transactions", l.saveTxnIndexes())
	}
	return nil
}

// rebuildStaleTxnIndexes follows a change to the segments. If it fails, a reader will try again, and
// will locate any damage. files.mu must be held.
func (l *Log) rebuildStaleTxnIndexes() {
	err := l.rebuildTxnIndexes(func(s *logSegment) bool { return s.Txns.State == segment.TxnStale })
	l.warn("could not index aborted transactions", err)
}

// skipToSnapshot takes the state at the base of the last of the segments that has a snapshot, and
// returns how many come before it. If none has, it changes nothing.
func (t *txnScan) skipToSnapshot(dir directory, segments []*logSegment) (skipped int, err error) {
	for i, s := range slices.Backward(segments) {
		producers, found, err := dir.readProducers(s.Base, segment.ExtSnapshot)
		if found {
			*t = txnScan{}
			t.open.SetOpen(producers)
		}
		if found || err != nil {
			return i, err
		}
	}
	return 0, nil
}

// readProducers reads a file of producers for the sake of its open transactions.
func (d directory) readProducers(offset int64, ext string) (producers producerstate.Table, found bool, err error) {
	data, err := d.ReadDerived(d.File(offset, ext))
	producers, found = producerstate.DecodeSnapshot(data, offset, 0)
	return producers, found, err
}

// rebuildTxnIndex takes a scan through the i-th segment, and keeps the index if that needs one.
func (l *Log) rebuildTxnIndex(scan *txnScan, i int) error {
	l.mu.Lock()
	if l.mu.closed || l.mu.reloadFailed {
		l.mu.Unlock()
		return ErrClosed
	}
	v := l.pinLocked(i)
	l.mu.Unlock()
	defer v.close()
	if v.Txns.State == segment.TxnNone {
		return nil
	}
	rebuilt, err := scan.read(&v)
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s := v.segment
	if !s.Txns.NeedsRebuild() || !slices.Equal(s.Holes, v.Holes) {
		return nil
	}
	if s.Next > v.Next { // it is the active segment
		rebuilt.State = segment.TxnIndexed
		for appended := range segment.AbortedFrom(s.Txns.Entries, v.Next) {
			rebuilt.Append(appended)
		}
	}
	rebuilt.Doubts, scan.doubts = scan.doubts, nil
	s.Txns = rebuilt
	return nil
}

// read verifies a segment's batches, and returns its index.
func (t *txnScan) read(v *segmentView) (segment.TxnIndex, error) {
	x := segment.TxnIndex{TxnSummary: segment.TxnSummary{State: segment.TxnNone}, Unsaved: true}
	batches := v.scanner(segment.IndexEntry{}, segment.ScanWindow)
	for {
		err := batches.Each(func(b record.Batch) error {
			if b.Transactional() {
				x.State = segment.TxnIndexed
			}
			if aborted, aborts := t.open.Update(b, 0); aborts {
				x.Append(aborted)
			}
			return nil
		})
		hole, known := v.Holes.At(batches.Position)
		if !known || !errors.Is(err, ErrCorrupt) {
			x.Provisional = t.passedHole
			return x, err
		}
		if oldest, ok := t.open.Oldest(); ok {
			t.doubts = append(t.doubts, segment.Doubt{From: oldest.First, Damage: hole.Corruption(v.segment.name)})
		}
		t.open = producerstate.Transactions{}
		t.passedHole = true
		batches.SkipHole(hole)
	}
}

// discardLaterTxnIndexes durably makes stale the indexes of the segments after one whose batches
// are about to change, since transactions that they abort may have begun there. files.mu must be
// held, and the caller must sync the directory.
func (l *Log) discardLaterTxnIndexes(base int64) error {
	var later []*logSegment
	l.mu.Lock()
	for _, s := range l.mu.segments {
		if s.Base > base && s.Txns.State == segment.TxnIndexed {
			s.Txns = segment.StaleTxnIndex()
			later = append(later, s)
		}
	}
	l.mu.Unlock()
	for _, s := range later {
		s.indexFiles.Aborted.Expire()
		if err := l.dir.Remove(s.Base, segment.ExtSummary); err != nil {
			return err
		}
	}
	return nil
}

// forgetProvisionalIndexes follows the filling of a hole.
func (c *contents) forgetProvisionalIndexes() {
	for _, s := range c.segments {
		if s.Txns.Provisional {
			s.Txns = segment.StaleTxnIndex()
		}
	}
}

// saveTxnIndexes saves the rebuilt indexes of the sealed segments whose other indexes are saved
// already. files.mu must be held.
func (l *Log) saveTxnIndexes() error {
	for i := 0; ; i++ {
		l.mu.Lock()
		if i >= len(l.mu.segments)-1 || l.writableLocked() != nil {
			l.mu.Unlock()
			return nil
		}
		s := l.mu.segments[i]
		meta, successor, sums := s.Meta, l.mu.limit(i), s.sums
		due := s.Txns.Unsaved && !s.Txns.Provisional && !s.indexInMemory
		l.mu.Unlock()
		if !due {
			continue
		}
		if err := l.dir.SaveSummary(meta, successor, sums); err != nil {
			return err
		}
		l.mu.Lock()
		s.Txns.Saved(meta.Txns)
		l.mu.Unlock()
	}
}

// copyTxnIndexTo gives a copy of the segment its index, if that can be read. Otherwise the copy's
// stays stale, and is rebuilt when it is opened.
func (v *segmentView) copyTxnIndexTo(out *segment.Meta) {
	if v.Txns.State != segment.TxnIndexed || v.Txns.Provisional {
		return
	}
	_ = v.viewTxnEntries(func(entries []byte) {
		if segment.Checksum(entries) == v.Txns.Sum {
			out.Txns = segment.TxnIndex{TxnSummary: v.Txns.TxnSummary, Entries: slices.Clone(entries)}
		}
	})
}
