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
	e, exists := s.entries[c.key]
	switch {
	case c.kind == update && !exists:
		// Its snapshot has been pruned, so a later one follows, or a deletion.
		s.pruning.count(c, false)
		return nil
	case c.kind == update:
		e.LeaderEpoch = max(e.LeaderEpoch, c.next.LeaderEpoch)
		c.next = e.merge(WriteRequest{LeaderEpoch: e.LeaderEpoch, StartOffset: c.next.StartOffset, Ranges: c.ranges})
	case c.part > 0:
		c.next.ranges = e.ranges.merge(c.ranges, c.next.StartOffset)
	case c.kind == snapshot:
		c.next.ranges = rangeList{}.merge(c.ranges, c.next.StartOffset)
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
func (s *Shard) ForgetDeleted() { s.store(s.deletions(), func(error) {}) }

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

// Peek returns a key's state, committed or not.
func (s *Shard) Peek(key Key) (State, bool) {
	e, ok := s.entries[key]
	return e.state(), ok
}

// store appends changes, in as many appends as they need, and calls done once they are committed or have failed.
func (s *Shard) store(changes []change, done func(error)) {
	s.Submit(&shard.Write[*table, change]{Entity: &s.table, Changes: changes, Divisible: true, Done: done})
}

// afterCommit calls done once all that the shard knows is committed.
func (s *Shard) afterCommit(done func(error)) { s.store(nil, done) }

// apply makes a change. Nothing else changes an entry.
func (s *Shard) apply(c change) {
	_, existed := s.entries[c.key]
	s.usage = s.usage.Minus(s.heldFor(c.key))
	if c.kind == deletion {
		delete(s.entries, c.key)
	} else {
		s.entries[c.key] = c.next
		s.usage = s.usage.Plus(usageOf(c.key, c.next))
	}
	s.pruning.count(c, existed)
	s.pruneSoonIfLarge()
}
