package coordinatorcore

import (
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
	"github.com/brokerkit/brokerkit/log/record"
)

// A change is what one record of the journal does to its group.
type change struct {
	kind     changeKind
	offset   Offset                 // for putOffset and deleteOffset
	producer *shard.Producer        // for a putOffset in that producer's transaction
	snapshot *snapshot              // for putGroup
	consumer *consumercore.Change   // for changeConsumer
	share    *sharegroupcore.Change // for changeShare
	// downgrades marks the changes that make a consumer group a classic one, the last of which is a putGroup.
	downgrades bool
}

type changeKind int8

const (
	noChange changeKind = iota // the record belongs to another kind of group, and is skipped
	putOffset
	deleteOffset
	putGroup
	deleteGroup
	deleteClassicRecord // deleteGroup for a group that goes on as a consumer group
	changeConsumer
	changeShare
)

// A snapshot is the value of a group's record: one generation, either with its plan, or without
// members, or that of a downgrade. It is never modified.
type snapshot struct {
	generation                     int32
	protocolType, protocol, leader string
	stateSince                     time.Time
	members                        []storedMember
}

type storedMember struct {
	Member
	sessionTimeout, rebalanceTimeout time.Duration
}

// A write is changes to one group, and what to do once they are committed.
type write = shard.Write[*group, change]

// storeGroup writes a group's record.
func (s *Shard) storeGroup(g *group, sn *snapshot, done func(error)) {
	s.Submit(&write{Entity: g, Changes: []change{{kind: putGroup, snapshot: sn}}, Done: done})
}

// apply is the only way in which a group's durable state changes, live or in replay.
func (s *Shard) apply(g *group, c change) {
	switch c.kind {
	case putOffset:
		if c.producer != nil {
			s.applyPendingOffset(g, *c.producer, c.offset)
		} else {
			g.offsets.put(c.offset)
		}
	case deleteOffset:
		s.dropPendingOffsets(g, c.offset.TopicPartition)
		g.offsets.delete(c.offset.TopicPartition)
	case putGroup:
		g.setStored(c.snapshot)
		if c.downgrades {
			s.restoreGroup(g)
		}
	case deleteGroup:
		g.setStored(nil)
		if g.offsets.isEmpty() && g.consumer == nil && g.share == nil {
			s.removeGroup(g)
			s.EntityDeleted()
		}
	case deleteClassicRecord:
		s.clearClassicGroup(g)
	case changeConsumer:
		s.applyConsumer(g, c.consumer)
		if !c.downgrades && s.removeIfUnused(g) {
			s.EntityDeleted()
		}
	case changeShare:
		s.applyShare(g, c.share)
	}
}

// Replay applies the journal's next record.
func (s *Shard) Replay(rec record.Record) error { return s.replay(nil, rec) }

// replay applies a record, which is part of a transaction unless producer is nil.
func (s *Shard) replay(producer *shard.Producer, rec record.Record) error {
	if s.opts.Consumer != nil && consumercore.IsKey(rec.Key) {
		return s.replayConsumer(rec)
	}
	if s.opts.Share != nil && sharegroupcore.IsKey(rec.Key) {
		return s.replayShare(rec)
	}
	id, c, err := decode(rec)
	if err != nil {
		return fmt.Errorf("coordinator: the record at offset %d: %w", rec.Offset, err)
	}
	c.producer = producer
	s.trackAliases(rec, id, c)
	if c.kind == putOffset || c.kind == putGroup {
		s.ensureGroup(id)
	}
	if g := s.groups[id]; g != nil {
		s.apply(g, c)
	}
	return nil
}

func (g *group) snapshot() *snapshot {
	sn := &snapshot{generation: g.generation, protocolType: g.protocolType, protocol: g.protocol, stateSince: g.stateSince}
	if g.leader != nil {
		sn.leader = g.leader.id
	}
	for _, m := range g.sortedMembers() {
		about := m.identity()
		about.Metadata, about.Assignment = m.metadata(g.protocol), m.assignment
		sn.members = append(sn.members, storedMember{about, m.sessionTimeout, m.rebalanceTimeout})
	}
	return sn
}

// restoreGroup rebuilds the members and generation of a replayed group from its snapshot.
func (s *Shard) restoreGroup(g *group) {
	if g.share != nil {
		s.restoreShareGroup(g)
		return
	}
	if g.consumer != nil {
		s.restoreConsumerGroup(g)
		return
	}
	sn := g.stored
	if sn == nil {
		return
	}
	g.generation = sn.generation
	g.protocolType = sn.protocolType
	g.protocol = sn.protocol
	g.stateSince = sn.stateSince
	g.mayGetStalePlan = true
	for _, stored := range sn.members {
		m := s.addMember(g, stored.ID, JoinRequest{
			InstanceID:       stored.InstanceID,
			ClientID:         stored.ClientID,
			ClientHost:       stored.ClientHost,
			SessionTimeout:   stored.sessionTimeout,
			RebalanceTimeout: min(stored.rebalanceTimeout, s.opts.MaxRebalanceTimeout),
			ProtocolType:     sn.protocolType,
			Protocols:        []Protocol{{sn.protocol, stored.Metadata}},
		})
		g.assign(m, stored.Assignment)
		s.renewSession(m)
		if m.id == sn.leader {
			g.leader = m
		}
	}
	s.updateSubscribedTopics(g)
	if len(g.members) > 0 {
		g.state = Stable
	}
	switch {
	case sn.isDowngraded():
		s.rebalance(g, "the last member of the consumer protocol has gone")
	case len(g.members) > s.opts.MaxGroupSize:
		s.rebalance(g, "the group is over the size limit")
	}
}
