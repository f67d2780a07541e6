package assignor

import (
	"container/heap"
	"math"
	"slices"
)

// This file solves one subproblem of a network by the primal-dual method for minimum-cost flow.
//
// A node with excess has partitions to get rid of: a pool that has not placed them all, or a member
// above its quota. A partition travels to a member with room by a chain of moves, which alternate
// between a pool giving one to a member and a member releasing one to a pool. Each round is:
//  1. buildLevels searches breadth-first from the excess, by moves whose reduced cost is zero.
//  2. If that reaches a member with room, push sends all that it can along those levels, as in
//     Dinic's blocking flow.
//  3. If not, updatePotentials runs Dijkstra's algorithm and adds each node's distance to its
//     potential, so that the cheapest remaining paths now cost zero.
//
// The invariant is that no possible move has a negative reduced cost. So when no excess is left,
// the flow is the cheapest.

const (
	unreached int32 = -1            // as a depth
	infinite  int64 = math.MaxInt64 // as a distance
)

// flow moves all the excess among a subproblem's nodes to members with room, at the least cost. It
// returns false if some is stuck. The nodes that the stuck excess cannot reach are then those whose
// distance is infinite.
func (n *network) flow(nodes []int32, members int) bool {
	for slices.ContainsFunc(nodes, func(v int32) bool { return n.nodes[v].excess > 0 }) {
		if !n.buildLevels(nodes, members) {
			if !n.updatePotentials(nodes) {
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

// giveCost returns the reduced cost for an edge's member to hold one more from its pool, and how
// many it can take at that cost.
func (n *network) giveCost(e *edge) (cost int64, room int32) {
	cost = n.nodes[e.pool].potential - n.nodes[e.member].potential
	if e.remote {
		cost += n.remoteCost
	}
	switch {
	case e.held < e.owned:
		return cost - 1, e.owned - e.held
	case e.pool == n.dummies:
		return cost, 1 - e.held
	}
	return cost, math.MaxInt32
}

// releaseCost is the reverse of giveCost: the member holds one fewer.
func (n *network) releaseCost(e *edge) (cost int64, room int32) {
	cost = n.nodes[e.member].potential - n.nodes[e.pool].potential
	if e.remote {
		cost -= n.remoteCost
	}
	if e.held > e.owned {
		return cost, e.held - e.owned
	}
	return cost + 1, e.held
}

func isZeroCost(cost int64, room int32) bool { return cost == 0 && room > 0 }

// buildLevels begins a round. It sets each node's depth, in zero-cost moves from the excess, and
// reports whether a member with room was reached.
func (n *network) buildLevels(nodes []int32, members int) (found bool) {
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
		n.nodes[v].depth = unreached
		n.nodes[v].listed = false
		if n.nodes[v].excess > 0 {
			reach(v, 0)
		}
	}
	// Paths end at members, so there is no need to go on once all are reached.
	for head := 0; head < len(queue) && members > 0; head++ {
		from := &n.nodes[queue[head]]
		for i := from.lo; i < from.hi; i++ {
			if e := &n.edges[i]; n.nodes[e.member].depth == unreached && isZeroCost(n.giveCost(e)) {
				reach(e.member, from.depth+1)
			}
		}
		for _, i := range from.usedEdges {
			if e := &n.edges[i]; n.nodes[e.pool].depth == unreached && isZeroCost(n.releaseCost(e)) {
				reach(e.pool, from.depth+1)
			}
		}
	}
	n.queue = queue
	n.arcs = n.arcs[:0]
	return found
}

// listAdmissible lists the zero-cost moves that lead from v to the next level.
func (n *network) listAdmissible(v int32) {
	from := &n.nodes[v]
	start := len(n.arcs)
	for i := from.lo; i < from.hi; i++ {
		if e := &n.edges[i]; n.nodes[e.member].depth == from.depth+1 && isZeroCost(n.giveCost(e)) {
			n.arcs = append(n.arcs, i)
		}
	}
	for _, i := range from.usedEdges {
		if e := &n.edges[i]; n.nodes[e.pool].depth == from.depth+1 && isZeroCost(n.releaseCost(e)) {
			n.arcs = append(n.arcs, i)
		}
	}
	from.listed = true
	from.admissible = n.arcs[start:]
	from.next = 0
	if v != n.dummies {
		// Scatter the starting points, or every pool would fill the same members
		// first and the last pools would go whole to the few that are left.
		const golden = 0x9E3779B9
		from.next = int(uint64(uint32(v)*golden) * uint64(len(from.admissible)) >> 32)
	}
}

// push sends up to want partitions from v to members with room, and returns how many arrived. To
// spread each topic over the members, it takes v's moves in turn and sends only a part along each:
// a pool gives equally to its members, and a member releases from its pools in proportion to what
// it holds of each.
func (n *network) push(v, want int32) (sent int32) {
	from := &n.nodes[v]
	if from.excess < 0 {
		sent = min(want, -from.excess)
		from.excess += sent
	}
	if sent < want && !from.listed {
		n.listAdmissible(v)
	}
	for sent < want && len(from.admissible) > 0 {
		rest := want - sent
		lap := int32(len(from.admissible))
		equal := max(rest/lap, 1)
		for ; lap > 0 && sent < want && len(from.admissible) > 0; lap-- {
			if from.next >= len(from.admissible) {
				from.next = 0
			}
			i := from.admissible[from.next]
			e := &n.edges[i]

			var room, part, moved int32
			if v == e.pool {
				_, room = n.giveCost(e)
				part = min(equal, room, want-sent)
				moved = n.push(e.member, part)
				if moved > 0 {
					n.addFlow(i, moved)
				}
			} else {
				_, room = n.releaseCost(e)
				load := int64(n.quota) + int64(from.excess)
				proportional := int32(min(int64(rest)*int64(e.held)/load, int64(rest)))
				part = min(max(proportional, 1), room, want-sent)
				moved = n.push(e.pool, part)
				e.held -= moved
			}
			sent += moved

			if moved == part && moved < room {
				from.next++
			} else { // blocked further on, or its cost is no longer zero
				last := len(from.admissible) - 1
				from.admissible[from.next] = from.admissible[last]
				from.admissible = from.admissible[:last]
			}
		}
	}
	return sent
}

// updatePotentials raises each node's potential by its distance from the excess, so that the
// cheapest path to every node costs zero. It reports whether a member with room can be reached at
// any cost.
func (n *network) updatePotentials(nodes []int32) (found bool) {
	relax := func(v int32, distance int64) {
		if distance < n.nodes[v].distance {
			n.nodes[v].distance = distance
			heap.Push(&n.heap, visit{distance, v})
		}
	}
	for _, v := range nodes {
		n.nodes[v].distance = infinite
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
		farthest = at.distance
		found = found || from.excess < 0
		for i := from.lo; i < from.hi; i++ {
			if cost, room := n.giveCost(&n.edges[i]); room > 0 {
				relax(n.edges[i].member, at.distance+cost)
			}
		}
		for _, i := range from.usedEdges {
			if cost, room := n.releaseCost(&n.edges[i]); room > 0 {
				relax(n.edges[i].pool, at.distance+cost)
			}
		}
	}
	for _, v := range nodes {
		n.nodes[v].potential += min(n.nodes[v].distance, farthest)
	}
	return found
}

type visit struct {
	distance int64
	node     int32
}

// visitHeap is a heap of visits, nearest first.
type visitHeap []visit

func (d visitHeap) Len() int           { return len(d) }
func (d visitHeap) Less(i, j int) bool { return d[i].distance < d[j].distance }
func (d visitHeap) Swap(i, j int)      { d[i], d[j] = d[j], d[i] }
func (d *visitHeap) Push(v any)        { *d = append(*d, v.(visit)) }

func (d *visitHeap) Pop() any {
	last := (*d)[len(*d)-1]
	*d = (*d)[:len(*d)-1]
	return last
}
