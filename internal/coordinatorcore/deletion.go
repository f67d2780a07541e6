package coordinatorcore

import (
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// DeleteOffsets deletes the offsets that no member may be using.
func (s *Shard) DeleteOffsets(id string, partitions []brokerkit.TopicPartition, reply func([]error, error)) {
	g := s.groups[id]
	switch err := checkGroupID(id); {
	case err != nil:
		reply(nil, err)
		return
	case g == nil || g.share != nil:
		s.Submit(&write{Entity: g, Done: shard.RefuseWith(reply, ErrGroupNotFound)})
		return
	case g.state != Empty && g.protocolType != consumerType:
		reply(nil, ErrGroupNotEmpty)
		return
	}
	errs := make([]error, len(partitions))
	var changes []change
	for i, tp := range partitions {
		if g.mayConsume(tp.Topic) {
			errs[i] = ErrSubscribed
		} else if g.offsets.has(tp) || g.offsets.isPending(tp) {
			changes = append(changes, change{kind: deleteOffset, offset: Offset{TopicPartition: tp}})
		}
	}
	s.Submit(&write{Entity: g, Changes: changes, Divisible: true, Done: shard.ReplyWith(reply, errs)})
}

// DeleteGroup deletes an empty group and its offsets, the pending ones too, or its share state.
func (s *Shard) DeleteGroup(id string, reply func(struct{}, error)) {
	switch g := s.groups[id]; {
	case g == nil:
		s.Submit(&write{Done: shard.RefuseWith(reply, ErrGroupNotFound)})
	case g.share != nil:
		s.deleteShareGroup(g, reply)
	case g.hasMembers():
		reply(struct{}{}, ErrGroupNotEmpty)
	default:
		changes := append(g.offsets.tombstones(func(Offset) bool { return true }), g.recordTombstones()...)
		s.Submit(&write{Entity: g, Changes: changes, Divisible: true, Done: shard.ReplyWith(reply, struct{}{})})
	}
}

// recordTombstones returns the changes that delete the records of a group without members. The
// last one also removes the group, if it has no offsets.
func (g *group) recordTombstones() []change {
	if g.consumer != nil {
		return g.withoutClassicRecord(g.consumer.Tombstones())
	}
	return []change{{kind: deleteGroup}}
}

// A DeletedTopic names a topic whose offsets must be deleted. A zero ID matches any topic of that
// name.
type DeletedTopic struct {
	Name string
	ID   brokerkit.TopicID
}

func (t DeletedTopic) matches(o Offset) bool {
	var unknown brokerkit.TopicID
	return o.Topic == t.Name && (o.TopicID == t.ID || o.TopicID == unknown || t.ID == unknown)
}

// DeleteTopicOffsets deletes every group's offsets or share state in a topic.
func (s *Shard) DeleteTopicOffsets(topic DeletedTopic) {
	for _, g := range s.sortedGroups() {
		s.deleteInBackground(g, g.offsets.tombstones(topic.matches))
		if g.share != nil {
			s.forgetShareTopic(g, topic)
		}
	}
}

// removeExpired removes the offsets that have expired, and the groups that are
// then left with nothing. It leaves alone a partition that has an offset pending.
func (s *Shard) removeExpired() {
	s.SetTimer(&s.retentionTimer, s.opts.RetentionCheckInterval)
	for _, g := range s.sortedGroups() {
		changes := g.offsets.tombstones(func(o Offset) bool {
			return !g.offsets.isPending(o.TopicPartition) && g.offsetExpired(o, s.Now(), s.opts.Retention)
		})
		allExpired := len(changes) == g.offsets.len() && len(g.offsets.pending) == 0
		if g.share == nil && !g.hasMembers() && len(g.pendingMembers) == 0 && allExpired {
			changes = append(changes, g.recordTombstones()...)
		}
		s.deleteInBackground(g, changes)
	}
}

// offsetExpired applies KIP-211. An offset is kept while the group consumes its topic, and during a
// rebalance, when the topics are not known. Otherwise retention counts from its commit or from when
// the last member left, whichever is later.
func (g *group) offsetExpired(o Offset, now time.Time, retention time.Duration) bool {
	switch {
	case g.state != Empty && g.state != Stable, g.mayConsume(o.Topic):
		return false
	case !o.Expires.IsZero():
		return !now.Before(o.Expires)
	case !g.hasMembers() && now.Sub(g.emptySince()) < retention:
		return false
	}
	return now.Sub(o.Committed) >= retention
}

// deleteInBackground writes deletions that no request waits for. If the journal refuses them, the
// offsets stay until retention removes them.
func (s *Shard) deleteInBackground(g *group, changes []change) {
	if len(changes) > 0 {
		s.Submit(&write{Entity: g, Changes: changes, Divisible: true, Done: func(error) {}})
	}
}
