package sharestatecore

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/log/record"
)

// Options configures a [Shard]. Both functions are required. In the other fields, zero selects the
// default. Package share documents those that it has too.
type Options struct {
	// JournalEnd returns the offset that the journal's next record will get, or false if the journal
	// cannot be pruned now.
	JournalEnd func() (int64, bool)
	// Deleted reports whether a key's topic is gone for good.
	Deleted func(Key) bool

	CommitTimeout time.Duration
	PruneInterval time.Duration
	// PruneBytes is how far the journal may outgrow the state before it is pruned ahead of time.
	PruneBytes int64
	Limits     Usage
}

func (o Options) withDefaults() Options {
	o.CommitTimeout = cmp.Or(max(o.CommitTimeout, 0), shard.DefaultCommitTimeout)
	o.PruneInterval = cmp.Or(max(o.PruneInterval, 0), 5*time.Minute)
	o.PruneBytes = cmp.Or(max(o.PruneBytes, 0), 4<<20)
	o.Limits.Keys = cmp.Or(max(o.Limits.Keys, 0), 250_000)
	o.Limits.Bytes = cmp.Or(max(o.Limits.Bytes, 0), 128<<20)
	return o
}

// A Shard is the share partitions of one partition of the state topic, and the rules that they follow.
//
// Its driver handles one event at a time. It calls Begin and one other method, passes what NextWrite
// returns to the journal until nothing is left, and then acts on TakePrunable. Every reply is a
// function, called exactly once, during that event or a later one. A reply must not call the shard.
type Shard struct {
	*shard.Runtime[*table, change]
	opts Options
	table
	pruning pruning

	// usage is what this shard holds. otherUsage is what the shards that share its limits hold.
	usage, otherUsage Usage
}

// A table is all the keys of a shard. To the runtime it is one entity, so that one append can hold
// the snapshots of many keys. A read therefore waits for every earlier append, but reads are rare.
type table struct {
	shard.LastAppend
	entries map[Key]entry
}

// An entry is what the journal says of one key. Its ranges are never changed in place.
type entry struct {
	State
	// Kafka's records have these two. No rule depends on them.
	snapshotEpoch int32
	createdMs     int64
}

// A change is one record of the journal.
type change struct {
	kind changeKind
	key  Key
	// next is the key's entry after the change.
	next entry
	// ranges is what an update holds in place of all the entry's.
	ranges    []Range
	writtenMs int64
}

type changeKind int8

const (
	snapshot changeKind = iota
	update
	deletion
)

// New returns a shard that is ready for replay and then Start.
func New(opts Options) *Shard {
	s := &Shard{opts: opts.withDefaults(), table: table{entries: map[Key]entry{}}}
	s.pruning.timer.Fire = s.prune
	s.Runtime = shard.New(shard.Config[*table, change]{
		Encode:        func(_ *table, c change) record.Record { return encode(c) },
		Apply:         func(_ *table, c change) { s.apply(c) },
		CommitTimeout: s.opts.CommitTimeout,
	})
	return s
}

// Replay applies the journal's next record.
func (s *Shard) Replay(rec record.Record) error {
	c, known, err := decode(rec)
	if err != nil {
		return fmt.Errorf("share: the record at offset %d: %w", rec.Offset, err)
	}
	if !known {
		return nil
	}
	if c.kind == update {
		e, ok := s.entries[c.key]
		if !ok {
			// Its snapshot has been pruned, so a later one follows, or a deletion.
			s.pruning.count(c)
			return nil
		}
		e.LeaderEpoch = max(e.LeaderEpoch, c.next.LeaderEpoch)
		e.State = Merge(e.State, WriteRequest{LeaderEpoch: e.LeaderEpoch, StartOffset: c.next.StartOffset, Ranges: c.ranges})
		c.next = e
	}
	s.apply(c)
	return nil
}

// Begin opens an event. It gives the time, and what the shards that share this one's limits hold.
func (s *Shard) Begin(now time.Time, otherUsage Usage) {
	s.Runtime.Begin(now)
	s.otherUsage = otherUsage
}

// Start ends the replay.
func (s *Shard) Start() {
	s.SetTimer(&s.pruning.timer, s.opts.PruneInterval)
	s.pruneSoonIfLarge()
	s.ForgetDeleted()
}

// ForgetDeleted removes the state of the topics that are gone. If the journal refuses that, the
// next pruning tries again.
func (s *Shard) ForgetDeleted() { s.storeMany(s.deletions(), func(error) {}) }

func (s *Shard) deletions() (changes []change) {
	for key := range s.entries {
		if s.opts.Deleted(key) {
			changes = append(changes, change{kind: deletion, key: key})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return a.key.Compare(b.key) })
	return changes
}

// Keys returns the keys that have state, in order.
func (s *Shard) Keys() []Key { return slices.SortedFunc(maps.Keys(s.entries), Key.Compare) }

// Peek returns a key's state, committed or not. The caller must not change its ranges.
func (s *Shard) Peek(key Key) (State, bool) {
	e, ok := s.entries[key]
	return e.State, ok
}

// snapshotOf returns the change that stores all of a key's state.
func (s *Shard) snapshotOf(key Key, state State) change {
	now := s.Now().UnixMilli()
	next := entry{State: state, createdMs: now}
	if last, ok := s.entries[key]; ok {
		next.snapshotEpoch = last.snapshotEpoch + 1
		next.createdMs = last.createdMs
	}
	return change{kind: snapshot, key: key, next: next, writtenMs: now}
}

// store appends a change, and calls done once it is committed or has failed.
func (s *Shard) store(c change, done func(error)) {
	s.Submit(&shard.Write[*table, change]{Entity: &s.table, Changes: []change{c}, Done: done})
}

// storeMany is store for changes to different keys, in as many appends as they need.
func (s *Shard) storeMany(changes []change, done func(error)) {
	s.Submit(&shard.Write[*table, change]{Entity: &s.table, Changes: changes, Divisible: true, Done: done})
}

// afterCommit calls done once all that the shard knows is committed.
func (s *Shard) afterCommit(done func(error)) { s.storeMany(nil, done) }

// apply makes a change. Nothing else changes an entry.
func (s *Shard) apply(c change) {
	s.usage = s.usage.Minus(s.heldFor(c.key))
	if c.kind == deletion {
		delete(s.entries, c.key)
	} else {
		s.entries[c.key] = c.next
		s.usage = s.usage.Plus(usageOf(c.key, c.next.State))
	}
	s.pruning.count(c)
	s.pruneSoonIfLarge()
}
