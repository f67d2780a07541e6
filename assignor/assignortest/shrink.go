package assignortest

import (
	"iter"
	"slices"

	"github.com/brokerkit/brokerkit/assignor"
)

// shrinkBudget bounds the groups tried, for the sake of large hand-written ones.
const shrinkBudget = 5000

// shrink simplifies a failure's group for as long as the same property fails.
func (c *checker) shrink(f *Failure) *Failure {
	if f.Property == Termination {
		return f // each try would leave another goroutine spinning
	}
	tries := 1
	if f.Property == Determinism {
		tries = 10
	}
	for budget, smaller := shrinkBudget, true; smaller; {
		smaller = false
		for g := range c.simpler(f.Group) {
			for i := 0; i < tries && !smaller; i++ {
				_, next := c.check(g)
				budget--
				if budget == 0 || next != nil && next.Property == Termination {
					return f
				}
				if next != nil && next.Property == f.Property {
					f = next
					smaller = true
				}
			}
			if smaller {
				break
			}
		}
	}
	return f
}

// simpler yields copies of g with something taken away, the largest removals first. User
// data stays, since only the strategy knows what is well-formed.
func (c *checker) simpler(g assignor.Group) iter.Seq[assignor.Group] {
	return func(yield func(assignor.Group) bool) {
		for _, edit := range slices.Concat(groupEdits(g), memberEdits(g, c.EqualSubscriptions)) {
			smaller := clone(g)
			edit(&smaller)
			if !yield(smaller) {
				return
			}
		}
	}
}

type edit func(*assignor.Group)

func groupEdits(g assignor.Group) (edits []edit) {
	for n := len(g.Members) / 2; n > 0; n /= 2 { // a group keeps at least its leader
		for i := 0; i+n <= len(g.Members); i += n {
			edits = append(edits, func(g *assignor.Group) { g.Members = slices.Delete(g.Members, i, i+n) })
		}
	}

	names := topicsByName(g)
	for _, m := range g.Members {
		for _, name := range slices.Concat(m.Topics, sortedKeys(m.Owned)) {
			names[name] = assignor.Topic{}
		}
	}
	for _, name := range sortedKeys(names) {
		edits = append(edits, func(g *assignor.Group) {
			g.Topics = slices.DeleteFunc(g.Topics, func(t assignor.Topic) bool { return t.Name == name })
			for i := range g.Members {
				unsubscribe(&g.Members[i], name)
				delete(g.Members[i].Owned, name)
			}
		})
	}

	for i, t := range g.Topics {
		for n := t.Partitions / 2; n > 0; n /= 2 {
			edits = append(edits,
				func(g *assignor.Group) { removePartitions(g, i, t.Partitions-n, n) },
				func(g *assignor.Group) { removePartitions(g, i, 0, n) })
		}
		if t.Racks != nil {
			edits = append(edits, func(g *assignor.Group) { g.Topics[i].Racks = nil })
		}
	}
	return edits
}

// removePartitions removes n partitions of topic i, and renumbers those after them.
func removePartitions(g *assignor.Group, i int, first, n int32) {
	t := &g.Topics[i]
	t.Partitions -= n
	t.Racks = slices.Delete(t.Racks, min(int(first), len(t.Racks)), min(int(first+n), len(t.Racks)))
	for _, m := range g.Members {
		if owned, ok := m.Owned[t.Name]; ok {
			owned = slices.DeleteFunc(owned, func(p int32) bool { return p >= first && p < first+n })
			for j, p := range owned {
				if p >= first {
					owned[j] -= n
				}
			}
			m.Owned[t.Name] = owned
		}
	}
}

func memberEdits(g assignor.Group, keepSubscriptions bool) (edits []edit) {
	for i, m := range g.Members {
		add := func(applies bool, change func(*assignor.Member)) {
			if applies {
				edits = append(edits, func(g *assignor.Group) { change(&g.Members[i]) })
			}
		}
		add(m.Owned != nil, func(m *assignor.Member) { m.Owned = nil })
		add(m.Rack != "", func(m *assignor.Member) { m.Rack = "" })
		add(m.InstanceID != "", func(m *assignor.Member) { m.InstanceID = "" })
		add(m.Generation != 0 && m.Owned == nil, func(m *assignor.Member) { m.Generation = 0 })
		for _, name := range m.Topics {
			add(!keepSubscriptions, func(m *assignor.Member) { unsubscribe(m, name) })
		}
		for _, name := range sortedKeys(m.Owned) {
			add(true, func(m *assignor.Member) { delete(m.Owned, name) })
			for j := range m.Owned[name] {
				add(true, func(m *assignor.Member) { m.Owned[name] = slices.Delete(m.Owned[name], j, j+1) })
			}
		}
	}
	return edits
}

func unsubscribe(m *assignor.Member, topic string) {
	m.Topics = slices.DeleteFunc(m.Topics, func(name string) bool { return name == topic })
}
