package assignortest

import (
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
)

// A Property is something that a strategy can get wrong.
type Property string

// The properties of every strategy.
const (
	Termination       Property = "termination"        // Assign returns within [Options.Timeout]
	Completion        Property = "completion"         // with no error and no panic
	Purity            Property = "purity"             // and leaves the group as it was
	Validity          Property = "validity"           // each subscribed partition has one owner, who subscribes to it
	Determinism       Property = "determinism"        // the same group gives the same plan
	OrderIndependence Property = "order independence" // whatever the order of its lists

	// MissingData is broken by a panic or an invalid plan when members send no user data, as those
	// of another client or an older program may. A strategy that needs the data may return an error.
	MissingData Property = "tolerance of missing user data"
)

// The properties that [Options] asks for.
const (
	Balance    Property = "balance"
	Stickiness Property = "stickiness"
	Handover   Property = "cooperative handover"
	Custom     Property = "the custom check"
)

// checkValid checks that each subscribed partition goes to exactly one subscriber. With
// mayWithhold, as in the first round of a cooperative rebalance, a claimed partition may go to
// nobody.
func checkValid(g assignor.Group, plan assignor.Plan, mayWithhold bool) error {
	members := make(map[string]assignor.Member, len(g.Members))
	for _, m := range g.Members {
		members[m.ID] = m
	}
	topics := topicsByName(g)
	given := make(map[brokerkit.TopicPartition]string)
	for _, id := range sortedKeys(plan.Members) {
		m, ok := members[id]
		if !ok {
			return fmt.Errorf("%q has a share but is not a member", id)
		}
		for tp := range partitionsOf(plan.Members[id].Partitions) {
			switch first, twice := given[tp]; {
			case tp.Partition < 0 || tp.Partition >= topics[tp.Topic].Partitions:
				return fmt.Errorf("%s got %v, which does not exist", id, tp)
			case !m.Subscribes(tp.Topic):
				return fmt.Errorf("%s got %v but does not subscribe to %s", id, tp, tp.Topic)
			case twice:
				return fmt.Errorf("%v went to %s and again to %s", tp, first, id)
			}
			given[tp] = id
		}
	}

	var claimed map[brokerkit.TopicPartition]assignor.Member
	if mayWithhold {
		claimed = newestClaimants(g)
	}
	for tp := range subscribed(g) {
		_, assigned := given[tp]
		if _, withheld := claimed[tp]; !assigned && !withheld {
			return fmt.Errorf("%v went to nobody", tp)
		}
	}
	return nil
}

// newestClaimants returns, for each claimed partition, one of the claimants with the highest
// generation.
func newestClaimants(g assignor.Group) map[brokerkit.TopicPartition]assignor.Member {
	claimants := make(map[brokerkit.TopicPartition]assignor.Member)
	for _, m := range g.Members {
		for tp := range partitionsOf(m.Owned) {
			if rival, ok := claimants[tp]; !ok || m.Generation > rival.Generation {
				claimants[tp] = m
			}
		}
	}
	return claimants
}

// checkHandover lets a claimed partition go only to one of its newest claimants.
func checkHandover(g assignor.Group, plan assignor.Plan) error {
	claimants := newestClaimants(g)
	for _, m := range g.Members {
		for tp := range partitionsOf(plan.Members[m.ID].Partitions) {
			owner, claimed := claimants[tp]
			if claimed && (m.Generation < owner.Generation || !slices.Contains(m.Owned[tp.Topic], tp.Partition)) {
				return fmt.Errorf("%s got %v while %s still has it", m.ID, tp, owner.ID)
			}
		}
	}
	return nil
}

// optimum returns the plan of [assignor.Sticky]. It hides the user data, which is meant for the
// strategy under test.
func optimum(g assignor.Group) (assignor.Plan, error) {
	return assignor.Sticky().Assign(withUserData(g, func(int) []byte { return nil }))
}

func (o Options) checkBalanced(g assignor.Group, plan assignor.Plan) error {
	if o.weighted() {
		return o.checkLoads(g, plan)
	}
	best, err := optimum(g)
	if err != nil {
		return err
	}
	if got, want := shareSizes(g, plan), shareSizes(g, best); !slices.Equal(got, want) {
		return fmt.Errorf("the shares have %v partitions, but could have %v", got, want)
	}
	return nil
}

func shareSizes(g assignor.Group, plan assignor.Plan) []int {
	sizes := make([]int, len(g.Members))
	for i, m := range g.Members {
		sizes[i] = plan.Members[m.ID].Len()
	}
	slices.Sort(sizes)
	slices.Reverse(sizes)
	return sizes
}

func (o Options) checkLoads(g assignor.Group, plan assignor.Plan) error {
	const rounding = 1e-9
	loads := make([]float64, len(g.Members))
	for i, m := range g.Members {
		loads[i] = o.load(m, plan.Members[m.ID])
	}
	for i, from := range g.Members {
		for tp := range partitionsOf(plan.Members[from.ID].Partitions) {
			for j, to := range g.Members {
				after := loads[j] + o.weight(tp)/o.capacity(to)
				if after < loads[i]*(1-rounding) && to.Subscribes(tp.Topic) {
					return fmt.Errorf("%s has a load of %.4g, and %s would have only %.4g if it took %v", from.ID, loads[i], to.ID, after, tp)
				}
			}
		}
	}
	return nil
}

func (o Options) checkSticky(g assignor.Group, plan assignor.Plan) error {
	if o.weighted() {
		return nil
	}
	got := o.Measure(g, plan)

	// A strategy that ignores racks is held to the optimum that ignores them too.
	rackless := assignor.Group{Members: g.Members, Topics: slices.Clone(g.Topics)}
	for i := range rackless.Topics {
		rackless.Topics[i].Racks = nil
	}
	for _, view := range []assignor.Group{g, rackless} {
		best, err := optimum(view)
		if err != nil {
			return err
		}
		if want := o.Measure(g, best); want.Moved < got.Moved && want.Remote <= got.Remote {
			return fmt.Errorf("the plan moves %d partitions, but one that is no worse in other ways moves %d", got.Moved, want.Moved)
		}
	}
	return nil
}
