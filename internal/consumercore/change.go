package consumercore

import (
	"maps"
	"slices"
	"time"
)

// A Change is what one record of the journal does to its group. It is never modified.
type Change struct {
	kind    keyType
	name    string // the member id or the pattern, if the key has one
	deletes bool

	epoch        int32         // for groupEpochKey and targetEpochKey
	hash         int64         // for groupEpochKey and patternKey
	time         time.Time     // for targetEpochKey and patternKey
	subscription *subscription // for subscriptionKey
	target       []Partition   // for targetKey, and then not nil
	assignment   *assignment   // for assignmentKey
	topics       []string      // for patternKey
}

func tombstone(kind keyType, name string) Change {
	return Change{kind: kind, name: name, deletes: true}
}

// IsTombstone reports whether the change deletes its key.
func (c *Change) IsTombstone() bool { return c.deletes }

// Member returns the id of the member that the change is about, if it is about one.
func (c *Change) Member() (id string, ok bool) {
	return c.name, c.kind == subscriptionKey || c.kind == targetKey || c.kind == assignmentKey
}

// IsAssignment reports whether the change is to the partitions that a member has, or to its epoch.
func (c *Change) IsAssignment() bool { return c.kind == assignmentKey }

// IsGroupEpoch reports whether the change is to the group epoch.
func (c *Change) IsGroupEpoch() bool { return c.kind == groupEpochKey }

// Apply is the only way in which a group's durable state changes.
func (g *Group) Apply(c *Change) {
	epoch := max(c.epoch, initialEpoch)
	switch c.kind {
	case groupEpochKey:
		g.epoch, g.topicsHash, g.hasEpoch = epoch, c.hash, !c.deletes
	case targetEpochKey:
		g.targetEpoch, g.targetTime, g.hasTargetEpoch = epoch, c.time, !c.deletes
	case patternKey:
		g.applyToPattern(c)
	case subscriptionKey, targetKey, assignmentKey:
		g.applyToMember(c)
	}
	g.repackIfSparse()
}

func (g *Group) applyToMember(c *Change) {
	m := g.members[c.name]
	if m == nil {
		m = newMember(c.name)
		g.members[m.id] = m
	}
	before := *m
	m.apply(c)
	g.bytes += m.estimateBytes() - before.estimateBytes()
	if m.subscription != before.subscription {
		g.indexSubscription(m.subscription, 1)
		g.reindexInstance(m, before.subscription.instanceID)
		g.indexSubscription(before.subscription, -1)
	}
	if !m.assignment.hasSamePartitions(before.assignment) {
		g.indexOwners(m.assignment, 1)
		g.indexOwners(before.assignment, -1)
		g.noteReleases(before.assignment, m.assignment)
	}
	if m.assignment.state == unreleased {
		g.awaitingRelease++
	}
	if before.assignment.state == unreleased {
		g.awaitingRelease--
	}
	if !m.hasRecords() {
		delete(g.members, m.id)
		g.deletions++
	}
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

func (g *Group) applyToPattern(c *Change) {
	p := g.ensurePattern(c.name)
	g.indexTopics(c.topics, 1)
	g.indexTopics(p.topics, -1)
	g.bytes += EstimateNamesBytes(c.topics) - EstimateNamesBytes(p.topics)
	switch {
	case p.resolved && c.deletes:
		g.resolvedPatterns--
	case !p.resolved && !c.deletes:
		g.resolvedPatterns++
	}
	p.topics, p.namesHash, p.matchedAt, p.resolved = c.topics, c.hash, c.time, !c.deletes
	g.dropPatternIfUnused(c.name)
}

// indexSubscription adds a subscription to the counts if n is 1, and removes it if n is -1.
func (g *Group) indexSubscription(sub *subscription, n int) {
	g.indexTopics(sub.topics, n)
	if sub.assignor != "" {
		g.deletions += addCount(g.votes, sub.assignor, n)
	}
	if sub.classic != nil {
		g.indexClassic(sub.classic, n)
	}
	if sub.pattern != "" {
		g.ensurePattern(sub.pattern).members += n
		g.dropPatternIfUnused(sub.pattern)
	}
}

func (g *Group) reindexInstance(m *member, formerID string) {
	if g.staticMembers[formerID] == m {
		delete(g.staticMembers, formerID)
	}
	if id := m.subscription.instanceID; id != "" {
		g.staticMembers[id] = m
	}
}

func (g *Group) indexTopics(names []string, n int) {
	for _, name := range names {
		before := len(g.subscribed)
		g.deletions += addCount(g.subscribed, name, n)
		if len(g.subscribed) != before && g.cachedHashOf != nil {
			g.cachedHash += int64(n) * g.cachedHashOf.hashOf(name)
		}
	}
}

func (g *Group) indexOwners(a *assignment, n int) {
	for _, p := range slices.Concat(a.assigned, a.revoking) {
		g.deletions += addCount(g.owners, p.Partition, n)
	}
}

// noteReleases raises releasedEpoch for the partitions that a member no longer owns.
func (g *Group) noteReleases(before, after *assignment) {
	for _, list := range [][]assignedPartition{before.assigned, before.revoking} {
		for _, p := range list {
			if p.epoch <= g.releasedEpoch {
				continue
			}
			if _, kept := after.ownedSince(p.Partition); !kept {
				g.releasedEpoch = p.epoch
			}
		}
	}
}

// FinishReplay must follow the last change of a replay. Compaction may have removed the records of
// a partition's earlier owners, so it assumes that there was one in the newest epoch.
func (g *Group) FinishReplay() { g.releasedEpoch = g.epoch }

// addCount adds n to a count, which it deletes at zero. It returns how many entries it deleted.
func addCount[K comparable](counts map[K]int, key K, n int) int {
	n += counts[key]
	if n == 0 {
		delete(counts, key)
		return 1
	}
	counts[key] = n
	return 0
}

// repackIfSparse copies the maps once more entries have been deleted than remain, since a Go map
// never shrinks.
func (g *Group) repackIfSparse() {
	const minDeletions = 8
	if g.deletions <= minDeletions+len(g.members)+len(g.patterns)+len(g.subscribed)+len(g.owners)+len(g.classicProtocols) {
		return
	}
	g.deletions = 0
	g.members = maps.Collect(maps.All(g.members))
	g.patterns = maps.Collect(maps.All(g.patterns))
	g.staticMembers = maps.Collect(maps.All(g.staticMembers))
	g.subscribed = maps.Collect(maps.All(g.subscribed))
	g.owners = maps.Collect(maps.All(g.owners))
	g.classicProtocols = maps.Collect(maps.All(g.classicProtocols))
}

// Tombstones returns the changes that delete a group once it has no members, in the order that Kafka's
// replay requires. Every prefix leaves a valid group.
func (g *Group) Tombstones() []Change {
	var changes []Change
	for _, text := range slices.Sorted(maps.Keys(g.patterns)) {
		changes = append(changes, tombstone(patternKey, text))
	}
	if g.hasTargetEpoch {
		changes = append(changes, tombstone(targetEpochKey, ""))
	}
	if g.hasEpoch {
		changes = append(changes, tombstone(obsoleteTopicsKey, ""), tombstone(groupEpochKey, ""))
	}
	return changes
}
