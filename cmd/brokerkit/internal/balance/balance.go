// Package balance plans where the replicas of existing partitions should be. Unlike placing a new
// partition, each move copies a log, so it makes few.
//
// A plan has three steps: move the replicas off the brokers that are not to be used, even out the number
// of replicas on each broker, and even out the preferred leaders. A slot is an index into a partition's
// list of replicas, and a broker's load is the number of replicas that it has.
package balance

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// Assignment lists each partition's replicas, the preferred leader first.
type Assignment map[brokerkit.TopicPartition][]int32

// Plan returns an assignment that uses only the given brokers, which map to their racks.
// Each partition keeps its number of replicas. Brokers get even shares of the replicas and
// of the preferred leaders, as far as that puts no partition on fewer racks.
func Plan(current Assignment, racks map[int32]string) (Assignment, error) {
	p := &planner{racks: racks, brokers: slices.Sorted(maps.Keys(racks)), load: map[int32]int{}}
	planned := Assignment{}
	topicLoads := map[string]map[int32]int{}
	for _, tp := range slices.SortedFunc(maps.Keys(current), brokerkit.TopicPartition.Compare) {
		if len(current[tp]) > len(racks) {
			return nil, fmt.Errorf("partition %v has %d replicas, and the brokers to hold them number %d", tp, len(current[tp]), len(racks))
		}
		if topicLoads[tp.Topic] == nil {
			topicLoads[tp.Topic] = map[int32]int{}
		}
		planned[tp] = slices.Clone(current[tp])
		p.partitions = append(p.partitions, partition{current[tp], planned[tp], topicLoads[tp.Topic]})
		for _, id := range current[tp] {
			p.load[id]++
			topicLoads[tp.Topic][id]++
			p.total++
		}
	}
	if p.total > 0 {
		p.drainRemovedBrokers()
		p.balanceReplicas()
		p.balanceLeaders()
	}
	return planned, nil
}

type partition struct {
	original, replicas []int32
	topicLoad          map[int32]int // shared by the topic's partitions
}

type planner struct {
	racks      map[int32]string
	brokers    []int32
	partitions []partition
	load       map[int32]int
	total      int
}

func (p *planner) move(part partition, slot int, to int32) {
	from := part.replicas[slot]
	p.load[from]--
	part.topicLoad[from]--
	part.replicas[slot] = to
	p.load[to]++
	part.topicLoad[to]++
}

// rackConflicts returns 1 if putting the broker in the slot would give the partition two replicas on one
// rack, and otherwise 0. A broker with no rack counts as being on one of its own.
func (p *planner) rackConflicts(part partition, slot int, id int32) int {
	for i, other := range part.replicas {
		if i != slot && p.racks[id] != "" && p.racks[other] == p.racks[id] {
			return 1
		}
	}
	return 0
}

// bestBroker returns the allowed broker that should take over a slot, if there is one. It prefers no rack
// conflict, then the least load, then the fewest replicas of the same topic.
func (p *planner) bestBroker(part partition, slot int, allowed func(int32) bool) (bestBroker int32, found bool) {
	for _, id := range p.brokers {
		if slices.Contains(part.replicas, id) || !allowed(id) {
			continue
		}
		if !found || cmp.Or(p.rackConflicts(part, slot, id)-p.rackConflicts(part, slot, bestBroker), p.load[id]-p.load[bestBroker], part.topicLoad[id]-part.topicLoad[bestBroker]) < 0 {
			bestBroker, found = id, true
		}
	}
	return bestBroker, found
}

// drainRemovedBrokers moves every replica that is on a broker outside the plan.
func (p *planner) drainRemovedBrokers() {
	for _, part := range p.partitions {
		for slot, id := range part.replicas {
			if _, stays := p.racks[id]; !stays {
				to, _ := p.bestBroker(part, slot, func(int32) bool { return true }) // Plan has checked that there are enough brokers
				p.move(part, slot, to)
			}
		}
	}
}

