package assignor

import "slices"

// A network decides how many partitions of each pool each member holds. It is a minimum-cost flow
// from pools to members, with one edge for each pool and subscriber. A partition that stays with
// its owner costs -1, and one that is read across racks costs more than all of those together can
// save.
//
// Balance is a constraint, not a cost. A subproblem is m members and the p partitions that they
// share; the first is the whole group. Each member must hold exactly quota = ⌈p/m⌉ units. A pool of
// quota×m − p dummy partitions, at most one to a member, makes up the difference. If such a flow
// exists, the shares differ by at most one, which cannot be bettered. Every assignment that is so
// balanced is one of these flows, so the cheapest is the answer.
//
// If no such flow exists, some partitions are stuck: the members that they can reach are all full,
// and hold only pools to which nobody else in the subproblem subscribes. For some k, each of those
// members then has at least k partitions and each of the others at most k. Passing a partition from
// the others to them could only worsen the balance. So the subproblem is split there, and each side
// is solved alone, with a quota of its own.
//
// This terminates. A split leaves members on both sides, so there are fewer than 2m subproblems.
// Within one, every round either places a partition or a dummy, which never becomes unplaced again,
// or updates the potentials so that the next round does.
type network struct {
	nodes   []node // members, then pools, then the pool of dummies
	edges   []edge
	members int32 // how many
	dummies int32 // the node of the pool of dummies

	// remoteCost is the cost of a partition that is read across racks. It is more than the number
	// of partitions, so locality outranks any amount of stickiness.
	remoteCost int64

	quota int32   // of the subproblem being solved
	queue []int32 // scratch for buildLevels
	arcs  []int32 // backs node.admissible
	heap  visitHeap
}

// A node is a member or a pool.
type node struct {
	size      int32   // how many partitions a pool has
	lo, hi    int32   // a pool's edges are edges[lo:hi]
	usedEdges []int32 // indexes of a member's edges that carry flow, or once did

	// excess is what a pool has yet to place, or what a member has above its
	// quota. It is negative for a member with room.
	excess int32

	// potential is added to costs so that no move has a negative reduced cost. Partitions travel
	// only by moves whose reduced cost is zero, which keeps the flow the cheapest for its size.
	potential int64
	distance  int64 // from the nearest excess; set by updatePotentials

	// The state of one round.
	depth      int32   // moves from the nearest excess, or unreached
	listed     bool    // admissible has been listed
	admissible []int32 // edges that may still lead to the next level
	next       int     // index into admissible
}

// An edge joins a pool to one of its subscribers. Its flow is held.
type edge struct {
	pool, member int32 // nodes
	owned        int32 // partitions of the pool that the member owned before the rebalance
	held         int32 // partitions of the pool that it has now
	remote       bool  // the member would read the pool across racks
	listed       bool  // it is in the member's usedEdges
}

// A subproblem is some members and the pools that only they are to hold. The edges of its pools
// lead to no other member.
type subproblem struct{ members, pools []int32 }

func newNetwork(l *layout, pools []pool, claims []int32) *network {
	n := &network{
		nodes:      make([]node, len(l.members)+len(pools)+1),
		members:    int32(len(l.members)),
		dummies:    int32(len(l.members) + len(pools)),
		remoteCost: int64(l.partitions) + 1,
	}
	edges := len(l.members) // those of the dummies, which come last
	for i := range pools {
		edges += len(l.subscriberSets[pools[i].subscriberSet])
	}
	n.edges = make([]edge, edges)

	owned := make([]int32, len(l.members))
	var lo int32
	for i := range pools {
		p := &pools[i]
		v := n.poolNode(i)
		for _, s := range p.spans {
			for _, m := range claims[s.lo:s.hi] {
				if m >= 0 {
					owned[m]++
				}
			}
		}
		subscribers := l.subscriberSets[p.subscriberSet]
		n.nodes[v] = node{size: p.size, lo: lo, hi: lo + int32(len(subscribers))}
		lo += int32(len(subscribers))
		edges := n.edgesOf(v)
		for j, m := range subscribers {
			edges[j] = edge{pool: v, member: m, owned: owned[m], remote: len(p.racks) > 0 && p.remote(l.members[m].Rack)}
		}
		for _, s := range p.spans {
			for _, m := range claims[s.lo:s.hi] {
				if m >= 0 {
					owned[m] = 0
				}
			}
		}
	}
	n.nodes[n.dummies].lo = lo
	return n
}

func (n *network) poolNode(i int) int32 { return n.members + int32(i) }

func (n *network) edgesOf(pool int32) []edge { return n.edges[n.nodes[pool].lo:n.nodes[pool].hi] }

// solve sets held in every edge.
func (n *network) solve() {
	all := make([]int32, n.dummies)
	for v := range all {
		all[v] = int32(v)
	}
	todo := []subproblem{{members: all[:n.members], pools: all[n.members:]}}
	for len(todo) > 0 {
		sub := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if len(sub.pools) == 0 {
			continue
		}
		n.reset(sub)
		if !n.flow(slices.Concat([]int32{n.dummies}, sub.pools, sub.members), len(sub.members)) {
			overloaded, rest := n.split(sub)
			todo = append(todo, overloaded, rest)
		}
	}
}

// reset starts a subproblem from the cheapest flow that ignores quotas: members hold
// what they owned, unless it is remote.
func (n *network) reset(sub subproblem) {
	var partitions int64
	for _, v := range sub.pools {
		partitions += int64(n.nodes[v].size)
	}
	members := int64(len(sub.members))
	n.quota = int32((partitions + members - 1) / members)

	dummies := &n.nodes[n.dummies]
	dummies.hi = dummies.lo + int32(members)
	dummies.excess = int32(int64(n.quota)*members - partitions)
	dummies.potential = 0
	for i, m := range sub.members {
		n.nodes[m] = node{excess: -n.quota, usedEdges: n.nodes[m].usedEdges[:0]}
		n.edges[dummies.hi-1-int32(i)] = edge{pool: n.dummies, member: m}
	}
	for _, v := range sub.pools {
		pool := &n.nodes[v]
		pool.excess = pool.size
		pool.potential = 0
		for i := pool.lo; i < pool.hi; i++ {
			e := &n.edges[i]
			e.held = 0
			e.listed = false
			if e.owned > 0 && !e.remote {
				n.addFlow(i, e.owned)
				pool.excess -= e.owned
				n.nodes[e.member].excess += e.owned
			}
		}
	}
}

// addFlow adds count, which may be negative, to what edge i holds.
func (n *network) addFlow(i, count int32) {
	e := &n.edges[i]
	e.held += count
	if !e.listed {
		e.listed = true
		n.nodes[e.member].usedEdges = append(n.nodes[e.member].usedEdges, i)
	}
}

// split divides a subproblem whose flow is stuck into the nodes that the excess can reach and the
// rest, and drops the edges between the two.
func (n *network) split(sub subproblem) (overloaded, rest subproblem) {
	reached := func(v int32) bool { return n.nodes[v].distance != infinite }
	divide := func(nodes []int32) (in, out []int32) {
		for _, v := range nodes {
			if reached(v) {
				in = append(in, v)
			} else {
				out = append(out, v)
			}
		}
		return in, out
	}
	overloaded.members, rest.members = divide(sub.members)
	overloaded.pools, rest.pools = divide(sub.pools)
	for _, v := range rest.pools {
		kept := slices.DeleteFunc(n.edgesOf(v), func(e edge) bool { return reached(e.member) })
		n.nodes[v].hi = n.nodes[v].lo + int32(len(kept))
	}
	return overloaded, rest
}
