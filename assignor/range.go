package assignor

import "slices"

// Range returns Kafka's default strategy, "range". It cuts each topic into
// consecutive runs, one for each subscriber in the order of [Group.Sorted], and
// the first subscribers take what is left over. Topics of one size with the same
// subscribers are cut alike, which keeps them joinable by key.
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

	// Topics that must be cut alike, the first standing for the rest.
	type shape struct{ audience, partitions int32 }
	alike := make(map[shape][]topic)
	for _, t := range l.topics {
		s := shape{t.audience, t.Partitions}
		alike[s] = append(alike[s], t)
	}
	for _, topics := range alike {
		t := topics[0]
		c := newCut(l.audiences[t.audience], t.of(owners))
		switch {
		case byRack && len(topics) > 1:
			c.matchTogether(l, topics)
		case byRack && l.racksMatter(t):
			c.matchAlone(l, t)
		}
		c.finish()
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
	if !slices.ContainsFunc(l.audiences[t.audience], near) {
		return false
	}
	return len(t.Racks) < int(t.Partitions) ||
		slices.ContainsFunc(t.Racks, func(racks []string) bool { return len(sortedSet(racks)) < len(all) })
}

// suits reports whether a member in rack may take partition p by preference.
// One with no rack may take any.
func (t topic) suits(rack string, p int) bool {
	return rack == "" || p < len(t.Racks) && slices.Contains(t.Racks[p], rack)
}

// A cut is the division of one topic in progress.
type cut struct {
	members []int32
	owners  []int32 // by partition
	taken   []int   // by index into members
	each    int     // what every member gets
	extras  int     // how many may still get one more
}

func newCut(members, owners []int32) *cut {
	return &cut{members, owners, make([]int, len(members)), len(owners) / len(members), len(owners) % len(members)}
}

func (c *cut) hasRoom(i int) bool {
	return c.taken[i] < c.each || c.taken[i] == c.each && c.extras > 0
}

func (c *cut) give(i, p int) {
	c.owners[p] = c.members[i]
	if c.taken[i]++; c.taken[i] > c.each {
		c.extras--
	}
}

// matchAlone lets each member in turn take the first partitions that suit it.
func (c *cut) matchAlone(l *layout, t topic) {
	next := make(map[string]int) // by rack: no partition before this is free and suits it
	for i, m := range c.members {
		rack := l.members[m].Rack
		p := next[rack]
		for ; p < len(c.owners) && c.hasRoom(i); p++ {
			if c.owners[p] == nobody && t.suits(rack, p) {
				c.give(i, p)
			}
		}
		next[rack] = p
	}
}

// matchTogether gives each partition in turn to the first member with room that
// it suits in every one of the topics.
func (c *cut) matchTogether(l *layout, topics []topic) {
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
			unsuited := func(t topic) bool { return !t.suits(rack, p) }
			if len(queue) > 0 && queue[0] < first && !slices.ContainsFunc(topics, unsuited) {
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

// finish lets each member in turn fill up with the first free partitions.
func (c *cut) finish() {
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
