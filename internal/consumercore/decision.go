package consumercore

import (
	"slices"
	"time"
)

// A decision collects the changes of one event, and works out what they do to the group epoch.
type decision struct {
	group   *Group
	env     Env
	changes []Change
	// topicCounts is what the changes add to the counts of [Group.subscribed].
	topicCounts map[string]int
	// patternLeavers counts, for each pattern, the members that the changes take from it.
	patternLeavers map[string]int
	// inputChanged is set if the changes alter what a strategy sees of the members.
	inputChanged bool
}

func (d *decision) add(changes ...Change) { d.changes = append(d.changes, changes...) }

func (d *decision) deleteMember(id string) {
	d.add(tombstone(assignmentKey, id), tombstone(targetKey, id), tombstone(subscriptionKey, id))
}

// replaceSubscription accounts for one member's change of subscription. It deletes the topics of
// a pattern that no member will have.
func (d *decision) replaceSubscription(before, after *subscription) {
	if !slices.Equal(before.topics, after.topics) {
		d.replaceTopics(before.topics, after.topics)
	}
	if before.pattern != after.pattern {
		d.inputChanged = true
		d.leavePattern(before.pattern)
	}
	if before.rack != after.rack || before.assignor != after.assignor {
		d.inputChanged = true
	}
}

func (d *decision) leavePattern(text string) {
	p := d.group.patterns[text]
	if p == nil || !p.resolved {
		return
	}
	if d.patternLeavers == nil {
		d.patternLeavers = make(map[string]int)
	}
	d.patternLeavers[text]++
	if d.patternLeavers[text] == p.members {
		d.add(tombstone(patternKey, text))
		d.replaceTopics(p.topics, nil)
	}
}

func (d *decision) replaceTopics(before, after []string) {
	d.inputChanged = true
	if d.topicCounts == nil {
		d.topicCounts = make(map[string]int)
	}
	for _, name := range before {
		d.topicCounts[name]--
	}
	for _, name := range after {
		d.topicCounts[name]++
	}
}

// raiseEpochIfNeeded begins a new group epoch if the members or the subscribed topics have
// changed, and returns the epoch that the group will have.
func (d *decision) raiseEpochIfNeeded() int32 {
	g := d.group
	hash := g.subscribedHash(d.env.Topics)
	for name, n := range d.topicCounts {
		switch before := g.subscribed[name]; {
		case before == 0 && n > 0:
			hash += d.env.Topics.hashOf(name)
		case before > 0 && before+n == 0:
			hash -= d.env.Topics.hashOf(name)
		}
	}
	if !d.inputChanged && hash == g.topicsHash {
		return g.epoch
	}
	d.add(Change{kind: groupEpochKey, epoch: g.epoch + 1, hash: hash})
	return g.epoch + 1
}

func (d *decision) setTargetEpoch(epoch int32) {
	d.add(Change{kind: targetEpochKey, epoch: epoch, time: AsStored(d.env.Now)})
}

// AsStored returns t as a replay would find it.
func AsStored(t time.Time) time.Time { return fromMillis(toMillis(t)) }

// NoticeTopics returns the change that raises the group epoch, if the subscribed topics have
// changed since it began. Each heartbeat does the same.
func (g *Group) NoticeTopics(env Env) []Change {
	d := decision{group: g, env: env}
	d.raiseEpochIfNeeded()
	return d.changes
}

// Remove returns the changes that take members out of the group and free their partitions. No id
// may be given twice.
func (g *Group) Remove(env Env, memberIDs ...string) []Change {
	d := decision{group: g, env: env, inputChanged: true}
	removed := 0
	for _, id := range memberIDs {
		if m := g.members[id]; m != nil {
			d.deleteMember(m.id)
			d.replaceSubscription(m.subscription, &noSubscription)
			removed++
		}
	}
	if removed == 0 {
		return nil
	}
	epoch := d.raiseEpochIfNeeded()
	if len(g.members) == removed {
		d.setTargetEpoch(epoch) // an empty group has nothing to assign
	}
	return d.changes
}
