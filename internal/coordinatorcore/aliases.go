package coordinatorcore

import (
	"encoding/binary"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/log/record"
)

// A journal that Kafka wrote can spell a key in another way than we do, as with version 0.
// Call such a spelling an alias. Replay takes both for one key, but compaction goes by the
// bytes. So a deletion under one spelling does not remove a record under the other, which
// comes back once compaction has dropped the deletion.
//
// Replay therefore notes the aliases, and Start prepares one append for each key that has
// any: it deletes them, and then states the key's present value under our spelling. No other
// write goes before these rewrites, so they stay true however long the journal refuses them.

// aliasedKey is a key whose last record, or some record that compaction will keep, is under an alias.
type aliasedKey struct {
	group string
	// partition is nil for the key of the group itself.
	partition *brokerkit.TopicPartition
	// live holds the aliases whose last record is not a deletion.
	live map[string]bool
}

// isCanonicalKey reports whether encode would give the change the same key.
func isCanonicalKey(key []byte, group string, c change) bool {
	const typeBytes, lengthBytes, partitionBytes = 2, 2, 4
	version, size := uint16(groupKey), typeBytes+lengthBytes+len(group)
	if c.kind == putOffset || c.kind == deleteOffset {
		version, size = offsetKey, size+lengthBytes+len(c.offset.Topic)+partitionBytes
	}
	return binary.BigEndian.Uint16(key) == version && len(key) == size
}

// trackAliases takes each record of a replay.
func (s *Shard) trackAliases(rec record.Record, group string, c change) {
	canonical := isCanonicalKey(rec.Key, group, c)
	if c.kind == noChange || canonical && len(s.aliasedKeys) == 0 {
		return
	}
	key := string(c.encode(group).Key)
	a := s.aliasedKeys[key]
	if canonical {
		if a != nil && len(a.live) == 0 {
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

// rewriteAliases ends the replay's notes.
func (s *Shard) rewriteAliases() {
	for _, key := range slices.Sorted(maps.Keys(s.aliasedKeys)) {
		a := s.aliasedKeys[key]
		var recs []record.Record
		for _, alias := range slices.Sorted(maps.Keys(a.live)) {
			recs = append(recs, record.Record{Key: []byte(alias)})
		}
		s.Rewrite(append(recs, s.currentValue(a).encode(a.group)))
	}
	s.aliasedKeys = nil
}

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
