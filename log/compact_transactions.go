package log

import (
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
)

// Compaction of transactions.
//
// Compaction stays below the last stable offset, so it knows each record's outcome. A committed
// record is like any other. An aborted one replaces nothing, and is dropped.
//
// Without its marker, a transaction would look open, and the producer's next marker would decide it.
// So a marker stays while anything in the directory could open its transaction: a batch, even an empty
// one, or a snapshot. It also stays while it is all that has its producer's epoch. After that it is
// treated as a tombstone, so that a reader or replica that has seen the batches has time to see it too.

// compactableTo returns the offset below which no transaction can be opened again by a truncation or
// a power failure.
func (l *Log) compactableTo() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	final := l.finalOffsetLocked()
	if l.mu.transactions.IsExact(final) {
		return l.mu.lastStable(final)
	}
	// The log has just been opened. Until the high watermark reaches what was then its end, any
	// transaction may be one whose marker is not replicated.
	if i := slices.IndexFunc(l.mu.segments, mayHaveTransactions); i >= 0 {
		return min(final, l.mu.segments[i].Base)
	}
	return final
}

func mayHaveTransactions(s *logSegment) bool { return s.Txns.State != segment.TxnNone }

// markerUse says which markers are still needed. It is given every batch that stays, in order.
type markerUse struct {
	// opened holds the producers that something has opened a transaction for since their last marker.
	opened map[int64]bool
	// snapshots holds the open transactions of the snapshots that are yet to be reached, in order.
	snapshots []openInSnapshot
	// epochs holds the epoch of each producer that has written no batch in it.
	epochs map[int64]int16
}

type openInSnapshot struct{ offset, producerID int64 }

// newMarkerUse prepares for the batches below an offset. files.mu must be held.
func (l *Log) newMarkerUse(below int64) (*markerUse, error) {
	u := &markerUse{opened: map[int64]bool{}, epochs: map[int64]int16{}}
	l.mu.Lock()
	first := l.mu.segments[0].Base
	needed := slices.ContainsFunc(l.mu.segments, mayHaveTransactions)
	for id, p := range l.mu.producers {
		if needed && p.LastSequence() < 0 {
			u.epochs[id] = p.Epoch()
		}
	}
	l.mu.Unlock()
	if !needed {
		return u, nil
	}
	if err := u.addSnapshot(l.dir, first, segment.ExtProducers); err != nil {
		return nil, err
	}
	for _, offset := range slices.Sorted(slices.Values(l.files.snapshots)) {
		if offset < first || offset >= below {
			continue
		}
		if err := u.addSnapshot(l.dir, offset, segment.ExtSnapshot); err != nil {
			return nil, err
		}
	}
	return u, nil
}

func (u *markerUse) addSnapshot(dir directory, offset int64, ext string) error {
	producers, _, err := dir.readProducers(offset, ext)
	for id, p := range producers {
		if p.TransactionStart >= 0 {
			u.snapshots = append(u.snapshots, openInSnapshot{offset, id})
		}
	}
	return err
}

// keepBatch notes a batch of records that stays.
func (u *markerUse) keepBatch(b record.Batch) {
	if b.Transactional() {
		u.opened[b.ProducerID()] = true
	}
}

// passMarker reports whether a control batch is still needed.
func (u *markerUse) passMarker(b record.Batch) (needed bool) {
	for len(u.snapshots) > 0 && u.snapshots[0].offset <= b.BaseOffset() {
		u.opened[u.snapshots[0].producerID] = true
		u.snapshots = u.snapshots[1:]
	}
	id := b.ProducerID()
	epoch, onlyInMarker := u.epochs[id]
	needed = id < 0 || u.opened[id] || onlyInMarker && epoch == b.ProducerEpoch()
	delete(u.opened, id)
	return needed
}
