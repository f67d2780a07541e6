package consumercore

import (
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// Reconciliation
//
// The goal is to move each member to its target, so that no partition ever has two owners and a
// partition that does not move is consumed throughout. A member takes these steps, each in a
// heartbeat of its own unless it has nothing to wait for:
//
//  1. It is told to give up what is not in its target. It stays at its old epoch, and still counts
//     as the owner of those partitions.
//  2. It reports that it no longer owns them. That frees them, and it gets the target epoch.
//  3. It is given each partition of its target as soon as that has no owner.
//
// The target may be older than the member's subscription. So in every step, the topics to which
// the member no longer subscribes are left out.

// An assignment is how far a member has come towards its target.
type assignment struct {
	epoch, previousEpoch int32
	state                memberState
	// assigned is what the member may consume, and revoking what it has yet to give up. They are
	// sorted and disjoint.
	assigned, revoking []assignedPartition
}

type assignedPartition struct {
	Partition
	epoch int32 // the member's, when it was given the partition
}

// A memberState has the values of Kafka's records.
type memberState int8

const (
	stable     memberState = iota // it has the target of its epoch
	unrevoked                     // it has partitions to give up
	unreleased                    // others still own part of its target
)

func (g *Group) isReconciled(m *member) bool {
	return m.assignment.state == stable && m.assignment.epoch == g.targetEpoch
}

// reconcile returns m's next assignment, which is the same pointer if nothing changes. A nil owned
// means that the member has not said what it owns.
func (g *Group) reconcile(m *member, subscribed func(brokerkit.TopicID) bool, owned []Partition) *assignment {
	a := m.assignment
	if mayOwnAny(owned, a.revoking) {
		kept, dropped := split(a.assigned, func(p Partition) bool { return subscribed(p.Topic) })
		if len(dropped) == 0 {
			return a
		}
		revoking := slices.Concat(a.revoking, dropped)
		slices.SortFunc(revoking, compareAssigned)
		return &assignment{a.epoch, a.previousEpoch, unrevoked, kept, revoking}
	}

	kept, dropped := split(a.assigned, func(p Partition) bool {
		_, inTarget := slices.BinarySearchFunc(m.target, p, Partition.Compare)
		return inTarget && subscribed(p.Topic)
	})
	if mayOwnAny(owned, dropped) {
		return &assignment{a.epoch, a.previousEpoch, unrevoked, kept, dropped}
	}

	next := g.advance(m, kept, subscribed)
	if next.epoch == a.epoch && next.state == a.state && next.hasSamePartitions(a) {
		return a
	}
	return next
}

// advance returns the assignment of a member that has given up all but kept, a part of its target.
func (g *Group) advance(m *member, kept []assignedPartition, subscribed func(brokerkit.TopicID) bool) *assignment {
	a := m.assignment
	next := &assignment{epoch: max(g.targetEpoch, a.epoch), previousEpoch: a.previousEpoch, state: stable}
	if next.epoch != a.epoch {
		next.previousEpoch = max(a.epoch, JoinEpoch)
	}
	if len(kept) == len(m.target) {
		next.assigned = kept
		return next
	}
	for _, p := range m.target {
		_, wasRevoking := findAssigned(a.revoking, p)
		switch {
		case len(kept) > 0 && kept[0].Partition == p:
			next.assigned = append(next.assigned, kept[0])
			kept = kept[1:]
		case !subscribed(p.Topic):
		case wasRevoking || g.owners[p] == 0:
			next.assigned = append(next.assigned, assignedPartition{p, next.epoch})
		default:
			next.state = unreleased
		}
	}
	return next
}

// subscribedBy returns a test of whether a subscription includes a topic. A pattern matches
// nothing until it is resolved. The test is quickest when calls for one topic follow each other.
func (g *Group) subscribedBy(sub *subscription, topics *Topics) func(brokerkit.TopicID) bool {
	matched := g.topicsMatching(sub.pattern)
	var last brokerkit.TopicID
	var included bool
	return func(id brokerkit.TopicID) bool {
		if id != last {
			t := topics.byID[id]
			last = id
			included = t != nil && (containsName(sub.topics, t.Name) || containsName(matched, t.Name))
		}
		return included
	}
}

// split divides a list into what passes a test and the rest. If all pass, kept is the list itself.
func split(list []assignedPartition, keep func(Partition) bool) (kept, dropped []assignedPartition) {
	first := slices.IndexFunc(list, func(p assignedPartition) bool { return !keep(p.Partition) })
	if first < 0 {
		return list, nil
	}
	kept = slices.Clone(list[:first])
	for _, p := range list[first:] {
		if keep(p.Partition) {
			kept = append(kept, p)
		} else {
			dropped = append(dropped, p)
		}
	}
	return kept, dropped
}

// mayOwnAny reports whether a member that reports owned may be consuming any partition of a list.
func mayOwnAny(owned []Partition, list []assignedPartition) bool {
	if len(list) == 0 {
		return false
	}
	return owned == nil || slices.ContainsFunc(owned, func(p Partition) bool {
		_, found := findAssigned(list, p)
		return found
	})
}

// includesAll reports whether a member that reports owned is known to consume only what it may.
func (a *assignment) includesAll(owned []Partition) bool {
	return owned != nil && !slices.ContainsFunc(owned, func(p Partition) bool {
		_, found := findAssigned(a.assigned, p)
		return !found
	})
}

// ownedSince returns the epoch at which the member was given p, if it is still the owner.
func (a *assignment) ownedSince(p Partition) (epoch int32, ok bool) {
	if epoch, ok := findAssigned(a.assigned, p); ok {
		return epoch, true
	}
	return findAssigned(a.revoking, p)
}

func (a *assignment) hasSamePartitions(other *assignment) bool {
	return a == other || slices.Equal(a.assigned, other.assigned) && slices.Equal(a.revoking, other.revoking)
}

func findAssigned(list []assignedPartition, p Partition) (epoch int32, found bool) {
	i, found := slices.BinarySearchFunc(list, assignedPartition{Partition: p}, compareAssigned)
	if !found {
		return 0, false
	}
	return list[i].epoch, true
}

func compareAssigned(a, b assignedPartition) int { return a.Compare(b.Partition) }

// withoutEpochs never returns nil.
func withoutEpochs(list []assignedPartition) []Partition {
	return slicex.Map(list, func(p assignedPartition) Partition { return p.Partition })
}
