package importer

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

// The source compacts while it is copied, so a record may be in only one of the logs. That is right
// if a reader of the copy ends with the same value for its key: a later committed record replaces it,
// its transaction aborts, or it is the copy's tombstone. Whatever removed it from the source lay below
// the source's end at the time, so by that offset the matter must be settled.
//
// It is not if the source has removed a tombstone or an abort marker that was never copied. That takes
// delete.retention.ms, and leaves a gap in the copy. After such a delay and such a gap, the whole log
// is compared again.

// unmatchedRecords holds each record that only one log has and that nothing has explained so far. The
// zero value is empty.
type unmatchedRecords struct {
	// byKey is by the hash of the key, and then in order. Only open transactions give a key several.
	byKey map[uint64][]unmatched
	// open holds, by producer, the records that are unmatched or would replace one, until their marker.
	open map[int64][]recordDigest
}

type unmatched struct{ offset, deadline int64 }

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
			u.note(original, originals[0], true, sourceEnd)
			originals = originals[1:]
		case len(originals) == 0 || copies[0].offset < originals[0].offset:
			u.note(copied, copies[0], !copies[0].tombstone, sourceEnd)
			copies = copies[1:]
		case originals[0] != copies[0]:
			return "differs"
		default:
			u.note(copied, copies[0], false, sourceEnd)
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
	marker, ok := b.Marker()
	for _, d := range slices.Backward(u.open[b.ProducerID()]) {
		if ok && !marker.Commit {
			u.drop(d.key, d.offset, d.offset+1)
		} else {
			u.drop(d.key, 0, d.offset)
		}
	}
	delete(u.open, b.ProducerID())
	return true
}

// note takes the next record of either log. It replaces its key's earlier ones once it is committed.
func (u *unmatchedRecords) note(in record.Batch, d recordDigest, isUnmatched bool, deadline int64) {
	earlier := u.byKey[d.key]
	comparedBefore := len(earlier) > 0 && earlier[len(earlier)-1].offset >= d.offset
	if d.keyless || comparedBefore || len(earlier) == 0 && !isUnmatched { // Kafka's compaction drops the keyless
		return
	}
	if u.byKey == nil {
		u.byKey, u.open = map[uint64][]unmatched{}, map[int64][]recordDigest{}
	}
	if in.Transactional() {
		u.open[in.ProducerID()] = append(u.open[in.ProducerID()], d)
	} else {
		delete(u.byKey, d.key)
	}
	if isUnmatched {
		u.byKey[d.key] = append(u.byKey[d.key], unmatched{offset: d.offset, deadline: deadline})
	}
}

// drop removes a key's records from one offset up to another.
func (u *unmatchedRecords) drop(key uint64, from, to int64) {
	all := u.byKey[key]
	byOffset := func(m unmatched, offset int64) int { return cmp.Compare(m.offset, offset) }
	i, _ := slices.BinarySearchFunc(all, from, byOffset)
	j, _ := slices.BinarySearchFunc(all, to, byOffset)
	if j-i == len(all) {
		delete(u.byKey, key)
	} else {
		u.byKey[key] = slices.Delete(all, i, j)
	}
}

func (u *unmatchedRecords) firstOffset() int64 {
	first := int64(math.MaxInt64)
	for _, all := range u.byKey {
		first = min(first, all[0].offset)
	}
	return first
}

// overdue returns the first record that the batches below an offset should have explained.
func (u *unmatchedRecords) overdue(compared int64) (offset int64, found bool) {
	for _, all := range u.byKey {
		if m := all[0]; m.deadline <= compared && (!found || m.offset < offset) {
			offset, found = m.offset, true
		}
	}
	return offset, found
}

// forgetBefore drops the records that retention has deleted.
func (u *unmatchedRecords) forgetBefore(start int64) {
	for key := range u.byKey {
		u.drop(key, 0, start)
	}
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
