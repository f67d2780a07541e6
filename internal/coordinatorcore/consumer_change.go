package coordinatorcore

import (
	"fmt"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/log/record"
)

func (s *Shard) replayConsumer(rec record.Record) error {
	id, c, err := consumercore.Decode(rec.Key, rec.Value)
	if err != nil {
		return fmt.Errorf("coordinator: the record at offset %d: %w", rec.Offset, err)
	}
	if s.groups[id] != nil || !c.IsTombstone() {
		s.apply(s.ensureGroup(id), change{kind: changeConsumer, consumer: c})
	}
	return nil
}

// applyConsumer is the part of [Shard.apply] for the records of consumer groups.
func (s *Shard) applyConsumer(g *group, ch *consumercore.Change) {
	if g.consumer == nil && ch.IsTombstone() {
		return
	}
	before := g.consumer.usage()
	if g.consumer == nil {
		s.makeConsumerGroup(g)
	}
	c := g.consumer
	c.Apply(ch)
	if s.started {
		s.updateConsumerTimers(g, ch)
	}
	if !c.HasRecords() {
		s.StopTimer(&c.assignmentTimer)
		s.StopTimer(&c.downgradeTimer)
		s.removePendingMembers(g)
		g.consumer = nil
		g.stateSince = s.Now()
	}
	s.usage = s.usage.Plus(g.consumer.usage()).Minus(before)
}

func (s *Shard) makeConsumerGroup(g *group) {
	s.removePendingMembers(g)
	g.consumer = &consumerGroup{Group: consumercore.NewGroup(), timers: make(map[string]*memberTimers)}
	g.consumer.assignmentTimer.Fire = func() { s.startAssignmentJob(g) }
	g.consumer.downgradeTimer.Fire = func() { s.downgrade(g) }
}

// removeIfUnused removes a group that has nothing at all, and reports whether it did.
func (s *Shard) removeIfUnused(g *group) bool {
	unused := g.consumer == nil && g.share == nil && g.stored == nil && g.offsets.isEmpty() && len(g.members)+len(g.pendingMembers) == 0
	if !unused || s.groups[g.id] != g {
		return false
	}
	s.removeGroup(g)
	return true
}

// consumerGroupBytes estimates the memory of a consumer group's structs and empty maps.
const consumerGroupBytes = 3072

// usage is zero for nil.
func (c *consumerGroup) usage() Usage {
	if c == nil {
		return Usage{}
	}
	return Usage{Members: int64(c.Len()), Bytes: consumerGroupBytes + c.Bytes()}
}