// balanceReplicas moves replicas to brokers that have at least two fewer, until no such move is left.
//
// Each round moves from brokers above one load to brokers below another. Moves from above the average to
// below it come first, so that no broker both gives and takes. Only rack constraints can leave work for
// the last round. Within a round, it prefers replicas that are moving anyway, and then moves that also
// even out a topic.
func (p *planner) balanceReplicas() {
	floor := p.total / len(p.brokers)
	ceiling := (p.total + len(p.brokers) - 1) / len(p.brokers)
	for _, round := range []struct{ above, below int }{{ceiling, floor}, {ceiling, ceiling}, {floor, floor}, {0, p.total}} {
		for _, worthwhile := range []func(part partition, from, to int32) bool{
			func(part partition, from, _ int32) bool { return !slices.Contains(part.original, from) }, // it is moving anyway
			func(part partition, from, to int32) bool { return part.topicLoad[from]-part.topicLoad[to] > 1 },
			func(part partition, from, to int32) bool { return part.topicLoad[from] > part.topicLoad[to] },
			func(partition, int32, int32) bool { return true },
		} {
			for moved := true; moved; {
				moved = p.movePass(round.above, round.below, worthwhile)
			}
		}
	}
}

// movePass visits each replica once, and makes the worthwhile moves from a load over above to one under
// below.
func (p *planner) movePass(above, below int, worthwhile func(part partition, from, to int32) bool) (moved bool) {
	for _, part := range p.partitions {
		for slot, from := range slices.Backward(part.replicas) { // so that leaders move last
			if p.load[from] <= above {
				continue
			}
			to, found := p.bestBroker(part, slot, func(to int32) bool {
				return p.load[to] < min(below, p.load[from]-1) && p.rackConflicts(part, slot, to) <= p.rackConflicts(part, slot, from) && worthwhile(part, from, to)
			})
			if found {
				p.move(part, slot, to)
				moved = true
			}
		}
	}
	return moved
}

// balanceLeaders evens out the preferred leaders. It only reorders each partition's replicas, which copies
// nothing.
func (p *planner) balanceLeaders() {
	leads := map[int32]int{}
	for _, part := range p.partitions {
		leads[part.replicas[0]]++
	}
	for moved := true; moved; {
		moved = false
		for _, part := range p.partitions {
			least := slices.MinFunc(part.replicas, func(a, b int32) int { return leads[a] - leads[b] })
			if leads[least] < leads[part.replicas[0]]-1 {
				promote(part, least, leads)
				moved = true
			}
		}
		moved = moved || slices.ContainsFunc(p.brokers, func(id int32) bool { return p.shiftLeadership(id, leads) })
	}
}

func promote(part partition, id int32, leads map[int32]int) {
	leads[part.replicas[0]]--
	leads[id]++
	slot := slices.Index(part.replicas, id)
	part.replicas[0], part.replicas[slot] = id, part.replicas[0]
}

// shiftLeadership takes one leadership from a broker when no direct swap helps. It searches for a chain of
// partitions that ends at a broker with at least two fewer. Each broker within the chain gains one
// leadership and gives one up. It reports whether it found such a chain.
func (p *planner) shiftLeadership(from int32, leads map[int32]int) bool {
	// via maps each broker that the search has reached to the partition whose leadership it would take.
	via := map[int32]partition{from: {}}
	for grew := true; grew; {
		grew = false
		for _, part := range p.partitions {
			if _, reached := via[part.replicas[0]]; !reached {
				continue
			}
			for _, id := range part.replicas[1:] {
				if _, reached := via[id]; reached {
					continue
				}
				via[id] = part
				grew = true
				if leads[id] >= leads[from]-1 {
					continue
				}
				for id != from {
					giver := via[id].replicas[0]
					promote(via[id], id, leads)
					id = giver
				}
				return true
			}
		}
	}
	return false
}
