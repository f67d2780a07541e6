package assignor

import (
	"encoding/binary"
	"slices"
)

// A pool is a set of partitions that differ in nothing but their owners.
type pool struct {
	audience int32
	racks    []string // of any one of its partitions
	spans    []span   // in rising order
	size     int32
}

// A span is the partition numbers from lo up to, but not including, hi.
type span struct{ lo, hi int32 }

func (p *pool) add(lo, hi int32) {
	p.size += hi - lo
	if last := len(p.spans) - 1; last >= 0 && p.spans[last].hi == lo {
		p.spans[last].hi = hi
	} else {
		p.spans = append(p.spans, span{lo, hi})
	}
}

// remote reports whether a member in rack would read the pool across racks.
func (p *pool) remote(rack string) bool {
	return len(p.racks) > 0 && rack != "" && !slices.Contains(p.racks, rack)
}

// poolPartitions pools partitions by their audience, and by which of the
// members' racks hold them.
func poolPartitions(l *layout) []pool {
	rackNumbers := make(map[string]uint32)
	for _, m := range l.members {
		if _, ok := rackNumbers[m.Rack]; !ok && m.Rack != "" {
			rackNumbers[m.Rack] = uint32(len(rackNumbers))
		}
	}

	var (
		pools   []pool
		byKey   = make(map[string]int)
		key     []byte
		numbers []uint32
	)
	find := func(audience int32, racks []string) *pool {
		numbers = numbers[:0]
		for _, rack := range racks {
			if n, ok := rackNumbers[rack]; ok {
				numbers = append(numbers, n)
			}
		}
		slices.Sort(numbers)
		key = binary.BigEndian.AppendUint32(key[:0], uint32(audience))
		key = append(key, byte(min(len(racks), 1))) // unknown racks are near everyone
		for _, n := range slices.Compact(numbers) {
			key = binary.BigEndian.AppendUint32(key, n)
		}
		i, ok := byKey[string(key)]
		if !ok {
			i = len(pools)
			byKey[string(key)] = i
			pools = append(pools, pool{audience: audience, racks: racks})
		}
		return &pools[i]
	}

	for _, t := range l.topics {
		next, end := t.first, t.first+t.Partitions
		if len(rackNumbers) > 0 {
			for _, racks := range t.Racks {
				find(t.audience, racks).add(next, next+1)
				next++
			}
		}
		if next < end {
			find(t.audience, nil).add(next, end)
		}
	}
	return pools
}

// A dealer picks which partitions of a pool make up each member's count.
type dealer struct {
	owners []int32 // claims on entry, the assignment on return
	hands  []hand  // by member; zero between deals
	takers []taker
}

// A hand lets a member give up surplus of the owned partitions it has in a pool,
// at even intervals and so evenly from each topic.
type hand struct{ owned, surplus, due int64 }

type taker struct{ member, wants int32 }

func (d *dealer) deal(spans []span, cells []cell) {
	d.takers = d.takers[:0]
	var givers, nth int64
	for i := range cells {
		if c := &cells[i]; c.held > c.owned {
			d.takers = append(d.takers, taker{c.member, c.held - c.owned})
		} else if c.held < c.owned {
			givers++
		}
	}
	for i := range cells {
		if c := &cells[i]; c.owned > 0 {
			h := hand{owned: int64(c.owned), surplus: int64(max(c.owned-c.held, 0))}
			if h.surplus > 0 {
				// Givers start out of step, or all would give up the same topic.
				h.due = h.owned * nth / givers
				nth++
			}
			d.hands[c.member] = h
		}
	}

	// What is not kept goes round the takers, who leave the ring once served.
	ring, next, stay := d.takers, 0, 0
	for _, s := range spans {
		for p := s.lo; p < s.hi; p++ {
			if m := d.owners[p]; m >= 0 && d.hands[m].keeps() {
				continue
			}
			if next == len(ring) {
				ring, next, stay = ring[:stay], 0, 0
			}
			t := ring[next]
			next++
			d.owners[p] = t.member
			if t.wants--; t.wants > 0 {
				ring[stay] = t
				stay++
			}
		}
	}
	for i := range cells {
		if c := &cells[i]; c.owned > 0 {
			d.hands[c.member] = hand{}
		}
	}
}

// keeps reports whether the member keeps the next of its partitions. The zero
// hand keeps none.
func (h *hand) keeps() bool {
	if h.due += h.surplus; h.due < h.owned {
		return true
	}
	h.due -= h.owned
	return false
}
