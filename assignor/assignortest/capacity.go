package assignortest

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// Capacity usually reads user data. Without Options.UserData, all members send the same data or
// none, so they have one capacity, and a strategy that ignores it is balanced. Refusing such
// options would fail correct strategies too. So the kit probes: it makes up data, keeps that for
// which Capacity gives another value, and sees whether the plan follows. Made-up data may be
// malformed, so one plan that follows is enough to pass, and a strategy is not blamed for
// failing on it.

// capacitiesSeen is what a run has shown of its members' capacities.
type capacitiesSeen struct {
	differed   bool   // within one group
	unsupplied bool   // the options left some member without user data
	sample     []byte // what such a member sent
}

func (s capacitiesSeen) needProbe() bool { return s.unsupplied && !s.differed }

// noteCapacities records the capacities in weighed, which is g as [checker.weighable] returns it.
func (c *checker) noteCapacities(g, weighed assignor.Group) {
	if c.Capacity == nil {
		return
	}
	for i, m := range weighed.Members {
		if c.Capacity(m) != c.Capacity(weighed.Members[0]) {
			c.capacities.differed = true
		}
		if g.Members[i].UserData == nil && !c.capacities.unsupplied {
			c.capacities.unsupplied = true
			c.capacities.sample = m.UserData
		}
	}
}

// weighable returns the group to give to Capacity: g with the user data that its members sent in
// joined. Data that Capacity cannot read is left out, since a Joiner may send it for another purpose.
func (c *checker) weighable(g, joined assignor.Group) assignor.Group {
	return withUserData(g, func(i int) []byte {
		if _, ok := c.tryCapacity(joined.Members[i]); ok {
			return joined.Members[i].UserData
		}
		return g.Members[i].UserData
	})
}

// tryCapacity calls Capacity with data that it may not expect.
func (c *checker) tryCapacity(m assignor.Member) (capacity float64, ok bool) {
	err := guard.Call("Capacity", func() error {
		capacity = c.capacity(m)
		return nil
	})
	return capacity, err == nil && usable(capacity)
}

// maxCapacityRatio keeps out made-up capacities so large that a strategy might exhaust memory.
const maxCapacityRatio = 64

// probeCapacity checks that the strategy balances two members of different capacities. It reports
// whether it could make up such a pair.
func (c *checker) probeCapacity() (tested bool, failure *Failure) {
	equal := assignor.Group{
		Topics: []assignor.Topic{{Name: "t0", Partitions: 12}},
		Members: []assignor.Member{
			{ID: "m0", Topics: []string{"t0"}, UserData: c.capacities.sample},
			{ID: "m1", Topics: []string{"t0"}, UserData: c.capacities.sample},
		},
	}
	if guard.Call("Weight or Capacity", func() error { return c.validate(equal) }) != nil {
		return false, nil // they know only the caller's own groups
	}
	even, f := c.rebalance(equal)
	if f != nil || c.checkLoads(equal, even.plan) != nil {
		return false, nil
	}

	usual := c.capacity(equal.Members[0])
	for _, data := range madeUpData(c.capacities.sample) {
		g := clone(equal)
		g.Members[1].UserData = data
		other, ok := c.tryCapacity(g.Members[1])
		if !ok || max(other/usual, usual/other) > maxCapacityRatio || c.checkLoads(g, even.plan) == nil {
			continue // the data does not call for another plan
		}
		result, f := c.rebalance(g)
		if f != nil && f.property == Termination {
			break // each try would leave another goroutine spinning
		}
		if f != nil {
			continue
		}
		err := c.checkLoads(g, result.plan)
		if err == nil {
			return true, nil
		}
		if failure == nil {
			failure = &Failure{
				Strategy: c.assignor.Name(),
				Property: Balance,
				Detail:   fmt.Sprintf("the plan does not follow the capacities %.4g and %.4g: %v", usual, other, err),
				Origin:   "a group with made-up user data, since all other members had one capacity; set Options.UserData to vary it",
				Group:    g,
				Plan:     result.plan,
			}
		}
	}
	return failure != nil, failure
}

// madeUpData returns copies of sample with one byte changed, and then small numbers in the common
// encodings.
func madeUpData(sample []byte) (candidates [][]byte) {
	const maxPositions = 256
	for i, b := range sample[:min(len(sample), maxPositions)] {
		for _, changed := range []byte{b + 1, b - 1, b + 4, b - 4, b * 2, b / 2} {
			data := slices.Clone(sample)
			data[i] = changed
			candidates = append(candidates, data)
		}
	}
	for _, n := range []uint8{3, 16} {
		candidates = append(candidates, []byte(strconv.Itoa(int(n))), []byte{n})
		for _, order := range []binary.AppendByteOrder{binary.BigEndian, binary.LittleEndian} {
			candidates = append(candidates,
				order.AppendUint16(nil, uint16(n)),
				order.AppendUint32(nil, uint32(n)),
				order.AppendUint64(nil, uint64(n)),
				order.AppendUint64(nil, math.Float64bits(float64(n))))
		}
	}
	return candidates
}
