package coordinatorcore

import (
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// An offsetStore holds one group's committed and pending offsets, and counts their memory. It knows nothing
// of members or generations, so any kind of group can have one. Who may commit, and when an
// offset expires, is for the group to decide.
type offsetStore struct {
	byPartition map[brokerkit.TopicPartition]*offsetAndMetadata
	// pending has the offsets of open transactions, in the order of the journal. It may be nil.
	pending map[brokerkit.TopicPartition][]pendingOffset
	// shardUsage is the shard's total, which put and delete keep up to date.
	shardUsage *Usage
	// deletions counts the entries deleted since the maps were last repacked.
	deletions int
}

// An offsetAndMetadata is an [Offset] without its partition, in half the memory.
type offsetAndMetadata struct {
	topicID            brokerkit.TopicID
	offset             int64
	committed, expires int64 // in Unix milliseconds, as the journal has them
	metadata           string
	leaderEpoch        int32
}

func (v *offsetAndMetadata) toOffset(tp brokerkit.TopicPartition) Offset {
	return Offset{
		TopicPartition: tp, TopicID: v.topicID, Offset: v.offset, LeaderEpoch: v.leaderEpoch,
		Metadata: v.metadata, Committed: fromMillis(v.committed), Expires: fromMillis(v.expires),
	}
}

func valueOf(o Offset) offsetAndMetadata {
	return offsetAndMetadata{o.TopicID, o.Offset, toMillis(o.Committed), toMillis(o.Expires), o.Metadata, o.LeaderEpoch}
}

func newOffsetStore(shardUsage *Usage) offsetStore {
	return offsetStore{byPartition: make(map[brokerkit.TopicPartition]*offsetAndMetadata), shardUsage: shardUsage}
}

func (st *offsetStore) len() int { return len(st.byPartition) }

func (st *offsetStore) has(tp brokerkit.TopicPartition) bool { return st.byPartition[tp] != nil }

func (st *offsetStore) get(tp brokerkit.TopicPartition) (Offset, bool) {
	if v := st.byPartition[tp]; v != nil {
		return v.toOffset(tp), true
	}
	return Offset{}, false
}

// higherOf returns the stored offset if it is higher than o, and otherwise o. An offset in another
// topic of the same name does not count.
func (st *offsetStore) higherOf(o Offset) Offset {
	stored, ok := st.get(o.TopicPartition)
	var unknown brokerkit.TopicID
	sameTopic := stored.TopicID == o.TopicID || stored.TopicID == unknown || o.TopicID == unknown
	if ok && sameTopic && stored.Offset > o.Offset {
		return stored
	}
	return o
}

// find returns the offsets that it has for the given partitions. For nil it returns all, sorted.
func (st *offsetStore) find(partitions []brokerkit.TopicPartition) []Offset {
	if partitions == nil {
		partitions = slices.SortedFunc(maps.Keys(st.byPartition), brokerkit.TopicPartition.Compare)
	}
	var found []Offset
	for _, tp := range partitions {
		if o, ok := st.get(tp); ok {
			found = append(found, o)
		}
	}
	return found
}

// growth returns what storing o would add to the usage.
func (st *offsetStore) growth(o Offset) Usage {
	more := offsetUsage(o.Topic, o.Metadata)
	if v := st.byPartition[o.TopicPartition]; v != nil {
		return more.Minus(offsetUsage(o.Topic, v.metadata))
	}
	return more
}

// tombstones returns the changes that would delete the matching offsets, sorted by partition. One
// tombstone deletes all of a partition's offsets, committed and pending, so they must all match.
func (st *offsetStore) tombstones(match func(Offset) bool) []change {
	var changes []change
	deleteIfPendingMatch := func(tp brokerkit.TopicPartition) {
		if !slices.ContainsFunc(st.pending[tp], func(p pendingOffset) bool { return !match(p.value.toOffset(tp)) }) {
			changes = append(changes, change{kind: deleteOffset, offset: Offset{TopicPartition: tp}})
		}
	}
	for tp, v := range st.byPartition {
		if match(v.toOffset(tp)) {
			deleteIfPendingMatch(tp)
		}
	}
	for tp := range st.pending {
		if !st.has(tp) {
			deleteIfPendingMatch(tp)
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return a.offset.Compare(b.offset.TopicPartition) })
	return changes
}

// put stores an offset that the journal has accepted.
func (st *offsetStore) put(o Offset) {
	st.setCommitted(o)
	supersede(st.pending[o.TopicPartition])
}

func (st *offsetStore) setCommitted(o Offset) {
	*st.shardUsage = st.shardUsage.Plus(st.growth(o))
	v := st.byPartition[o.TopicPartition]
	if v == nil {
		v = new(offsetAndMetadata)
		st.byPartition[o.TopicPartition] = v
	}
	*v = valueOf(o)
}

// delete removes a committed offset whose tombstone the journal has accepted.
func (st *offsetStore) delete(tp brokerkit.TopicPartition) {
	v := st.byPartition[tp]
	if v == nil {
		return
	}
	delete(st.byPartition, tp)
	*st.shardUsage = st.shardUsage.Minus(offsetUsage(tp.Topic, v.metadata))
	st.countDeletion()
}

// countDeletion repacks the maps once more entries have been deleted than remain.
func (st *offsetStore) countDeletion() {
	st.deletions++
	if st.deletions > minRepackDeletions+len(st.byPartition)+len(st.pending) {
		st.deletions = 0
		st.byPartition = repack(st.byPartition)
		st.pending = repack(st.pending)
	}
}

// recount computes the offsets' usage from scratch, for [Shard.Check].
func (st *offsetStore) recount() Usage {
	var usage Usage
	for tp, v := range st.byPartition {
		usage = usage.Plus(offsetUsage(tp.Topic, v.metadata))
	}
	for tp, pending := range st.pending {
		for _, p := range pending {
			usage = usage.Plus(pendingOffsetUsage(tp.Topic, p.value.metadata))
		}
	}
	return usage
}
