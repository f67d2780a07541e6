package sharestatecore

import "slices"

// Large states
//
// A record holds at most maxRecordRanges, and a journal may end after any record.
//
//   - A larger write becomes several updates. Each moves the state forwards, so a prefix of them is a
//     write that has partly taken effect. If it replaces the state, a prefix forgets ranges until the
//     leader repeats it, so at worst their records are delivered again.
//   - A larger snapshot becomes several parts. A replay adds each to the key's ranges, where a whole snapshot
//     replaces them, so a prefix loses nothing. Earlier records are deleted only once all are committed.

// An entry is what the journal says of one key. The fields of [State] have the same meaning here.
type entry struct {
	StateEpoch, LeaderEpoch, WrittenEpoch int32
	StartOffset                           int64
	ranges                                rangeList
	// Kafka's records have these two. No rule depends on them.
	snapshotEpoch int32
	createdMs     int64
}

func (e entry) state() State {
	return State{StateEpoch: e.StateEpoch, LeaderEpoch: e.LeaderEpoch, WrittenEpoch: e.WrittenEpoch, StartOffset: e.StartOffset, Ranges: e.ranges.all()}
}

func (e entry) summary() Summary {
	return Summary{StateEpoch: e.StateEpoch, LeaderEpoch: e.LeaderEpoch, StartOffset: e.StartOffset, Completed: e.ranges.completed}
}

// A change is one record of the journal.
type change struct {
	kind changeKind
	key  Key
	// next is the key's entry after the change, and ranges those that the record holds.
	next   entry
	ranges []Range
	// part counts the records of a snapshot from 1, if it has several.
	part      int32
	writtenMs int64
}

type changeKind int8

const (
	snapshot changeKind = iota
	update
	deletion
)

// snapshotsOf returns the changes that store all of an entry as a key's.
func (s *Shard) snapshotsOf(key Key, next entry) (changes []change) {
	now := s.Now().UnixMilli()
	next.snapshotEpoch = 0
	next.createdMs = now
	if last, ok := s.entries[key]; ok {
		next.snapshotEpoch = last.snapshotEpoch + 1
		next.createdMs = last.createdMs
	}
	parts := recordsOf(next.ranges.all())
	for i, ranges := range parts {
		c := change{kind: snapshot, key: key, next: next, ranges: ranges, writtenMs: now}
		if len(parts) > 1 {
			c.part = int32(i + 1)
		}
		changes = append(changes, c)
	}
	return changes
}

// changesOf returns the changes that merge a write into a key's entry.
func (s *Shard) changesOf(e entry, req WriteRequest) (changes []change) {
	for _, ranges := range recordsOf(disjointIfLarge(req.Ranges)) {
		req.Ranges = ranges
		replaces := e.isReplacedBy(req)
		e = e.merge(req)
		c := change{kind: update, key: req.Key, next: e, ranges: ranges}
		if replaces {
			c = s.snapshotsOf(req.Key, e)[0]
			e = c.next
		}
		changes = append(changes, c)
	}
	return changes
}

// disjointIfLarge keeps the ranges of one record from becoming more than a record's worth once merged.
func disjointIfLarge(ranges []Range) []Range {
	if len(ranges) > maxRecordRanges/2 {
		return disjoint(ranges)
	}
	return ranges
}

// recordsOf divides ranges among at least one record.
func recordsOf(ranges []Range) [][]Range {
	if len(ranges) <= maxRecordRanges {
		return [][]Range{ranges}
	}
	return slices.Collect(slices.Chunk(ranges, maxRecordRanges))
}
