package log

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/zerocopy"
)

// The index of aborted transactions.
//
// As in Kafka, a transaction is listed by the segment that has its abort marker, which may be later
// than those with its records. The active segment's index is in memory, and a sealed one's is in its
// .txnindex. The summary has that file's checksum, and enough of its contents for most lookups to
// pass it by. A segment with no transactional batch needs no lookup at all.
//
// Only an append adds an entry. Whatever else makes or changes a segment (recovery, truncation,
// compaction, repair) leaves its index stale if it has aborts, and txnindex_rebuild.go has the one
// way to rebuild it.
//
// Compaction drops an aborted transaction's records, and then its entry. A reader that has pinned
// the old segment would take those records for committed. So a lookup names the segment that was
// read, and fails with errLogChanged if that has left the log. Compaction goes from oldest to newest,
// so while a segment is in the log, the entries for its records are too.

// AbortedTransaction says that a producer's transactional batches from First on were aborted by
// the marker at Last.
type AbortedTransaction struct{ ProducerID, First, Last int64 }

// ReadCommitted is [Log.Read] for a consumer of committed records. It stops at the last stable
// offset, and also returns the aborted transactions that overlap the region, in the order of their
// markers. The region has their batches, and the consumer must skip them.
//
// If damage may hide a transaction's marker, reading that transaction gives the [CorruptError].
func (l *Log) ReadCommitted(from, limit int64, maxBytes int, atLeastOne bool) (region zerocopy.Region, next int64, aborted []AbortedTransaction, err error) {
	l.tryRefresh()
	buffer := seekBuffer()
	defer releaseBuffer(buffer)
	err = l.retryIfTruncated(func() error {
		for limit := limit; ; {
			region.Close()
			var read *logSegment
			region, next, read, err = l.read(from, limit, maxBytes, atLeastOne, *buffer)
			aborted = nil
			if read == nil {
				return err
			}
			found, err := l.findAborted(read, Span{from, next})
			switch {
			case errors.Is(err, errLogChanged):
			case err != nil || found.decidedTo == next:
				aborted = found.aborted
				return err
			default:
				limit = found.decidedTo
			}
		}
	})
	if err != nil {
		region.Close()
		return zerocopy.Region{}, from, nil, err
	}
	return region, next, aborted, nil
}

// outcomes is the aborted transactions that overlap some offsets. Below decidedTo, the rest were
// committed.
type outcomes struct {
	aborted   []AbortedTransaction
	decidedTo int64
}

// findAborted returns the outcomes for offsets in one segment. The caller must hold no lock after
// cleaner.mu.
func (l *Log) findAborted(read *logSegment, offsets Span) (outcomes, error) {
	const mostRebuilds = 3 // of one index, whose file the disk may never give back
	rebuilds := map[*logSegment]int{}
	for {
		views, stale, decidedTo, err := l.pinTxnIndexes(read, offsets)
		found := outcomes{decidedTo: decidedTo}
		for i := range views {
			if v := &views[i]; err == nil && stale == nil {
				if err = v.addOutcomes(&found, offsets.From); errors.Is(err, segment.ErrBadIndex) {
					stale, err = v.segment, nil
					v.markTxnIndexStale()
				}
			}
			views[i].close()
		}
		if err != nil || stale == nil || stale == read && l.lacksTransactions(read, Span{offsets.From, decidedTo}) {
			return found, err
		}
		rebuilds[stale]++
		if rebuilds[stale] > mostRebuilds {
			return outcomes{}, fmt.Errorf("%s: %w", l.dir.File(stale.Base, segment.ExtTxnIndex), segment.ErrBadIndex)
		}
		l.files.mu.Lock()
		err = l.rebuildTxnIndexes(func(s *logSegment) bool { return s == stale })
		l.files.mu.Unlock()
		if err != nil {
			return outcomes{}, err
		}
	}
}

// lacksTransactions reports whether the headers of a segment's batches at some offsets show that none
// is transactional. That spares the reader a rebuild, which reads the whole segment.
func (l *Log) lacksTransactions(read *logSegment, offsets Span) bool {
	v, err := l.pin(offsets.From)
	defer v.close()
	if err != nil || v.segment != read {
		return false
	}
	buffer := seekBuffer()
	defer releaseBuffer(buffer)
	scan, h, err := v.scanFrom(offsets.From, segment.SeekWindow, *buffer)
	for h != nil && h.BaseOffset() < offsets.To {
		if h.Transactional() {
			return false
		}
		scan.Skip(h)
		h, err = scan.Header()
	}
	return err == nil
}

