package coordinatorcore

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

// Key aliases
//
// A journal that Kafka wrote can encode a key differently than we do, as with key version 0. We
// call our encoding canonical, and any other an alias. Replay treats them as one key, but
// compaction compares bytes. So our tombstone would not remove a record stored under an alias,
// and that record would come back once compaction had dropped the tombstone.
//
// Replay therefore tracks the aliases, and Start queues one rewrite for each key that has any.
// The rewrite deletes the aliases, and stores the key's current value under the canonical key.
// The runtime lets no other write go first, so that value cannot become out of date. A key with a
// pending offset is left for a later replay, since the rewrite would supersede that offset.

// An aliasedKey is a key whose last record, or some record that compaction will keep, is under an alias.
type aliasedKey struct {
	group string
	// partition is nil for the key of the group itself.
	partition *brokerkit.TopicPartition
	// live holds the aliases whose last record is not a tombstone.
	live map[string]bool
}

// isCanonicalKey reports whether encode would give the change the same key.
func isCanonicalKey(key []byte, group string, c change) bool {
	const typeBytes, lengthBytes, partitionBytes = 2, 2, 4
	version := uint16(groupKey)
	size := typeBytes + lengthBytes + len(group)
	if c.kind == putOffset || c.kind == deleteOffset {
		version = offsetKey
		size += lengthBytes + len(c.offset.Topic) + partitionBytes
	}
	return binary.BigEndian.Uint16(key) == version && len(key) == size
}

// trackAliases is called for each record of a replay.
func (s *Shard) trackAliases(rec record.Record, group string, c change) {
	canonical := isCanonicalKey(rec.Key, group, c)
	if c.kind == noChange || canonical && len(s.aliasedKeys) == 0 {
		return
	}
	key := string(c.encode(group).Key)
	a := s.aliasedKeys[key]
	if canonical {
		if a != nil && len(a.live) == 0 && c.producer == nil {
			delete(s.aliasedKeys, key)
		}
		return
	}
	if a == nil {
		a = &aliasedKey{group: group, live: map[string]bool{}}
		if c.kind == putOffset || c.kind == deleteOffset {
			a.partition = new(c.offset.TopicPartition)
		}
		s.aliasedKeys[key] = a
	}
	if rec.Value == nil {
		delete(a.live, string(rec.Key))
	} else {
		a.live[string(rec.Key)] = true
	}
}

// rewriteAliases queues the rewrites for the aliases that the replay found.
func (s *Shard) rewriteAliases() {
	for _, key := range slices.Sorted(maps.Keys(s.aliasedKeys)) {
		a := s.aliasedKeys[key]
		if g := s.groups[a.group]; g != nil && a.partition != nil && g.offsets.isPending(*a.partition) {
			continue
		}
		var recs []record.Record
		for _, alias := range slices.Sorted(maps.Keys(a.live)) {
			recs = append(recs, record.Record{Key: []byte(alias)})
		}
		s.Rewrite(append(recs, s.currentValue(a).encode(a.group)))
	}
	s.aliasedKeys = nil
}

// currentValue returns the change that stores a key's value as it is now, or its absence.
func (s *Shard) currentValue(a *aliasedKey) change {
	g := s.groups[a.group]
	if a.partition == nil {
		if g == nil || g.stored == nil {
			return change{kind: deleteGroup}
		}
		return change{kind: putGroup, snapshot: g.stored}
	}
	if g != nil {
		if o, ok := g.offsets.get(*a.partition); ok {
			return change{kind: putOffset, offset: o}
		}
	}
	return change{kind: deleteOffset, offset: Offset{TopicPartition: *a.partition}}
}
