package sharegroupcore

import (
	"maps"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
)

// A Change is what one record of the journal does to its group. It is never modified.
type Change struct {
	kind    keyType
	member  string // if the key has one
	deletes bool

	epoch          int32         // for groupEpochKey and targetEpochKey
	hash           int64         // for groupEpochKey
	stateEpochBase int32         // for groupEpochKey
	time           time.Time     // for targetEpochKey
	subscription   *subscription // for subscriptionKey
	target         []Partition   // for targetKey, and then not nil
	assignment     *assignment   // for assignmentKey
	state          stateTopics   // for stateKey, and then not nil
}

func tombstone(kind keyType, member string) Change {
	return Change{kind: kind, member: member, deletes: true}
}

// IsTombstone reports whether the change deletes its key.
func (c *Change) IsTombstone() bool { return c.deletes }

// Member returns the id of the member that the change is about, if it is about one.
func (c *Change) Member() (id string, ok bool) { return c.member, c.kind.hasMember() }

// IsGroupEpoch reports whether the change is to the group epoch.
func (c *Change) IsGroupEpoch() bool { return c.kind == groupEpochKey }

// newEpoch returns the changes that begin a group epoch, in which the group has the given state and
// number of members. An empty group has nothing to assign, so its target epoch follows at once.
func (g *Group) newEpoch(env Env, state stateTopics, members int) []Change {
	changes := []Change{{kind: groupEpochKey, epoch: g.epoch + 1, hash: state.hash(env.Topics), stateEpochBase: g.stateEpochBase}}
	if members == 0 {
		changes = append(changes, targetEpochChange(env, g.epoch+1))
	}
	return changes
}

// newState returns the changes that replace the list of partitions with share state.
func (g *Group) newState(env Env, state stateTopics) []Change {
	return append(g.newEpoch(env, state, len(g.members)), Change{kind: stateKey, state: state})
}

func targetEpochChange(env Env, epoch int32) Change {
	return Change{kind: targetEpochKey, epoch: epoch, time: consumercore.AsStored(env.Now)}
}

// Apply is the only way in which a group's durable state changes.
func (g *Group) Apply(c *Change) {
	epoch := max(c.epoch, initialEpoch)
	switch c.kind {
	case groupEpochKey:
		g.epoch, g.topicsHash, g.hasEpoch = epoch, c.hash, !c.deletes
		g.stateEpochBase = c.stateEpochBase
	case targetEpochKey:
		g.targetEpoch, g.targetTime, g.hasTargetEpoch = epoch, c.time, !c.deletes
	case stateKey:
		g.bytes += c.state.estimateBytes() - g.state.estimateBytes()
		g.state = c.state
	case subscriptionKey, targetKey, assignmentKey:
		g.applyToMember(c)
	}
}

func (g *Group) applyToMember(c *Change) {
	m := g.members[c.member]
	if m == nil {
		m = newMember()
		g.members[c.member] = m
	}
	before := *m
	m.apply(c)
	g.bytes += m.estimateBytes(c.member) - before.estimateBytes(c.member)
	if m.subscription != before.subscription {
		g.countSubscribers(m.subscription.topics, 1)
		g.countSubscribers(before.subscription.topics, -1)
	}
	if !m.hasRecords() {
		delete(g.members, c.member)
		g.deletions++
	}
	g.repackIfSparse()
}

func (m *member) apply(c *Change) {
	switch {
	case c.kind == targetKey:
		m.target = c.target
	case c.kind == subscriptionKey && c.deletes:
		m.subscription = &noSubscription
	case c.kind == subscriptionKey:
		m.subscription = c.subscription
	case c.deletes:
		m.assignment = &noAssignment
	default:
		m.assignment = c.assignment
	}
}

func (g *Group) countSubscribers(topics []string, n int) {
	for _, name := range topics {
		g.subscribed[name] += n
		if g.subscribed[name] == 0 {
			delete(g.subscribed, name)
			g.deletions++
		}
	}
}

// repackIfSparse copies the maps once more entries have been deleted than remain, since a Go map
// never shrinks.
func (g *Group) repackIfSparse() {
	const minDeletions = 8
	if g.deletions > minDeletions+len(g.members)+len(g.subscribed) {
		g.deletions = 0
		g.members = maps.Collect(maps.All(g.members))
		g.subscribed = maps.Collect(maps.All(g.subscribed))
	}
}

// Tombstones returns the changes that delete a group without members or share state, in the order
// that Kafka's replay requires.
func (g *Group) Tombstones() []Change {
	var changes []Change
	if g.hasTargetEpoch {
		changes = append(changes, tombstone(targetEpochKey, ""))
	}
	if g.state != nil {
		changes = append(changes, tombstone(stateKey, ""))
	}
	if g.hasEpoch {
		changes = append(changes, tombstone(groupEpochKey, ""))
	}
	return changes
}

// Snapshot returns changes that would build the group's durable state from nothing, in a fixed order.
func (g *Group) Snapshot() []Change {
	var changes []Change
	if g.hasEpoch {
		changes = append(changes, Change{kind: groupEpochKey, epoch: g.epoch, hash: g.topicsHash, stateEpochBase: g.stateEpochBase})
	}
	if g.hasTargetEpoch {
		changes = append(changes, Change{kind: targetEpochKey, epoch: g.targetEpoch, time: g.targetTime})
	}
	if g.state != nil {
		changes = append(changes, Change{kind: stateKey, state: g.state})
	}
	for _, id := range g.MemberIDs() {
		m := g.members[id]
		if m.subscription != &noSubscription {
			changes = append(changes, Change{kind: subscriptionKey, member: id, subscription: m.subscription})
		}
		if m.target != nil {
			changes = append(changes, Change{kind: targetKey, member: id, target: m.target})
		}
		if m.assignment != &noAssignment {
			changes = append(changes, Change{kind: assignmentKey, member: id, assignment: m.assignment})
		}
	}
	return changes
}
