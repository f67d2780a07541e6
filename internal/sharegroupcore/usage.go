package sharegroupcore

import (
	"fmt"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// These estimate the memory of each thing apart from its strings: its structs, its timer and its
// entries in maps.
const (
	memberBytes = 512
	// This covers a partition in a target and in an assignment. So once a target has been admitted,
	// reaching it adds nothing.
	memberPartitionBytes = 48
	stateTopicBytes      = 160
	// This covers a partition in the list of those with state, and in a job.
	statePartitionBytes = 48
)

// Bytes returns an estimate of the memory of the group's members and partitions, which errs high.
func (g *Group) Bytes() int64 { return g.bytes }

// Growth returns what the changes of one event would add to [Group.Len] and [Group.Bytes].
func (g *Group) Growth(changes []Change) (members int, bytes int64) {
	changed := make(map[string]*member)
	for i := range changes {
		c := &changes[i]
		if c.kind == stateKey {
			bytes += c.state.estimateBytes() - g.state.estimateBytes()
		}
		id, ok := c.Member()
		if !ok {
			continue
		}
		if changed[id] == nil {
			changed[id] = newMember()
			if m := g.members[id]; m != nil {
				*changed[id] = *m
				members--
				bytes -= m.estimateBytes(id)
			}
		}
		changed[id].apply(c)
	}
	for id, m := range changed {
		if m.hasRecords() {
			members++
			bytes += m.estimateBytes(id)
		}
	}
	return members, bytes
}

func (m *member) estimateBytes(id string) int64 {
	if !m.hasRecords() {
		return 0
	}
	sub := m.subscription
	text := len(id) + len(sub.rack) + len(sub.clientID) + len(sub.clientHost)
	partitions := max(len(m.target), len(m.assignment.partitions))
	return memberBytes + int64(text) + consumercore.EstimateNamesBytes(sub.topics) + int64(partitions)*memberPartitionBytes
}

func (s stateTopics) estimateBytes() (n int64) {
	for _, t := range s {
		n += stateTopicBytes + int64(len(t.name)) + int64(t.listed())*statePartitionBytes
	}
	return n
}

// Check tests the invariants that hold between events. Tests call it.
func (g *Group) Check() error {
	bytes := g.state.estimateBytes()
	subscriptions := 0
	for id, m := range g.members {
		if m.subscription == &noSubscription || m.assignment.epoch > g.targetEpoch {
			return fmt.Errorf("member %q has no subscription, or its epoch of %d is past the target's", id, m.assignment.epoch)
		}
		bytes += m.estimateBytes(id)
		subscriptions += len(m.subscription.topics)
	}
	for _, n := range g.subscribed {
		subscriptions -= n
	}
	switch {
	case bytes != g.bytes || subscriptions != 0:
		return fmt.Errorf("a count is out of step: %d bytes for %d, and %d subscriptions", g.bytes, bytes, subscriptions)
	case g.targetEpoch > g.epoch || len(g.members) == 0 && g.targetEpoch != g.epoch:
		return fmt.Errorf("with %d members, epoch %d has target epoch %d", len(g.members), g.epoch, g.targetEpoch)
	}
	return nil
}
