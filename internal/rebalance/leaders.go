package rebalance

import "slices"

// balanceLeaders evens out the preferred leaders. It only reorders each partition's replicas, which copies
// nothing.
//
// One leadership at a time passes from a broker to one with at least two fewer, along the shortest
// chain of partitions. Each broker within the chain gains one leadership and gives one up.
func (p *planner) balanceLeaders() {
	h := handovers{brokers: p.brokers, offers: make([][]*partition, len(p.brokers)*len(p.brokers))}
	// Offers are taken from the end, so partitions that move anyway are reordered first.
	for _, changed := range []bool{false, true} {
		for _, part := range p.partitions {
			if part.changed() == changed {
				part.planned[0].leaders++
				h.offer(part)
			}
		}
	}
	// A broker that finds no chain never will, since no later chain enters the brokers that it reaches.
	for givers := slices.Clone(p.givers); len(givers) > 0; {
		most := slices.MaxFunc(givers, func(a, b *broker) int { return a.leaders - b.leaders })
		if !h.shiftFrom(most) {
			givers = slices.DeleteFunc(givers, func(b *broker) bool { return b == most })
		}
	}
}

// handovers lists, for each two brokers, the partitions that the first could hand to the second. A
// list may still hold some that the first no longer leads.
type handovers struct {
	brokers []*broker
	offers  [][]*partition // by leader, then by follower
}

func (h handovers) list(from, to *broker) *[]*partition {
	return &h.offers[from.index*len(h.brokers)+to.index]
}

func (h handovers) offer(part *partition) {
	for _, to := range part.planned[1:] {
		if !part.Pinned && to.State == Up {
			list := h.list(part.planned[0], to)
			*list = append(*list, part)
		}
	}
}

// find returns a partition that one broker can hand to the other, or nil.
func (h handovers) find(from, to *broker) *partition {
	for list := h.list(from, to); len(*list) > 0; *list = (*list)[:len(*list)-1] {
		if last := (*list)[len(*list)-1]; last.planned[0] == from {
			return last
		}
	}
	return nil
}

// shiftFrom takes one leadership from a broker, and reports whether it found a chain to do so. Of the
// brokers that it can reach, the one with the fewest gains it.
func (h handovers) shiftFrom(from *broker) bool {
	// via holds, for each broker that the search has reached, the partition that it would take.
	via := make([]*partition, len(h.brokers))
	fewest := from
	for queue := []*broker{from}; len(queue) > 0; queue = queue[1:] {
		for _, to := range h.brokers {
			if to == from || via[to.index] != nil {
				continue
			}
			via[to.index] = h.find(queue[0], to)
			if via[to.index] == nil {
				continue
			}
			queue = append(queue, to)
			if to.leaders < fewest.leaders {
				fewest = to
			}
		}
	}
	if fewest.leaders >= from.leaders-1 {
		return false
	}
	for to := fewest; to != from; {
		part := via[to.index]
		giver := part.planned[0]
		part.planned[slices.Index(part.planned, to)] = giver
		part.planned[0] = to
		giver.leaders--
		to.leaders++
		h.offer(part)
		to = giver
	}
	return true
}
