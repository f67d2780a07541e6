package assignor

import "slices"

// A network decides how many partitions of each pool each member holds. It is a
// minimum-cost flow from pools to members, with one cell for each pool and
// subscriber.
//
// Evenness is a constraint, not a cost. Take a block of m members and the p
// partitions they share, at first the whole group. Each member must hold exactly
// quota = ⌈p/m⌉, and a pool of quota×m − p blanks, at most one to a member,
// makes up the difference. If that flow exists, no shares are more even, and
// every such assignment is one of its solutions, so the cheapest is the answer.
//
// If it does not exist, some partitions are stuck. The members they can reach
// are full, and hold only pools that nobody else in the block subscribes to. For
// some k, each of those members then has at least k partitions and each of the
// others at most k, so passing a partition from the others to them can only make
// shares less even. The block splits there and each side is solved alone.
//
// This ends. A split leaves members on both sides, so there are fewer than 2m
// blocks. Within one, every round either places a partition or a blank, none of
// which becomes unplaced again, or reprices so that the next round does.
type network struct {
	nodes   []node // members, then pools, then the blanks
	cells   []cell
	members int32
	blanks  int32 // the node

	// remoteCost is the cost of a partition read across racks. Keeping a
	// partition earns one, and this outweighs keeping them all.
	remoteCost int64

	quota int32   // of the block being solved
	queue []int32 // scratch for label
	arcs  []int32 // backs node.live
	heap  distances
}

type node struct {
	size   int32   // a pool's partitions
	lo, hi int32   // a pool's cells
	holds  []int32 // a member's cells that are or have been in use

	// excess is what a pool has yet to place, or what a member has above its
	// quota. It is negative for a member with room.
	excess int32

	// With prices added, no move costs less than nothing. Partitions travel only
	// by moves that cost exactly nothing, which keeps the flow cheapest.
	price    int64
	distance int64 // set by reprice

	// The state of one round.
	depth  int32   // moves from the nearest excess, or unreached
	opened bool    // live is set
	live   []int32 // cells that may still lead one deeper
	next   int     // index into live
}

type cell struct {
	pool, member int32 // nodes
	owned        int32 // partitions of the pool that the member came with
	held         int32 // and that it has now
	remote       bool
	listed       bool // in the member's holds
}

// A block is members and the pools that only they are to hold. The cells of its
// pools name no other member.
type block struct{ members, pools []int32 }

func newNetwork(l *layout, pools []pool, claims []int32) *network {
	n := &network{
		nodes:      make([]node, len(l.members)+len(pools)+1),
		members:    int32(len(l.members)),
		blanks:     int32(len(l.members) + len(pools)),
		remoteCost: int64(l.partitions) + 1,
	}
	cells := len(l.members)
	for i := range pools {
		cells += len(l.audiences[pools[i].audience])
	}
	n.cells = make([]cell, cells)

	owned := make([]int32, len(l.members))
	var lo int32
	for i := range pools {
		p, v := &pools[i], n.poolNode(i)
		for _, s := range p.spans {
			for _, m := range claims[s.lo:s.hi] {
				if m >= 0 {
					owned[m]++
				}
			}
		}
		audience := l.audiences[p.audience]
		n.nodes[v] = node{size: p.size, lo: lo, hi: lo + int32(len(audience))}
		lo += int32(len(audience))
		cells := n.cellsOf(v)
		for j, m := range audience {
			cells[j] = cell{pool: v, member: m, owned: owned[m], remote: len(p.racks) > 0 && p.remote(l.members[m].Rack)}
		}
		for _, s := range p.spans {
			for _, m := range claims[s.lo:s.hi] {
				if m >= 0 {
					owned[m] = 0
				}
			}
		}
	}
	n.nodes[n.blanks].lo = lo
	return n
}

func (n *network) poolNode(i int) int32 { return n.members + int32(i) }

func (n *network) cellsOf(pool int32) []cell { return n.cells[n.nodes[pool].lo:n.nodes[pool].hi] }

// solve sets held in every cell.
func (n *network) solve() {
	all := make([]int32, n.blanks)
	for v := range all {
		all[v] = int32(v)
	}
	todo := []block{{members: all[:n.members], pools: all[n.members:]}}
	for len(todo) > 0 {
		b := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if len(b.pools) == 0 {
			continue
		}
		n.reset(b)
		if !n.flow(slices.Concat([]int32{n.blanks}, b.pools, b.members), len(b.members)) {
			crowded, rest := n.split(b)
			todo = append(todo, crowded, rest)
		}
	}
}

// reset starts a block from the cheapest flow that ignores quotas: members hold
// what they came with, unless it is remote.
func (n *network) reset(b block) {
	var partitions int64
	for _, v := range b.pools {
		partitions += int64(n.nodes[v].size)
	}
	members := int64(len(b.members))
	n.quota = int32((partitions + members - 1) / members)

	blanks := &n.nodes[n.blanks]
	blanks.hi = blanks.lo + int32(members)
	blanks.excess, blanks.price = int32(int64(n.quota)*members-partitions), 0
	for i, m := range b.members {
		n.nodes[m] = node{excess: -n.quota, holds: n.nodes[m].holds[:0]}
		n.cells[blanks.hi-1-int32(i)] = cell{pool: n.blanks, member: m}
	}
	for _, v := range b.pools {
		pool := &n.nodes[v]
		pool.excess, pool.price = pool.size, 0
		for i := pool.lo; i < pool.hi; i++ {
			c := &n.cells[i]
			c.held, c.listed = 0, false
			if c.owned > 0 && !c.remote {
				n.hold(i, c.owned)
				pool.excess -= c.owned
				n.nodes[c.member].excess += c.owned
			}
		}
	}
}

// hold adds count, which may be negative, to what cell i holds.
func (n *network) hold(i, count int32) {
	c := &n.cells[i]
	c.held += count
	if !c.listed {
		c.listed = true
		n.nodes[c.member].holds = append(n.nodes[c.member].holds, i)
	}
}

// split divides a block whose flow is stuck into what the excess can reach and
// the rest, and drops the cells between them.
func (n *network) split(b block) (crowded, rest block) {
	reached := func(v int32) bool { return n.nodes[v].distance != far }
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
	crowded.members, rest.members = divide(b.members)
	crowded.pools, rest.pools = divide(b.pools)
	for _, v := range rest.pools {
		kept := slices.DeleteFunc(n.cellsOf(v), func(c cell) bool { return reached(c.member) })
		n.nodes[v].hi = n.nodes[v].lo + int32(len(kept))
	}
	return crowded, rest
}
