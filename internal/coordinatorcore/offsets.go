package coordinatorcore

import (
	"fmt"
	"time"
	"unicode/utf16"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// maxCommitBytes bounds the records of one commit before they are encoded. Each repeats
// the group's id, so a small request could otherwise ask for gigabytes.
const maxCommitBytes = 32 << 20

// Commit stores offsets, and replies with one error for each once they are committed.
func (s *Shard) Commit(who Membership, offsets []Offset, reply func([]error, error)) {
	s.commit(nil, who, offsets, reply)
}

// Advance is [Shard.Commit], except that it keeps an offset that is higher than the one given. It
// stores that one again, since only a write shows that the coordinator still leads.
func (s *Shard) Advance(who Membership, offsets []Offset, reply func([]error, error)) {
	if g := s.groups[who.Group]; g != nil {
		offsets = slicex.Map(offsets, g.offsets.higherOf)
	}
	s.Commit(who, offsets, reply)
}

// commit stores offsets, which are part of a transaction unless producer is nil.
func (s *Shard) commit(producer *shard.Producer, who Membership, offsets []Offset, reply func([]error, error)) {
	existed := s.groups[who.Group] != nil
	g, err := s.groupForCommit(who, offsets, producer != nil)
	if err != nil {
		reply(nil, err)
		return
	}
	errs := make([]error, len(offsets))
	changes := make([]change, 0, len(offsets))
	size := 0
	usage := commitUsage{shard: s, newGroup: !existed}
	for i, o := range offsets {
		errs[i] = s.checkOffset(o)
		switch {
		case errs[i] != nil:
		case producer != nil:
			errs[i] = usage.checkPendingLimits(g, producer.ID, o)
		default:
			errs[i] = usage.add(g.offsets.growth(o), g.offsets.has(o.TopicPartition))
		}
		if errs[i] == nil {
			changes = append(changes, change{kind: putOffset, offset: o.asStored(s.Now()), producer: producer})
			size = min(size+len(g.id)+len(o.Topic)+len(o.Metadata)+shard.RecordOverhead, maxCommitBytes)
		}
	}
	if !existed && (len(changes) == 0 || size == maxCommitBytes) {
		s.removeGroup(g) // a commit creates a group only if it stores an offset
	}
	if size == maxCommitBytes {
		reply(nil, fmt.Errorf("%w: a commit must be under %d bytes", shard.ErrTooLarge, maxCommitBytes))
		return
	}
	s.Submit(&write{Entity: g, Changes: changes, Producer: producer, Done: shard.ReplyWith(reply, errs)})
}

// groupForCommit returns the group, if the caller may commit offsets for it. A standalone caller
// may create it.
func (s *Shard) groupForCommit(who Membership, offsets []Offset, transactional bool) (*group, error) {
	// As in Kafka, only a plain commit may have the empty group id.
	if len(who.Group) > maxStringBytes || transactional && who.Group == "" {
		return nil, checkGroupID(who.Group)
	}
	g := s.groups[who.Group]
	switch {
	case who.Generation < 0 && g == nil:
		if err := s.checkLimits(forNewGroup, groupUsage(who.Group)); err != nil {
			return nil, err
		}
		return s.ensureGroup(who.Group), nil
	case g != nil && g.share != nil:
		return nil, errShareGroup
	case g != nil && g.consumer != nil:
		return g, s.checkConsumerCommitter(g.consumer, who, offsets, transactional)
	case who.Generation < 0 && g.state == Empty:
		return g, nil
	case g == nil:
		return nil, ErrGroupNotFound
	case transactional:
		return g, g.checkTransactionalCommitter(who)
	}
	m, err := g.findInGeneration(who)
	if err != nil {
		return nil, err
	}
	// In PreparingRebalance, members may commit for the partitions they are about to give up.
	// In CompletingRebalance they own none, since they have yet to see the new plan.
	if g.state == CompletingRebalance {
		return nil, ErrRebalancing
	}
	s.renewSession(m)
	return g, nil
}

func (s *Shard) checkOffset(o Offset) error {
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
		// The record version that has an expiry time has no room for these.
		o.TopicID = brokerkit.TopicID{}
		o.LeaderEpoch = -1
	}
	return o
}

// FetchOffsets replies with a group's offsets for the given partitions, or for nil with all of
// them. It reads the newest values, and holds the reply back until they are committed. So it
// includes every commit that arrived before it, such as the last one of a partition's previous
// owner.
func (s *Shard) FetchOffsets(id string, partitions []brokerkit.TopicPartition, reply func([]Offset, error)) {
	g := s.groups[id]
	var found []Offset
	if g != nil {
		found = g.offsets.find(partitions)
	}
	s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, found)})
}
