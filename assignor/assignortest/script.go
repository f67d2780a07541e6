package assignortest

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit/assignor"
)

// A Script is the life of one group. It rebalances at the start and after each
// step, and members own what the last rebalance gave them.
type Script struct {
	Start assignor.Group
	Steps []Step
}

// A Step is one change to a group. The zero Step changes nothing, and the group
// rebalances all the same.
type Step struct {
	text   string
	change func(*assignor.Group) error
}

// String describes the step.
func (s Step) String() string {
	if s.change == nil {
		return "no change"
	}
	return s.text
}

func (s Step) apply(g *assignor.Group) error {
	if s.change == nil {
		return nil
	}
	return s.change(g)
}

// Join adds a member. Give it Owned and an old Generation to play one that
// missed some rebalances.
func Join(m assignor.Member) Step {
	m = cloneMember(m)
	return Step{m.ID + " joins", func(g *assignor.Group) error {
		g.Members = append(g.Members, cloneMember(m))
		return nil
	}}
}

// Leave removes a member.
func Leave(id string) Step {
	return onMember(id, id+" leaves", func(g *assignor.Group, i int) { g.Members = slices.Delete(g.Members, i, i+1) })
}

// Subscribe replaces a member's subscription. It still owns what it had.
func Subscribe(id string, topics ...string) Step {
	topics = slices.Clone(topics)
	return onMember(id, fmt.Sprintf("%s subscribes to %v", id, topics), func(g *assignor.Group, i int) {
		g.Members[i].Topics = slices.Clone(topics)
	})
}

// AddPartitions adds n partitions to a topic, which it creates if need be.
func AddPartitions(topic string, n int32) Step {
	return Step{fmt.Sprintf("%s grows by %d", topic, n), func(g *assignor.Group) error {
		if n < 0 {
			return errors.New("a topic cannot lose partitions")
		}
		if i := slices.IndexFunc(g.Topics, func(t assignor.Topic) bool { return t.Name == topic }); i >= 0 {
			g.Topics[i].Partitions += n
		} else {
			g.Topics = append(g.Topics, assignor.Topic{Name: topic, Partitions: n})
		}
		return nil
	}}
}

func onMember(id, text string, change func(g *assignor.Group, i int)) Step {
	return Step{text, func(g *assignor.Group) error {
		i := slices.IndexFunc(g.Members, func(m assignor.Member) bool { return m.ID == id })
		if i < 0 {
			return fmt.Errorf("the group has no member %q", id)
		}
		change(g, i)
		return nil
	}}
}

// Apply returns a copy of g as it joins its next rebalance: each member owns its
// share of the plan, in a generation newer than any in g.
func Apply(g assignor.Group, plan assignor.Plan) assignor.Group {
	var newest int32
	for _, m := range g.Members {
		newest = max(newest, m.Generation)
	}
	g = clone(g)
	for i := range g.Members {
		m := &g.Members[i]
		m.Owned = cloneLists(plan.Members[m.ID].Partitions)
		m.Generation = newest + 1
	}
	return g
}

// clone copies all of g, keeping its order.
func clone(g assignor.Group) assignor.Group {
	g.Topics, g.Members = slices.Clone(g.Topics), slices.Clone(g.Members)
	for i := range g.Topics {
		t := &g.Topics[i]
		t.Racks = slices.Clone(t.Racks)
		for p := range t.Racks {
			t.Racks[p] = slices.Clone(t.Racks[p])
		}
	}
	for i := range g.Members {
		g.Members[i] = cloneMember(g.Members[i])
	}
	return g
}

func cloneMember(m assignor.Member) assignor.Member {
	m.Topics = slices.Clone(m.Topics)
	m.Owned = cloneLists(m.Owned)
	m.UserData = slices.Clone(m.UserData)
	return m
}

func cloneLists(lists map[string][]int32) map[string][]int32 {
	lists = maps.Clone(lists)
	for topic, partitions := range lists {
		lists[topic] = slices.Clone(partitions)
	}
	return lists
}
