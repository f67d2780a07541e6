package importer

import (
	"fmt"
	"hash/maphash"
	"maps"
	"math"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// The source compacts while it is copied, so a record may be in only one of the logs. That is right
// if a reader of the copy ends with the same value for its key: a later record replaces it, its
// transaction aborts, or it is the copy's tombstone. Whatever removed it from the source lay below the
// source's end at the time, so by that offset the matter must be settled.
//
// It is not if the source has removed a tombstone or an abort marker that was never copied. That takes
// delete.retention.ms, and leaves a gap in the copy. After such a delay and such a gap, the whole log
// is compared again.

// unmatchedRecords holds, by the hash of its key, each record that only one log has and that nothing
// has explained so far. The zero value is empty.
type unmatchedRecords struct {
	byKey map[uint64]unmatched
	// open holds, by producer, the keys of those whose transaction has yet to end.
	open map[int64][]uint64
}

type unmatched struct {
	offset, deadline int64
	producerID       int64
}

var hashSeed = maphash.MakeSeed()

// mayHaveMissedDeletions is given the copy's batches from p.compared to an offset.
func (p *partition) mayHaveMissedDeletions(copies []record.Batch, to int64) bool {
	if s := p.topic.settings; p.fromStart || !s.compacted || time.Since(p.topic.caughtUp) < s.tombstoneRetention {
		return false
	}
	next := p.compared
	for _, b := range copies {
		if b.BaseOffset() > next || int64(b.Count()) <= b.LastOffset()-b.BaseOffset() {
			return true
		}
		next = b.LastOffset() + 1
	}
	return next < to
}

// compare takes two batches as [partition.compareBatches] does, and says how they differ if
// compaction cannot explain it.
func (u *unmatchedRecords) compare(original, copied record.Batch, same bool, sourceEnd int64) (how string) {
	if original != nil && copied != nil && !same && !sameOrigin(original, copied) {
		return "differs"
	}
	if same && len(u.byKey) == 0 || u.endTransaction(copied) || u.endTransaction(original) {
		return ""
	}
	originals, err := digest(original)
	if err != nil {
		return fmt.Sprintf("cannot be read in the source (%v)", err)
	}
	copies, err := digest(copied)
	if err != nil {
		return fmt.Sprintf("cannot be read in the copy (%v)", err)
	}
	for len(originals)+len(copies) > 0 {
		switch {
		case len(copies) == 0 || len(originals) > 0 && originals[0].offset < copies[0].offset:
			u.add(original, originals[0], sourceEnd)
			originals = originals[1:]
		case len(originals) == 0 || copies[0].offset < originals[0].offset:
			delete(u.byKey, copies[0].key)
			if !copies[0].tombstone {
				u.add(copied, copies[0], sourceEnd)
			}
			copies = copies[1:]
		case originals[0] != copies[0]:
			return "differs"
		default:
			delete(u.byKey, copies[0].key)
			originals, copies = originals[1:], copies[1:]
		}
	}
	return ""
}

// sameOrigin compares what compaction leaves alone in a batch's header.
func sameOrigin(a, b record.Batch) bool {
	markerA, isA := a.Marker()
	markerB, isB := b.Marker()
	return a.ProducerID() == b.ProducerID() && a.ProducerEpoch() == b.ProducerEpoch() && a.LeaderEpoch() <= b.LeaderEpoch() &&
		a.Transactional() == b.Transactional() && a.Control() == b.Control() && (!isA || !isB || markerA == markerB)
}

// endTransaction reports whether b, which may be nil, is a control batch.
func (u *unmatchedRecords) endTransaction(b record.Batch) bool {
	if b == nil || !b.Control() {
		return false
	}
	if marker, ok := b.Marker(); ok && !marker.Commit {
		for _, key := range u.open[b.ProducerID()] {
			if u.byKey[key].producerID == b.ProducerID() {
				delete(u.byKey, key)
			}
		}
	}
	delete(u.open, b.ProducerID())
	return true
}

func (u *unmatchedRecords) add(in record.Batch, d recordDigest, deadline int64) {
	if d.keyless { // which Kafka's compaction drops
		return
	}
	if u.byKey == nil {
		u.byKey, u.open = map[uint64]unmatched{}, map[int64][]uint64{}
	}
	u.byKey[d.key] = unmatched{offset: d.offset, deadline: deadline, producerID: in.ProducerID()}
	if in.Transactional() {
		u.open[in.ProducerID()] = append(u.open[in.ProducerID()], d.key)
	}
}

func (u *unmatchedRecords) firstOffset() int64 {
	first := int64(math.MaxInt64)
	for _, m := range u.byKey {
		first = min(first, m.offset)
	}
	return first
}

// overdue returns the first record that the batches below an offset should have explained.
func (u *unmatchedRecords) overdue(compared int64) (offset int64, found bool) {
	for _, m := range u.byKey {
		if m.deadline <= compared && (!found || m.offset < offset) {
			offset, found = m.offset, true
		}
	}
	return offset, found
}

// forgetBefore drops the records that retention has deleted.
func (u *unmatchedRecords) forgetBefore(start int64) {
	maps.DeleteFunc(u.byKey, func(_ uint64, m unmatched) bool { return m.offset < start })
}

// A recordDigest stands for a record in a comparison.
type recordDigest struct {
	offset, timestamp  int64
	key, rest          uint64
	keyless, tombstone bool
}

// digest takes a batch, or nil.
func digest(b record.Batch) (digests []recordDigest, err error) {
	if b == nil {
		return nil, nil
	}
	err = b.Scan(math.MaxInt32, func(rec record.Record) bool {
		rest := maphash.Bytes(hashSeed, rec.Value)
		for _, h := range rec.Headers {
			rest = maphash.Comparable(hashSeed, [3]uint64{rest, maphash.String(hashSeed, h.Key), maphash.Bytes(hashSeed, h.Value)})
		}
		digests = append(digests, recordDigest{
			offset: rec.Offset, timestamp: record.Timestamp(rec.Time), key: maphash.Bytes(hashSeed, rec.Key), rest: rest,
			keyless: rec.Key == nil, tombstone: rec.Value == nil,
		})
		return true
	})
	return digests, err
}
