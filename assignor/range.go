package assignor

import "slices"

// Range returns Kafka's default strategy, "range". It divides each topic into
// consecutive runs, one for each subscriber in the order of [Group.Sorted], and
// the first subscribers take what is left over. Topics of one size with the same
// subscribers are divided alike, which keeps them joinable by key.
//
// Where racks are given, members first take partitions with a replica in their
// rack (KIP-881). With or without racks, the plan is that of Kafka's
// RangeAssignor.
func Range() Assignor { return rangeAssignor{} }

type rangeAssignor struct{}

func (rangeAssignor) Name() string { return "range" }

func (rangeAssignor) Assign(g Group) (Plan, error) {
	l, err := newLayout(g)
	if err != nil {
		return Plan{}, err
	}
	owners := l.unassigned()
	byRack := slices.ContainsFunc(l.topics, l.racksMatter)

	// Group the topics that must be divided alike. Only the first of each group is worked out.
	type shape struct{ subscriberSet, partitions int32 }
	alike := make(map[shape][]topic)
	for _, t := range l.topics {
		s := shape{t.subscriberSet, t.Partitions}
		alike[s] = append(alike[s], t)
	}
	for _, topics := range alike {
		t := topics[0]
		c := newRangeSplit(l.subscriberSets[t.subscriberSet], t.of(owners))
		switch {
		case byRack && len(topics) > 1:
			c.assignCopartitionedByRack(l, topics)
		case byRack && l.racksMatter(t):
			c.assignByRack(l, t)
		}
		c.assignRest()
		for _, other := range topics[1:] {
			copy(other.of(owners), c.owners)
		}
	}
	return l.plan(owners), nil
}

// racksMatter reports whether a subscriber is in one of the topic's racks, and
// its partitions are not all in the same ones.
func (l *layout) racksMatter(t topic) bool {
	if len(t.Racks) == 0 {
		return false
	}
	all := make(map[string]bool)
	for _, racks := range t.Racks {
		for _, rack := range racks {
			all[rack] = true
		}
	}
	near := func(m int32) bool { return l.members[m].Rack != "" && all[l.members[m].Rack] }
	if !slices.ContainsFunc(l.subscriberSets[t.subscriberSet], near) {
		return false
	}
	return len(t.Racks) < int(t.Partitions) ||
		slices.ContainsFunc(t.Racks, func(racks []string) bool { return len(sortedSet(racks)) < len(all) })
}

// isLocal reports whether partition p has a replica in rack. Every partition is local to a member
// with no rack.
func (t topic) isLocal(rack string, p int) bool {
	return rack == "" || p < len(t.Racks) && slices.Contains(t.Racks[p], rack)
}

// A rangeSplit is the division of one topic among its subscribers, while it is being made.
type rangeSplit struct {
	members []int32
	owners  []int32 // by partition
	taken   []int   // by index into members
	each    int     // what every member gets
	extras  int     // how many may still get one more
}

func newRangeSplit(members, owners []int32) *rangeSplit {
	return &rangeSplit{
		members: members,
		owners:  owners,
		taken:   make([]int, len(members)),
		each:    len(owners) / len(members),
		extras:  len(owners) % len(members),
	}
}

func (c *rangeSplit) hasRoom(i int) bool {
	return c.taken[i] < c.each || c.taken[i] == c.each && c.extras > 0
}

func (c *rangeSplit) give(i, p int) {
	c.owners[p] = c.members[i]
	c.taken[i]++
	if c.taken[i] > c.each {
		c.extras--
	}
}

// assignByRack lets each member in turn take the first partitions that are local to it.
func (c *rangeSplit) assignByRack(l *layout, t topic) {
	next := make(map[string]int) // by rack: no partition before this is both free and local
	for i, m := range c.members {
		rack := l.members[m].Rack
		p := next[rack]
		for ; p < len(c.owners) && c.hasRoom(i); p++ {
			if c.owners[p] == nobody && t.isLocal(rack, p) {
				c.give(i, p)
			}
		}
		next[rack] = p
	}
}

// assignCopartitionedByRack gives each partition number in turn to the first member that has room,
// and to which that partition is local in every one of the topics.
func (c *rangeSplit) assignCopartitionedByRack(l *layout, topics []topic) {
	waiting := make(map[string][]int) // by rack: indexes into c.members
	for i, m := range c.members {
		rack := l.members[m].Rack
		waiting[rack] = append(waiting[rack], i)
	}
	for p := range c.owners {
		first := len(c.members)
		consider := func(rack string) {
			queue := waiting[rack]
			for len(queue) > 0 && !c.hasRoom(queue[0]) {
				queue = queue[1:]
				waiting[rack] = queue
			}
			remote := func(t topic) bool { return !t.isLocal(rack, p) }
			if len(queue) > 0 && queue[0] < first && !slices.ContainsFunc(topics, remote) {
				first = queue[0]
			}
		}
		consider("")
		if racks := topics[0].Racks; p < len(racks) {
			for _, rack := range racks[p] {
				consider(rack)
			}
		}
		if first < len(c.members) {
			c.give(first, p)
		}
	}
}

// assignRest lets each member in turn fill up with the first free partitions.
func (c *rangeSplit) assignRest() {
	i := 0
	for p, owner := range c.owners {
		if owner == nobody {
			for !c.hasRoom(i) {
				i++
			}
			c.give(i, p)
		}
	}
}