// pinTxnIndexes pins the segments whose indexes may have a transaction that overlaps the offsets. If
// it meets one that must be rebuilt first, it returns that as stale.
func (l *Log) pinTxnIndexes(read *logSegment, offsets Span) (views []segmentView, stale *logSegment, decidedTo int64, err error) {
	if err := l.lockToRead(); err != nil {
		return nil, nil, 0, err
	}
	defer l.mu.Unlock()
	i := l.mu.find(read.Base)
	if l.mu.segments[i] != read {
		return nil, nil, 0, errLogChanged
	}
	decidedTo = max(offsets.From, min(offsets.To, l.mu.lastStable(l.mu.active().Next)))
	if read.Txns.State == segment.TxnNone {
		return nil, nil, decidedTo, nil
	}
	for ; i < len(l.mu.segments); i++ {
		x := &l.mu.segments[i].Txns
		if x.NeedsRebuild() {
			return views, l.mu.segments[i], decidedTo, nil
		}
		if x.Count > 0 && x.Earliest < decidedTo || len(x.Doubts) > 0 {
			views = append(views, l.pinLocked(i))
		}
		if x.Count > 0 && x.LastStable >= decidedTo {
			break
		}
	}
	return views, nil, decidedTo, nil
}

// usualAborts is how many a lookup makes room for once it has met one.
const usualAborts = 128

// addOutcomes adds what the segment's index says of the offsets from one on. It gives
// [segment.ErrBadIndex] if that index must be rebuilt.
func (v *segmentView) addOutcomes(found *outcomes, from int64) error {
	for _, doubt := range v.Txns.Doubts {
		switch {
		case doubt.Damage.Offsets.From <= from:
		case doubt.From <= from:
			damage := doubt.Damage
			damage.Reason = fmt.Sprintf("%s, and may hide the end of a transaction that includes offset %d", damage.Reason, doubt.From)
			return newCorruptError(damage)
		default:
			found.decidedTo = min(found.decidedTo, doubt.From)
		}
	}
	return v.viewTxnEntries(func(entries []byte) {
		for a := range segment.AbortedFrom(entries, from) {
			if a.First < found.decidedTo {
				if found.aborted == nil {
					found.aborted = make([]AbortedTransaction, 0, min(v.Txns.Count, usualAborts))
				}
				found.aborted = append(found.aborted, AbortedTransaction{a.ProducerID, a.First, a.Last})
			}
			if a.LastStable >= found.decidedTo {
				return
			}
		}
	})
}

// viewTxnEntries calls read with the index's entries, which are valid only during the call.
func (v *segmentView) viewTxnEntries(read func([]byte)) error {
	if v.Txns.Count == 0 || v.Txns.Entries != nil {
		read(v.Txns.Entries)
		return nil
	}
	return viewIndexFile(trustPeriod, &v.segment.indexFiles.Aborted, read)
}

func (v *segmentView) markTxnIndexStale() {
	v.segment.indexFiles.Aborted.Expire()
	v.log.mu.Lock()
	defer v.log.mu.Unlock()
	if v.segment.Txns.Entries == nil { // else another reader has rebuilt it
		v.segment.Txns = segment.StaleTxnIndex()
	}
}

func (l *Log) openTxnIndex(s *logSegment) (segment.IndexFile, error) {
	l.mu.Lock()
	sum := s.Txns.Sum
	l.mu.Unlock()
	return l.dir.OpenIndexFile(l.dir.File(s.Base, segment.ExtTxnIndex), sum)
}

// outcomeWindow is how many offsets an [abortFilter] looks up at once, which bounds its memory.
const outcomeWindow = 1 << 16

// errUndecided means that a batch is not below the last stable offset, which a truncation can lower.
var errUndecided = fmt.Errorf("%w: a transaction is open again", errLogChanged)

// abortFilter tells a reader that goes through batches in order which of them were aborted. The zero
// value is ready to use.
type abortFilter struct {
	// aborted has the transactions that overlap the window in that segment, in order, by producer.
	segment *logSegment
	window  Span
	aborted map[int64][]AbortedTransaction
}

// isAborted takes a batch that was read from a pinned segment.
func (f *abortFilter) isAborted(v *segmentView, b record.Batch) (bool, error) {
	if !b.Transactional() || b.Control() {
		return false, nil
	}
	offset := b.LastOffset()
	if f.segment != v.segment || offset < f.window.From || offset >= f.window.To {
		if err := f.lookUp(v, offset); err != nil {
			return false, err
		}
	}
	own := f.aborted[b.ProducerID()]
	i, _ := slices.BinarySearchFunc(own, offset, func(a AbortedTransaction, offset int64) int { return cmp.Compare(a.Last, offset) })
	return i < len(own) && own[i].First <= offset, nil
}

func (f *abortFilter) lookUp(v *segmentView, from int64) error {
	found, err := v.log.findAborted(v.segment, Span{from, from + min(outcomeWindow, v.Next-from)})
	if err != nil {
		return err
	}
	if found.decidedTo <= from {
		return errUndecided
	}
	*f = abortFilter{segment: v.segment, window: Span{from, found.decidedTo}}
	if len(found.aborted) > 0 {
		f.aborted = map[int64][]AbortedTransaction{}
	}
	for _, a := range found.aborted {
		f.aborted[a.ProducerID] = append(f.aborted[a.ProducerID], a)
	}
	return nil
}
