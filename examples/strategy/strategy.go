package main

import (
	"context"
	"strconv"

	"github.com/brokerkit/brokerkit/assignor"
)

// byCores gives members partitions in proportion to their processor cores.
type byCores struct {
	assignor.Assignor
	cores int // of this member
}

func newByCores(cores int) byCores {
	// New sorts each group first, so the plan cannot depend on who joined when.
	return byCores{assignor.New("by-cores", assign), cores}
}

// JoinData makes the strategy an [assignor.Joiner]: each member tells the leader
// its own size.
func (s byCores) JoinData(context.Context, assignor.Member) []byte {
	return []byte(strconv.Itoa(s.cores))
}

// coresOf counts a member that reports nonsense as having one core. An error
// here would let one bad member stop the whole group.
func coresOf(m assignor.Member) float64 {
	cores, err := strconv.Atoi(string(m.UserData))
	if err != nil || cores < 1 {
		return 1
	}
	return float64(cores)
}

// assign gives each partition to the subscriber that it leaves least loaded.
func assign(g assignor.Group) (assignor.Plan, error) {
	var plan assignor.Plan
	counts := make([]float64, len(g.Members))
	loadWithOneMore := func(i int) float64 { return (counts[i] + 1) / coresOf(g.Members[i]) }
	for _, t := range g.Topics {
		for p := range t.Partitions {
			best := -1
			for i, m := range g.Members {
				if m.Subscribes(t.Name) && (best < 0 || loadWithOneMore(i) < loadWithOneMore(best)) {
					best = i
				}
			}
			if best >= 0 { // or else nobody wants the topic
				counts[best]++
				plan.Add(g.Members[best].ID, t.Name, p)
			}
		}
	}
	return plan, nil
}
