package assignor

import (
	"encoding/binary"
	"slices"
)

// A pool is a set of partitions with the same subscribers and racks. They differ only in their owners.
type pool struct {
	subscriberSet int32    // index into layout.subscriberSets
	racks         []string // of any one of its partitions
	spans         []span   // in rising order
	size          int32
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

// poolPartitions groups partitions by their subscribers, and by which of the members' racks hold a
// replica of them.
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
	find := func(subscriberSet int32, racks []string) *pool {
		numbers = numbers[:0]
		for _, rack := range racks {
			if n, ok := rackNumbers[rack]; ok {
				numbers = append(numbers, n)
			}
		}
		slices.Sort(numbers)
		key = binary.BigEndian.AppendUint32(key[:0], uint32(subscriberSet))
		key = append(key, byte(min(len(racks), 1))) // a partition whose racks are unknown is local to everyone
		for _, n := range slices.Compact(numbers) {
			key = binary.BigEndian.AppendUint32(key, n)
		}
		i, ok := byKey[string(key)]
		if !ok {
			i = len(pools)
			byKey[string(key)] = i
			pools = append(pools, pool{subscriberSet: subscriberSet, racks: racks})
		}
		return &pools[i]
	}

	for _, t := range l.topics {
		next := t.first
		end := t.first + t.Partitions
		if len(rackNumbers) > 0 {
			for _, racks := range t.Racks {
				find(t.subscriberSet, racks).add(next, next+1)
				next++
			}
		}
		if next < end {
			find(t.subscriberSet, nil).add(next, end)
		}
	}
	return pools
}
