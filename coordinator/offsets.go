package coordinator

import (
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf16"

	"github.com/brokerkit/brokerkit"
)

func (s *shard) commit(who Membership, offsets []Offset, reply func([]error, error)) {
	existed := s.groups[who.Group] != nil
	g, err := s.admitCommit(who)
	if err != nil {
		reply(nil, err)
		return
	}
	errs := make([]error, len(offsets))
	changes := make([]change, 0, len(offsets))
	for i, o := range offsets {
		if errs[i] = s.checkOffset(o); errs[i] == nil {
			changes = append(changes, change{kind: putOffset, offset: o.asStored(s.now)})
		}
	}
	if !existed && len(changes) == 0 {
		delete(s.groups, g.id) // only an offset makes a group
	}
	s.write(&write{group: g, changes: changes, done: answer(reply, errs)})
}

// admitCommit returns the group for which the caller may commit.
func (s *shard) admitCommit(who Membership) (*group, error) {
	if len(who.Group) > maxStringBytes {
		return nil, checkGroupID(who.Group)
	}
	g := s.groups[who.Group]
	switch {
	case who.Generation < 0 && (g == nil || g.state == Empty):
		return s.ensureGroup(who.Group), nil
	case g == nil:
		return nil, ErrGroupNotFound
	}
	m, err := g.current(who)
	if err != nil {
		return nil, err
	}
	// While the group prepares, members commit what they are about to give up.
	// Once the generation has begun, they own nothing until they see the plan.
	if g.state == CompletingRebalance {
		return nil, ErrRebalancing
	}
	s.renew(m)
	return g, nil
}

func (s *shard) checkOffset(o Offset) error {
	if len(o.Topic) > maxStringBytes {
		return fmt.Errorf("%w: a topic name has %d bytes", ErrInvalidRequest, len(o.Topic))
	}
	units := 0
	for _, r := range o.Metadata {
		units += utf16.RuneLen(r)
	}
	if units > s.opts.MaxMetadataBytes || len(o.Metadata) > maxStringBytes {
		return fmt.Errorf("%w: the limit is %d", ErrMetadataTooLarge, min(s.opts.MaxMetadataBytes, maxStringBytes))
	}
	return nil
}

// asStored returns o as a replay would find it, were it committed now.
func (o Offset) asStored(now time.Time) Offset {
	o.Committed = time.UnixMilli(now.UnixMilli())
	if !o.Expires.IsZero() {
		o.Expires = time.UnixMilli(max(o.Expires.UnixMilli(), 0))
		o.TopicID, o.LeaderEpoch = brokerkit.TopicID{}, -1
	}
	return o
}

// fetch answers once what it has read is committed. So it includes every commit
// that arrived before it, such as the last one of a partition's previous owner.
func (s *shard) fetch(id string, partitions []brokerkit.TopicPartition, reply func([]Offset, error)) {
	g := s.groups[id]
	var found []Offset
	if g != nil {
		if partitions == nil {
			partitions = g.sortedPartitions()
		}
		for _, tp := range partitions {
			if o, ok := g.offsets[tp]; ok {
				found = append(found, o)
			}
		}
	}
	s.write(&write{group: g, done: answer(reply, found)})
}

func (g *group) sortedPartitions() []brokerkit.TopicPartition {
	return slices.SortedFunc(maps.Keys(g.offsets), brokerkit.TopicPartition.Compare)
}
