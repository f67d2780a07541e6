package rebalance

import "slices"

// balanceCounts moves small logs to brokers that have at least two replicas fewer, until no such move
// is left.
//
// Each round moves from brokers above one count to brokers below another. Moves from above the average to
// below it come first, so that no broker both gives and takes. Only rack constraints can leave work for
// the last round. Within a round, it prefers replicas that are moving anyway, and then moves that also
// even out a topic.
func (p *planner) balanceCounts() {
	movable := slices.DeleteFunc(slices.Clone(p.partitions), func(part *partition) bool { return part.Pinned || part.weight() > 0 })
	total := 0
	for _, b := range p.givers {
		total += b.replicas
	}
	floor := total / len(p.givers)
	ceiling := (total + len(p.givers) - 1) / len(p.givers)
	for _, round := range []countRound{{ceiling, floor}, {ceiling, ceiling}, {floor, floor}, {0, total}} {
		for _, worthwhile := range []func(part *partition, from, to *broker) bool{
			func(part *partition, from, _ *broker) bool { return !slices.Contains(part.Replicas, from.ID) }, // it is moving anyway
			func(part *partition, from, to *broker) bool {
				return part.topicReplicas[from]-part.topicReplicas[to] > 1
			},
			func(part *partition, from, to *broker) bool { return part.topicReplicas[from] > part.topicReplicas[to] },
			func(*partition, *broker, *broker) bool { return true },
		} {
			for moved := true; moved; {
				moved = p.countPass(movable, round, worthwhile)
			}
		}
	}
}

// A countRound moves replicas from brokers with more than above to brokers with fewer than below.
type countRound struct{ above, below int }

// countPass visits each replica once, and makes the round's worthwhile moves.
func (p *planner) countPass(movable []*partition, round countRound, worthwhile func(part *partition, from, to *broker) bool) (moved bool) {
	fewest := p.fewestReplicas()
	for _, part := range movable {
		for slot, from := range slices.Backward(part.planned) { // so that leaders move last
			below := min(round.below, from.replicas-1)
			if from.replicas <= round.above || fewest >= below {
				continue
			}
			to := p.bestTaker(part, slot, func(to *broker) bool {
				return to.replicas < below && part.mayMove(slot, to) && worthwhile(part, from, to)
			})
			if to != nil {
				part.move(slot, to)
				fewest = p.fewestReplicas()
				moved = true
			}
		}
	}
	return moved
}

func (p *planner) fewestReplicas() int {
	return slices.MinFunc(p.takers, func(a, b *broker) int { return a.replicas - b.replicas }).replicas
}
