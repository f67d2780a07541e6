package coordinatorcore

import (
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

// Offsets in transactions
//
// A producer can commit a group's offsets as part of its transaction. They go into the journal at
// once, as ordinary offset records in a transactional batch, and are then pending. The
// transaction's coordinator later sends a marker, which commits or drops all that the producer has
// pending in this shard, whatever state the groups are in.
//
// Compaction keeps the last committed record of each key, and a replay must give the same offsets
// before and after it. So records take effect in the order of the journal, not of their markers:
//
//   - A pending offset is superseded by any later record of its partition that takes effect first.
//   - A tombstone removes the partition's pending offsets along with its committed one.
//
// Offsets that arrive after their transaction's marker would be pending for ever. So before a
// transaction's first write here, the caller asks the transaction's coordinator whether it is still
// open. The marker could come between that answer and the write, so the caller takes a [Guard]
// before it asks, and the write is refused if the producer has had a marker since.

// maxRecentMarkers bounds the producers whose last marker a shard remembers.
const maxRecentMarkers = 1024

// An openTransaction is what one producer has pending in the shard. It has at least one key.
type openTransaction struct {
	epoch int16
	keys  map[pendingKey]struct{}
}

type pendingKey struct {
	group     *group
	partition brokerkit.TopicPartition
}

// recentMarkers tells whether a producer has had a marker since some moment. Markers are numbered
// from 1. When the table is full it is emptied, and then any producer may have had one up to there.
type recentMarkers struct {
	count, forgottenUpTo uint64
	lastOf               map[int64]uint64 // by producer id
}

func (r *recentMarkers) add(producerID int64) {
	if r.lastOf == nil || len(r.lastOf) == maxRecentMarkers {
		r.lastOf = make(map[int64]uint64)
		r.forgottenUpTo = r.count
	}
	r.count++
	r.lastOf[producerID] = r.count
}

func (r *recentMarkers) mayHaveEnded(producerID int64, since uint64) bool {
	return max(r.lastOf[producerID], r.forgottenUpTo) > since
}

// A Guard lets a producer write to one shard until its next marker there.
type Guard struct {
	producer shard.Producer
	markers  *recentMarkers // tells the shard from its successors
	taken    uint64         // how many markers the shard had had
}

// BeginVerification returns the guard for a producer's next write. If needed is set, the caller
// must then confirm with the transaction's coordinator that the transaction includes this shard.
func (s *Shard) BeginVerification(p shard.Producer) (g Guard, needed bool) {
	open := s.transactions[p.ID]
	return Guard{producer: p, markers: s.markers, taken: s.markers.count}, open == nil || open.epoch != p.Epoch
}

// CommitInTransaction is [Shard.Commit] for offsets that take effect only if the transaction of
// the guard's producer commits. After [ErrGuardVoid], the caller may begin its verification again.
func (s *Shard) CommitInTransaction(guard Guard, who Membership, offsets []Offset, reply func([]error, error)) {
	if guard.markers != s.markers || s.markers.mayHaveEnded(guard.producer.ID, guard.taken) {
		reply(nil, ErrGuardVoid)
		return
	}
	s.commit(&guard.producer, who, offsets, reply)
}

// checkTransactionalCommitter says whether the caller may commit for a group that has members, or
// for a generation. The group's state does not matter: the next owner of a partition waits for
// the transaction by asking for stable offsets.
func (g *group) checkTransactionalCommitter(who Membership) error {
	if who.isAnonymous() {
		return nil
	}
	_, err := g.findInGeneration(who)
	return err
}

// checkPendingLimits checks what a transaction's offset would add.
func (u *commitUsage) checkPendingLimits(g *group, producerID int64, o Offset) error {
	more := g.offsets.pendingGrowth(producerID, o)
	if more.Offsets > 0 && len(g.offsets.pending[o.TopicPartition]) >= maxPendingPerPartition {
		return fmt.Errorf("%w: %d open transactions already have an offset for %v", ErrLimit, maxPendingPerPartition, o.TopicPartition)
	}
	return u.add(more, g.offsets.has(o.TopicPartition))
}

// WriteMarker ends a producer's transaction in this shard, and replies once that is committed.
func (s *Shard) WriteMarker(m shard.Marker, reply func(struct{}, error)) {
	s.Submit(&write{Marker: &m, Done: shard.ReplyWith(reply, struct{}{})})
}

// StableOffsets is the answer to [Shard.FetchStableOffsets].
type StableOffsets struct {
	// Offsets is what [Shard.FetchOffsets] would give, for unstable partitions too.
	Offsets []Offset
	// Unstable lists the partitions for which an open transaction has an offset.
	Unstable []brokerkit.TopicPartition
}

// FetchStableOffsets is [Shard.FetchOffsets] that also says which offsets a transaction may yet change.
func (s *Shard) FetchStableOffsets(id string, partitions []brokerkit.TopicPartition, reply func(StableOffsets, error)) {
	g := s.groups[id]
	var found StableOffsets
	if g != nil {
		found.Offsets = g.offsets.find(partitions)
		if partitions == nil {
			partitions = slices.SortedFunc(maps.Keys(g.offsets.pending), brokerkit.TopicPartition.Compare)
		}
		for _, tp := range partitions {
			if g.offsets.isPending(tp) {
				found.Unstable = append(found.Unstable, tp)
			}
		}
	}
	s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, found)})
}

// ReplayTransactional is [Shard.Replay] for a record of a producer's transaction.
func (s *Shard) ReplayTransactional(p shard.Producer, rec record.Record) error {
	return s.replay(&p, rec)
}

// ReplayMarker applies the journal's next marker.
func (s *Shard) ReplayMarker(m record.Marker) { s.applyMarker(m) }

func (s *Shard) applyPendingOffset(g *group, p shard.Producer, o Offset) {
	open := s.transactions[p.ID]
	if open == nil {
		open = &openTransaction{keys: make(map[pendingKey]struct{})}
		s.transactions[p.ID] = open
	}
	open.epoch = p.Epoch
	open.keys[pendingKey{g, o.TopicPartition}] = struct{}{}
	g.offsets.putPending(p.ID, o)
}

func (s *Shard) applyMarker(m record.Marker) {
	s.markers.add(m.ProducerID)
	open := s.transactions[m.ProducerID]
	if open == nil {
		return
	}
	for key := range open.keys {
		key.group.offsets.settle(m.ProducerID, key.partition, m.Commit)
		s.EntityChanged(key.group)
	}
	delete(s.transactions, m.ProducerID)
}

// dropPendingOffsets takes a partition out of every open transaction.
func (s *Shard) dropPendingOffsets(g *group, tp brokerkit.TopicPartition) {
	for i, p := range slices.Backward(g.offsets.pending[tp]) {
		open := s.transactions[p.producerID]
		delete(open.keys, pendingKey{g, tp})
		if len(open.keys) == 0 {
			delete(s.transactions, p.producerID)
		}
		g.offsets.removePending(tp, i)
	}
}
