package coordinatorcore

import (
	"encoding/binary"
	"errors"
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

// aliased is a key whose last record, or some record that compaction will keep, is under an alias.
type aliased struct {
	group string
	// partition is nil for the key of the group itself.
	partition *brokerkit.TopicPartition
	// live holds the aliases whose last record is not a deletion.
	live map[string]bool
}

// isOwnSpelling reports whether encode would give the change the same key.
func isOwnSpelling(key []byte, group string, c change) bool {
	const typeBytes, lengthBytes, partitionBytes = 2, 2, 4
	version, size := uint16(groupKey), typeBytes+lengthBytes+len(group)
	if c.kind == putOffset || c.kind == dropOffset {
		version, size = offsetKey, size+lengthBytes+len(c.offset.Topic)+partitionBytes
	}
	return binary.BigEndian.Uint16(key) == version && len(key) == size
}

// noteSpelling takes each record of a replay.
func (s *Shard) noteSpelling(rec record.Record, group string, c change) {
	own := isOwnSpelling(rec.Key, group, c)
	if c.kind == noChange || own && len(s.aliased) == 0 {
		return
	}
	key := string(c.encode(group).Key)
	a := s.aliased[key]
	if own {
		if a != nil && len(a.live) == 0 {
			delete(s.aliased, key)
		}
		return
	}
	if a == nil {
		a = &aliased{group: group, live: map[string]bool{}}
		if c.kind == putOffset || c.kind == dropOffset {
			a.partition = new(c.offset.TopicPartition)
		}
		s.aliased[key] = a
	}
	if rec.Value == nil {
		delete(a.live, string(rec.Key))
	} else {
		a.live[string(rec.Key)] = true
	}
}

// prepareRewrites ends the replay's notes.
func (s *Shard) prepareRewrites() {
	for _, key := range slices.Sorted(maps.Keys(s.aliased)) {
		a := s.aliased[key]
		var recs []record.Record
		for _, alias := range slices.Sorted(maps.Keys(a.live)) {
			recs = append(recs, record.Record{Key: []byte(alias)})
		}
		s.rewrites.appends = append(s.rewrites.appends, append(recs, s.presentValue(a).encode(a.group)))
	}
	s.aliased = nil
}

func (s *Shard) presentValue(a *aliased) change {
	g := s.groups[a.group]
	switch {
	case a.partition == nil && (g == nil || g.stored == nil):
		return change{kind: dropGroup}
	case a.partition == nil:
		return change{kind: putGroup, snapshot: g.stored}
	case g == nil || g.offsets[*a.partition] == nil:
		return change{kind: dropOffset, offset: Offset{TopicPartition: *a.partition}}
	}
	return change{kind: putOffset, offset: g.offsets[*a.partition].at(*a.partition)}
}

// rewrites holds the appends that remove aliases.
type rewrites struct {
	appends [][]record.Record
	// offered is set while the first awaits the journal's answer.
	offered bool
	// refused is set once the journal has refused one. It is then tried again only
	// when another write needs it out of the way.
	refused bool
}

// nextRewrite returns the records of the next rewrite, of which there must be one.
func (s *Shard) nextRewrite() []record.Record {
	recs := s.rewrites.appends[0]
	for i := range recs {
		recs[i].Time = s.now
	}
	s.rewrites.offered = true
	return recs
}

// rewritten takes the journal's answer to a rewrite. It reports whether the write that is
// first in the queue must fail with it.
func (s *Shard) rewritten(err error) (blocksWrite bool) {
	rw := &s.rewrites
	rw.offered = false
	switch {
	case err == nil:
		s.writes.appended++
	case errors.Is(err, record.ErrTooLarge): // it never will fit, and must not stop all the rest
	default:
		blocksWrite = rw.refused
		rw.refused = true
		return blocksWrite
	}
	shift(&rw.appends)
	return false
}
