package assignortest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/brokerkit/brokerkit/assignor"
)

// A Shape bounds a random group.
type Shape struct {
	Members    int // at most; zero selects 6
	Topics     int // at most; zero selects 4
	Partitions int // at most, in each topic; zero selects 8
	Racks      int // zero leaves racks out

	EqualSubscriptions bool
}

// RandomGroup returns a valid group, in no order. Some of its members may be
// static or lack a rack, want a topic that does not exist, or claim partitions
// that others claim too.
func RandomGroup(rng *rand.Rand, shape Shape) assignor.Group {
	return newGenerator(rng, shape).group()
}

// RandomScript returns a [RandomGroup] and the given number of random steps.
func RandomScript(rng *rand.Rand, shape Shape, steps int) Script {
	gen := newGenerator(rng, shape)
	s := Script{Start: gen.group()}
	for range steps {
		s.Steps = append(s.Steps, gen.step())
	}
	return s
}

type generator struct {
	Shape
	rng     *rand.Rand
	topics  []string // the last does not exist at first
	common  []string // the subscription, when all have the same
	density float64  // the chance that a member wants a topic, when they do not
	present []string // member ids
	joined  int
}

func newGenerator(rng *rand.Rand, shape Shape) *generator {
	shape.Members = cmp.Or(max(shape.Members, 0), 6)
	shape.Topics = cmp.Or(max(shape.Topics, 0), 4)
	shape.Partitions = cmp.Or(max(shape.Partitions, 0), 8)
	return &generator{Shape: shape, rng: rng, density: 0.25 + 0.6*rng.Float64()}
}

func (gen *generator) oneIn(n int) bool { return gen.rng.IntN(n) == 0 }

func (gen *generator) rack() string { return fmt.Sprintf("r%d", gen.rng.IntN(gen.Racks)) }

func (gen *generator) group() assignor.Group {
	var g assignor.Group
	for i := range 2 + gen.rng.IntN(gen.Topics) {
		gen.topics = append(gen.topics, fmt.Sprintf("t%d", i))
		if i == 0 || !gen.oneIn(5) {
			gen.common = append(gen.common, gen.topics[i])
		}
	}
	for i, name := range gen.topics[:len(gen.topics)-1] {
		t := assignor.Topic{Name: name, Partitions: 1 + gen.rng.Int32N(int32(gen.Partitions))}
		if i > 0 && gen.oneIn(3) {
			t.Partitions = g.Topics[i-1].Partitions // like topics that are joined by key
		}
		if gen.Racks > 0 && !gen.oneIn(8) {
			t.Racks = make([][]string, t.Partitions)
			for p := range t.Racks {
				for range 1 + gen.rng.IntN(2) {
					t.Racks[p] = append(t.Racks[p], gen.rack())
				}
			}
		}
		g.Topics = append(g.Topics, t)
	}
	for range 1 + gen.rng.IntN(gen.Members) {
		g.Members = append(g.Members, gen.member())
	}
	if !gen.oneIn(4) {
		gen.addClaims(g)
	}
	shuffle(gen.rng, g)
	return g
}

func (gen *generator) member() assignor.Member {
	m := assignor.Member{ID: fmt.Sprintf("m%d", gen.joined), Topics: gen.subscription()}
	if gen.oneIn(5) {
		m.InstanceID = fmt.Sprintf("%c%d", 'a'+gen.rng.IntN(26), gen.joined)
	}
	if gen.Racks > 0 && !gen.oneIn(6) {
		m.Rack = gen.rack()
	}
	gen.joined++
	gen.present = append(gen.present, m.ID)
	return m
}

func (gen *generator) subscription() []string {
	if gen.EqualSubscriptions {
		return slices.Clone(gen.common)
	}
	return slices.DeleteFunc(slices.Clone(gen.topics), func(string) bool { return gen.rng.Float64() > gen.density })
}

// addClaims gives the members partitions that they own already, with a bias towards the first
// members. In some groups the claims conflict.
func (gen *generator) addClaims(g assignor.Group) {
	conflicts := gen.oneIn(3)
	for i := range g.Members {
		g.Members[i].Generation = 3
		if conflicts && gen.oneIn(3) {
			g.Members[i].Generation = 1 + gen.rng.Int32N(2)
		}
	}
	addClaim := func(topic string, p int32) {
		m := &g.Members[gen.rng.IntN(1+gen.rng.IntN(len(g.Members)))]
		if (m.Subscribes(topic) || gen.oneIn(4)) && !slices.Contains(m.Owned[topic], p) {
			if m.Owned == nil {
				m.Owned = make(map[string][]int32)
			}
			m.Owned[topic] = append(m.Owned[topic], p)
		}
	}
	for _, t := range g.Topics {
		for p := range t.Partitions {
			if !gen.oneIn(8) {
				addClaim(t.Name, p)
			}
			if conflicts && gen.oneIn(4) {
				addClaim(t.Name, p)
			}
		}
		if conflicts && gen.oneIn(4) {
			addClaim(t.Name, t.Partitions) // from before the topic was recreated with fewer partitions
		}
	}
}

func (gen *generator) step() Step {
	i := gen.rng.IntN(len(gen.present))
	id := gen.present[i]
	switch kind := gen.rng.IntN(6); {
	case kind < 2 && len(gen.present) > 1:
		gen.present = slices.Delete(gen.present, i, i+1)
		return Leave(id)
	case kind == 2:
		return AddPartitions(gen.topics[gen.rng.IntN(len(gen.topics))], 1+gen.rng.Int32N(4))
	case kind == 3 && !gen.EqualSubscriptions:
		return Subscribe(id, gen.subscription()...)
	}
	return Join(gen.member())
}

// shuffle reorders, in place, every list whose order means nothing.
func shuffle(rng *rand.Rand, g assignor.Group) {
	shuffleSlice(rng, g.Topics)
	shuffleSlice(rng, g.Members)
	for _, t := range g.Topics {
		for _, racks := range t.Racks {
			shuffleSlice(rng, racks)
		}
	}
	for _, m := range g.Members {
		shuffleSlice(rng, m.Topics)
		for _, topic := range sortedKeys(m.Owned) {
			shuffleSlice(rng, m.Owned[topic])
		}
	}
}

func shuffleSlice[E any](rng *rand.Rand, s []E) {
	rng.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] })
}
