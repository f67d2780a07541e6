// Package rebalance plans where the replicas of existing partitions should be. Unlike placing a new
// partition, each move copies a log, so it makes few. It is pure: the same cluster gives the same plan.
//
// A plan has four steps:
//
//  1. Move the replicas off the brokers that are leaving.
//  2. Even out the bytes on each broker, by moving large logs (bytes.go).
//  3. Even out the number of replicas, by moving small logs (counts.go).
//  4. Even out the preferred leaders, which copies nothing (leaders.go).
//
// Steps 2 and 3 do not disturb each other, since a small log counts as empty. Only step 1 may put a
// partition on fewer racks, and only if no broker is left on another.
//
// A slot is an index into a partition's list of replicas.
package rebalance

import (
	"cmp"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// SmallLog is the size in bytes below which a log counts as empty.
const SmallLog = 1 << 20

// Cluster is what a plan starts from.
type Cluster struct {
	// Brokers may leave out one that holds replicas, which then counts as [Down].
	Brokers    []Broker
	Partitions []Partition
	// DrainOnly leaves alone each partition that has no replica on a leaving broker.
	DrainOnly bool
}

// Broker is a broker and its part in a plan.
type Broker struct {
	ID    brokerkit.BrokerID
	Rack  string
	State State
}

// State says whether a broker may give replicas away, and take them.
type State int8

// The states.
const (
	Down    State = iota // neither gives nor takes
	Up                   // gives and takes
	Full                 // only gives
	Leaving              // gives all that it has
)

// Partition is a partition's replicas, the preferred leader first, and the size of its log.
type Partition struct {
	brokerkit.TopicPartition
	Replicas []brokerkit.BrokerID
	Bytes    int64 `json:",omitempty"`
	// Pinned keeps its replicas where they are, but for those on leaving brokers.
	Pinned bool `json:",omitempty"`
}

// Move gives a partition other replicas, or the same in another order.
type Move struct {
	brokerkit.TopicPartition
	From, To []brokerkit.BrokerID
	// Bytes is the size of its log, which each new replica copies.
	Bytes int64
}

// Plan returns the moves that balance the cluster, in the order of its partitions. Each partition
// keeps its number of replicas, so one stays on a leaving broker if no other can take it.
func Plan(c Cluster) []Move {
	p := newPlanner(c)
	p.drain()
	if c.DrainOnly {
		for _, part := range p.partitions {
			part.Pinned = part.Pinned || !part.changed()
		}
	} else if len(p.takers) > 0 {
		p.balanceBytes()
		p.balanceCounts()
	}
	p.balanceLeaders()

	var moves []Move
	for _, part := range p.partitions {
		if !part.changed() {
			continue
		}
		move := Move{TopicPartition: part.TopicPartition, From: part.Replicas, Bytes: part.Bytes}
		for _, b := range part.planned {
			move.To = append(move.To, b.ID)
		}
		moves = append(moves, move)
	}
	return moves
}

// broker is a broker with what the plan so far gives it.
type broker struct {
	Broker
	index             int // in planner.brokers
	rack              int // the index of the first broker on its rack
	bytes             int64
	replicas, leaders int
}

// partition is a partition with the replicas that the plan so far gives it.
type partition struct {
	Partition
	planned []*broker
	// topicReplicas counts the replicas of its topic on each broker. The topic's partitions share it.
	topicReplicas map[*broker]int
}

func (part *partition) changed() bool {
	return !slices.EqualFunc(part.planned, part.Replicas, func(b *broker, id brokerkit.BrokerID) bool { return b.ID == id })
}

// weight returns the bytes that each replica counts as.
func (part *partition) weight() int64 {
	if part.Bytes < SmallLog {
		return 0
	}
	return part.Bytes
}

// count adds one replica to a broker's totals, or subtracts it if by is -1.
func (part *partition) count(b *broker, by int) {
	b.replicas += by
	b.bytes += int64(by) * part.weight()
	part.topicReplicas[b] += by
}

func (part *partition) move(slot int, to *broker) {
	part.count(part.planned[slot], -1)
	part.planned[slot] = to
	part.count(to, +1)
}

// rackConflicts returns 1 if putting the broker in the slot would give the partition two replicas on one
// rack, and otherwise 0. A broker with no rack counts as being on one of its own, and a replica that
// is about to leave as being on none.
func (part *partition) rackConflicts(slot int, b *broker) int {
	for i, other := range part.planned {
		if i != slot && other.rack == b.rack && other.State != Leaving {
			return 1
		}
	}
	return 0
}

// mayMove reports whether a broker can take over a slot without costing the partition a rack.
func (part *partition) mayMove(slot int, to *broker) bool {
	return (part.rackConflicts(slot, to) == 0 || part.rackConflicts(slot, part.planned[slot]) == 1) && !slices.Contains(part.planned, to)
}

type planner struct {
	brokers []*broker
	// givers holds the brokers that share the load, and takers those of them that have room.
	givers, takers []*broker
	partitions     []*partition
}

func newPlanner(c Cluster) *planner {
	p := &planner{}
	byID := map[brokerkit.BrokerID]*broker{}
	add := func(described Broker) {
		b := &broker{Broker: described, index: len(p.brokers), rack: len(p.brokers)}
		if first := slices.IndexFunc(p.brokers, func(other *broker) bool { return other.Rack == b.Rack }); first >= 0 && b.Rack != "" {
			b.rack = first
		}
		byID[b.ID] = b
		p.brokers = append(p.brokers, b)
		if b.State == Up || b.State == Full {
			p.givers = append(p.givers, b)
		}
		if b.State == Up {
			p.takers = append(p.takers, b)
		}
	}
	for _, b := range c.Brokers {
		add(b)
	}
	topicReplicas := map[string]map[*broker]int{}
	for _, described := range c.Partitions {
		if len(described.Replicas) == 0 {
			continue
		}
		if topicReplicas[described.Topic] == nil {
			topicReplicas[described.Topic] = map[*broker]int{}
		}
		part := &partition{Partition: described, topicReplicas: topicReplicas[described.Topic]}
		for _, id := range part.Replicas {
			if byID[id] == nil {
				add(Broker{ID: id})
			}
			part.planned = append(part.planned, byID[id])
			part.count(byID[id], +1)
			part.Pinned = part.Pinned || byID[id].State == Down
		}
		p.partitions = append(p.partitions, part)
	}
	return p
}

// bestTaker returns the allowed broker that should take over a slot, or nil. It prefers no rack
// conflict, then for a large log the fewest bytes, then the fewest replicas, and then the fewest of
// the same topic.
func (p *planner) bestTaker(part *partition, slot int, allowed func(*broker) bool) (best *broker) {
	compare := func(a, b *broker) int {
		if order := part.rackConflicts(slot, a) - part.rackConflicts(slot, b); order != 0 {
			return order
		}
		if part.weight() > 0 && a.bytes != b.bytes {
			return cmp.Compare(a.bytes, b.bytes)
		}
		if a.replicas != b.replicas {
			return a.replicas - b.replicas
		}
		return part.topicReplicas[a] - part.topicReplicas[b]
	}
	for _, b := range p.takers {
		if allowed(b) && !slices.Contains(part.planned, b) && (best == nil || compare(b, best) < 0) {
			best = b
		}
	}
	return best
}

// drain moves the replicas that are on leaving brokers. The largest go first, so that the smaller
// ones can fill the gaps.
func (p *planner) drain() {
	bySize := slices.Clone(p.partitions)
	slices.SortStableFunc(bySize, func(a, b *partition) int { return cmp.Compare(b.weight(), a.weight()) })
	for _, part := range bySize {
		for slot, from := range part.planned {
			if from.State != Leaving {
				continue
			}
			if to := p.bestTaker(part, slot, func(*broker) bool { return true }); to != nil {
				part.move(slot, to)
			}
		}
	}
}
