package consumercore

import (
	"fmt"
	"maps"
	"slices"
)

// Snapshot returns changes that would build the group's durable state from nothing, in a fixed
// order. It leaves out when patterns were matched.
func (g *Group) Snapshot() []Change {
	var changes []Change
	if g.hasEpoch {
		changes = append(changes, Change{kind: groupEpochKey, epoch: g.epoch, hash: g.topicsHash})
	}
	if g.hasTargetEpoch {
		changes = append(changes, Change{kind: targetEpochKey, epoch: g.targetEpoch, time: g.targetTime})
	}
	for _, text := range slices.Sorted(maps.Keys(g.patterns)) {
		if p := g.patterns[text]; p.resolved {
			changes = append(changes, Change{kind: patternKey, name: text, topics: p.topics})
		}
	}
	for _, id := range g.MemberIDs() {
		m := g.members[id]
		if m.subscription != &noSubscription {
			changes = append(changes, Change{kind: subscriptionKey, name: id, subscription: m.subscription})
		}
		if m.target != nil {
			changes = append(changes, Change{kind: targetKey, name: id, target: m.target})
		}
		if m.assignment != &noAssignment {
			changes = append(changes, Change{kind: assignmentKey, name: id, assignment: m.assignment})
		}
	}
	return changes
}

// Check tests the invariants that hold between events. Tests call it.
func (g *Group) Check() error {
	for p, n := range g.owners {
		if n != 1 {
			return fmt.Errorf("%v has %d owners", p, n)
		}
	}
	for id, m := range g.members {
		if a := m.assignment; a.epoch > g.targetEpoch || len(a.revoking) > 0 && a.state != unrevoked {
			return fmt.Errorf("at target epoch %d, member %q has %+v", g.targetEpoch, id, *a)
		}
		if instance := m.subscription.instanceID; instance != "" && g.staticMembers[instance] != m {
			return fmt.Errorf("member %q does not hold its instance id %q", id, instance)
		}
	}
	for text, p := range g.patterns {
		if p.members == 0 {
			return fmt.Errorf("no member has pattern %q", text)
		}
	}
	if g.targetEpoch > g.epoch || len(g.members) == 0 && g.hasTargetEpoch && g.NeedsAssignment() {
		return fmt.Errorf("with %d members, the group epoch is %d and the target epoch %d", len(g.members), g.epoch, g.targetEpoch)
	}
	return g.checkIndexes()
}

// checkIndexes compares the derived state with that of a group built from nothing.
func (g *Group) checkIndexes() error {
	fresh := NewGroup()
	for _, c := range g.Snapshot() {
		fresh.Apply(&c)
	}
	switch {
	case !maps.Equal(g.owners, fresh.owners), !maps.Equal(g.subscribed, fresh.subscribed), !maps.Equal(g.votes, fresh.votes):
		return fmt.Errorf("a count is out of step: %v, %v, %v", g.owners, g.subscribed, g.votes)
	case g.bytes != fresh.bytes || len(g.staticMembers) != len(fresh.staticMembers):
		return fmt.Errorf("it counts %d bytes and %d static members, want %d and %d", g.bytes, len(g.staticMembers), fresh.bytes, len(fresh.staticMembers))
	case g.classicMembers != fresh.classicMembers || !maps.Equal(g.classicProtocols, fresh.classicProtocols):
		return fmt.Errorf("it counts %d classic members with %v, want %d with %v", g.classicMembers, g.classicProtocols, fresh.classicMembers, fresh.classicProtocols)
	case g.awaitingRelease != fresh.awaitingRelease:
		return fmt.Errorf("it counts %d members that await a release, want %d", g.awaitingRelease, fresh.awaitingRelease)
	case g.resolvedPatterns != fresh.resolvedPatterns:
		return fmt.Errorf("it counts %d resolved patterns, want %d", g.resolvedPatterns, fresh.resolvedPatterns)
	case g.cachedHashOf != nil && g.cachedHash != fresh.subscribedHash(g.cachedHashOf):
		return fmt.Errorf("the cached hash of %v is out of step", g.subscribed)
	}
	return nil
}
