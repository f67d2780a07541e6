package assignortest

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
)

// A Score measures one plan.
type Score struct {
	Partitions int // assigned
	Moved      int // given to someone other than the owner in [assignor.Group.Owners]
	Remote     int // given to a member in a rack that holds no replica

	// Imbalance is the highest load less the lowest, among members that want a
	// topic with partitions. Without weights, a load is a count of partitions.
	Imbalance float64

	// Unevenness is the sum of the squares of those loads. Of two plans for one
	// group, it is lower for the more even.
	Unevenness float64
}

// Measure scores a plan for g, using the options' Weight and Capacity.
func (o Options) Measure(g assignor.Group, plan assignor.Plan) Score {
	var s Score
	owners, topics := g.Owners(), topicsByName(g)
	lowest, highest := math.Inf(1), math.Inf(-1)
	for _, m := range g.Members {
		share := plan.Members[m.ID]
		for tp := range partitionsOf(share.Partitions) {
			s.Partitions++
			if owner, ok := owners[tp]; ok && owner != m.ID {
				s.Moved++
			}
			if racks := topics[tp.Topic].Racks; m.Rack != "" && tp.Partition >= 0 && int(tp.Partition) < len(racks) {
				if near := racks[tp.Partition]; len(near) > 0 && !slices.Contains(near, m.Rack) {
					s.Remote++
				}
			}
		}
		if slices.ContainsFunc(m.Topics, func(name string) bool { return topics[name].Partitions > 0 }) {
			load := o.load(m, share)
			lowest, highest = min(lowest, load), max(highest, load)
			s.Unevenness += load * load
		}
	}
	s.Imbalance = max(highest-lowest, 0)
	return s
}

func (o Options) weighted() bool { return o.Weight != nil || o.Capacity != nil }

func (o Options) weight(tp brokerkit.TopicPartition) float64 {
	if o.Weight == nil {
		return 1
	}
	return o.Weight(tp)
}

func (o Options) capacity(m assignor.Member) float64 {
	if o.Capacity == nil {
		return 1
	}
	return o.Capacity(m)
}

func (o Options) load(m assignor.Member, share assignor.Share) float64 {
	var sum float64
	for tp := range partitionsOf(share.Partitions) {
		sum += o.weight(tp)
	}
	return sum / o.capacity(m)
}

// validate refuses a group, or weights for it, that no strategy could satisfy.
func (o Options) validate(g assignor.Group) error {
	if err := g.Validate(); err != nil {
		return err
	}
	for _, m := range g.Members {
		if c := o.capacity(m); !usable(c) {
			return fmt.Errorf("the capacity of %q is %v, not a positive number", m.ID, c)
		}
	}
	for tp := range subscribed(g) {
		if w := o.weight(tp); !usable(w) {
			return fmt.Errorf("the weight of %v is %v, not a positive number", tp, w)
		}
	}
	return nil
}

func usable(x float64) bool { return x > 0 && !math.IsInf(x, 0) }

func topicsByName(g assignor.Group) map[string]assignor.Topic {
	topics := make(map[string]assignor.Topic, len(g.Topics))
	for _, t := range g.Topics {
		topics[t.Name] = t
	}
	return topics
}

// subscribed yields the partitions that a plan for g must cover.
func subscribed(g assignor.Group) iter.Seq[brokerkit.TopicPartition] {
	return func(yield func(brokerkit.TopicPartition) bool) {
		for _, t := range g.Topics {
			if !slices.ContainsFunc(g.Members, func(m assignor.Member) bool { return m.Subscribes(t.Name) }) {
				continue
			}
			for p := range t.Partitions {
				if !yield(brokerkit.TopicPartition{Topic: t.Name, Partition: p}) {
					return
				}
			}
		}
	}
}

// partitionsOf yields lists of partitions in the order of their topics' names.
func partitionsOf(lists map[string][]int32) iter.Seq[brokerkit.TopicPartition] {
	return func(yield func(brokerkit.TopicPartition) bool) {
		for _, topic := range sortedKeys(lists) {
			for _, p := range lists[topic] {
				if !yield(brokerkit.TopicPartition{Topic: topic, Partition: p}) {
					return
				}
			}
		}
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
