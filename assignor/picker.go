package assignor

// A picker chooses which partitions of a pool make up the count that the network gave each member.
type picker struct {
	owners     []int32     // claims on entry, the assignment on return
	retentions []retention // by member; zero between pools
	takers     []taker
}

// A retention decides which of its partitions in one pool a member keeps. The member gives up
// surplus of the owned, at even intervals, and so evenly from each topic. due accumulates as the
// error does in Bresenham's line algorithm.
type retention struct{ owned, surplus, due int64 }

// A taker is a member that is to get more of a pool than it owned; wants is how many more.
type taker struct{ member, wants int32 }

// pick sets the owners of one pool's partitions.
func (pk *picker) pick(spans []span, edges []edge) {
	pk.takers = pk.takers[:0]
	var givers, nth int64
	for i := range edges {
		if e := &edges[i]; e.held > e.owned {
			pk.takers = append(pk.takers, taker{e.member, e.held - e.owned})
		} else if e.held < e.owned {
			givers++
		}
	}
	for i := range edges {
		if e := &edges[i]; e.owned > 0 {
			r := retention{owned: int64(e.owned), surplus: int64(max(e.owned-e.held, 0))}
			if r.surplus > 0 {
				// Stagger the members that give up partitions, or all would give up the same topic.
				r.due = r.owned * nth / givers
				nth++
			}
			pk.retentions[e.member] = r
		}
	}

	// Partitions that are not kept go to the takers in turn. One that has enough leaves the ring.
	ring := pk.takers
	next := 0
	stay := 0
	for _, s := range spans {
		for p := s.lo; p < s.hi; p++ {
			if m := pk.owners[p]; m >= 0 && pk.retentions[m].keeps() {
				continue
			}
			if next == len(ring) {
				ring = ring[:stay]
				next = 0
				stay = 0
			}
			t := ring[next]
			next++
			pk.owners[p] = t.member
			t.wants--
			if t.wants > 0 {
				ring[stay] = t
				stay++
			}
		}
	}
	for i := range edges {
		if e := &edges[i]; e.owned > 0 {
			pk.retentions[e.member] = retention{}
		}
	}
}

// keeps reports whether the member keeps the next of its partitions. The zero
// value keeps none.
func (r *retention) keeps() bool {
	r.due += r.surplus
	if r.due < r.owned {
		return true
	}
	r.due -= r.owned
	return false
}
