package assignor

import (
	"container/heap"
	"math"
	"slices"
)

const (
	unreached int32 = -1            // as a depth
	far       int64 = math.MaxInt64 // as a distance
)

// flow moves all excess among a block's nodes to members with room, at the least
// cost. It is the primal-dual method, with Dinic's blocking flows between
// repricings. If it reports false, the nodes that the excess left over cannot
// reach are those whose distance is far.
func (n *network) flow(nodes []int32, members int) bool {
	for slices.ContainsFunc(nodes, func(v int32) bool { return n.nodes[v].excess > 0 }) {
		if !n.label(nodes, members) {
			if !n.reprice(nodes) {
				return false
			}
			continue
		}
		for _, v := range nodes {
			if source := &n.nodes[v]; source.excess > 0 {
				source.excess -= n.push(v, source.excess)
			}
		}
	}
	return true
}

// give returns what it costs, at current prices, for a cell's member to hold one
// more from its pool, and for how many that cost stands.
func (n *network) give(c *cell) (cost int64, room int32) {
	cost = n.nodes[c.pool].price - n.nodes[c.member].price
	if c.remote {
		cost += n.remoteCost
	}
	switch {
	case c.held < c.owned:
		return cost - 1, c.owned - c.held
	case c.pool == n.blanks:
		return cost, 1 - c.held
	}
	return cost, math.MaxInt32
}

// release is the reverse of give: the member holds one fewer.
func (n *network) release(c *cell) (cost int64, room int32) {
	cost = n.nodes[c.member].price - n.nodes[c.pool].price
	if c.remote {
		cost -= n.remoteCost
	}
	if c.held > c.owned {
		return cost, c.held - c.owned
	}
	return cost + 1, c.held
}

func isFree(cost int64, room int32) bool { return cost == 0 && room > 0 }

// label begins a round: it sets each node's depth by free moves from the excess,
// and reports whether a member with room was reached.
func (n *network) label(nodes []int32, members int) (found bool) {
	queue := n.queue[:0]
	reach := func(v, depth int32) {
		n.nodes[v].depth = depth
		queue = append(queue, v)
		if v < n.members {
			members--
			found = found || n.nodes[v].excess < 0
		}
	}
	for _, v := range nodes {
		n.nodes[v].depth, n.nodes[v].opened = unreached, false
		if n.nodes[v].excess > 0 {
			reach(v, 0)
		}
	}
	// Paths end at members, so there is no need to go on once all are reached.
	for head := 0; head < len(queue) && members > 0; head++ {
		from := &n.nodes[queue[head]]
		for i := from.lo; i < from.hi; i++ {
			if c := &n.cells[i]; n.nodes[c.member].depth == unreached && isFree(n.give(c)) {
				reach(c.member, from.depth+1)
			}
		}
		for _, i := range from.holds {
			if c := &n.cells[i]; n.nodes[c.pool].depth == unreached && isFree(n.release(c)) {
				reach(c.pool, from.depth+1)
			}
		}
	}
	n.queue, n.arcs = queue, n.arcs[:0]
	return found
}

// open lists the free moves that lead from v one deeper.
func (n *network) open(v int32) {
	from, start := &n.nodes[v], len(n.arcs)
	for i := from.lo; i < from.hi; i++ {
		if c := &n.cells[i]; n.nodes[c.member].depth == from.depth+1 && isFree(n.give(c)) {
			n.arcs = append(n.arcs, i)
		}
	}
	for _, i := range from.holds {
		if c := &n.cells[i]; n.nodes[c.pool].depth == from.depth+1 && isFree(n.release(c)) {
			n.arcs = append(n.arcs, i)
		}
	}
	from.opened, from.live, from.next = true, n.arcs[start:], 0
	if v != n.blanks {
		// Scatter the starting points, or every pool would fill the same members
		// first and the last pools would go whole to the few that are left.
		const golden = 0x9E3779B9
		from.next = int(uint64(uint32(v)*golden) * uint64(len(from.live)) >> 32)
	}
}

// push sends up to want partitions from v to members with room, and returns how
// many arrived. It goes round v's moves a part at a time to spread each topic: a
// pool gives to its members equally, and a member releases from its pools in
// proportion.
func (n *network) push(v, want int32) (sent int32) {
	from := &n.nodes[v]
	if from.excess < 0 {
		sent = min(want, -from.excess)
		from.excess += sent
	}
	if sent < want && !from.opened {
		n.open(v)
	}
	for sent < want && len(from.live) > 0 {
		rest, lap := want-sent, int32(len(from.live))
		equal := max(rest/lap, 1)
		for ; lap > 0 && sent < want && len(from.live) > 0; lap-- {
			if from.next >= len(from.live) {
				from.next = 0
			}
			i := from.live[from.next]
			c := &n.cells[i]

			var room, part, moved int32
			if v == c.pool {
				_, room = n.give(c)
				part = min(equal, room, want-sent)
				if moved = n.push(c.member, part); moved > 0 {
					n.hold(i, moved)
				}
			} else {
				_, room = n.release(c)
				load := int64(n.quota) + int64(from.excess)
				part = min(max(int32(min(int64(rest)*int64(c.held)/load, int64(rest))), 1), room, want-sent)
				moved = n.push(c.pool, part)
				c.held -= moved
			}
			sent += moved

			if moved == part && moved < room {
				from.next++
			} else { // blocked further on, or no longer free
				last := len(from.live) - 1
				from.live[from.next], from.live = from.live[last], from.live[:last]
			}
		}
	}
	return sent
}

// reprice raises each node's price by its distance from the excess, which makes
// the cheapest way to every node free. It reports whether a member with room can
// be reached at any cost.
func (n *network) reprice(nodes []int32) (found bool) {
	relax := func(v int32, distance int64) {
		if distance < n.nodes[v].distance {
			n.nodes[v].distance = distance
			heap.Push(&n.heap, visit{distance, v})
		}
	}
	for _, v := range nodes {
		n.nodes[v].distance = far
		if n.nodes[v].excess > 0 {
			relax(v, 0)
		}
	}
	var farthest int64
	for len(n.heap) > 0 {
		at := heap.Pop(&n.heap).(visit)
		from := &n.nodes[at.node]
		if at.distance > from.distance {
			continue
		}
		farthest, found = at.distance, found || from.excess < 0
		for i := from.lo; i < from.hi; i++ {
			if cost, room := n.give(&n.cells[i]); room > 0 {
				relax(n.cells[i].member, at.distance+cost)
			}
		}
		for _, i := range from.holds {
			if cost, room := n.release(&n.cells[i]); room > 0 {
				relax(n.cells[i].pool, at.distance+cost)
			}
		}
	}
	for _, v := range nodes {
		n.nodes[v].price += min(n.nodes[v].distance, farthest)
	}
	return found
}

type visit struct {
	distance int64
	node     int32
}

// distances is a heap of visits, nearest first.
type distances []visit

func (d distances) Len() int           { return len(d) }
func (d distances) Less(i, j int) bool { return d[i].distance < d[j].distance }
func (d distances) Swap(i, j int)      { d[i], d[j] = d[j], d[i] }
func (d *distances) Push(v any)        { *d = append(*d, v.(visit)) }

func (d *distances) Pop() any {
	last := (*d)[len(*d)-1]
	*d = (*d)[:len(*d)-1]
	return last
}
