package assignortest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime/debug"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/assignor"
)

type checker struct {
	Options
	assignor   assignor.Assignor
	capacities capacitiesSeen
}

// An outcome is the end of a rebalance.
type outcome struct {
	joined assignor.Group // the group at the start, with the user data of the last round
	plan   assignor.Plan
}

// A violation is a broken property, with the plan that shows it.
type violation struct {
	property Property
	detail   string
	plan     assignor.Plan
	refused  bool // Assign returned an error
}

func violationOf(property Property, plan assignor.Plan, err error) *violation {
	if err == nil {
		return nil
	}
	return &violation{property: property, detail: err.Error(), plan: plan}
}

// check runs one rebalance of g to its end, and checks every property.
func (c *checker) check(g assignor.Group) (outcome, *Failure) {
	result, f := c.rebalance(g)
	if f == nil {
		f = c.checkQuality(g, result)
	}
	if f == nil {
		f = c.checkMissingData(result.joined)
	}
	if f != nil {
		return result, &Failure{Property: f.property, Detail: f.detail, Group: g, Plan: f.plan}
	}
	return result, nil
}

func (c *checker) rebalance(g assignor.Group) (outcome, *violation) {
	joined := c.join(g)
	plan, f := c.assign(joined)
	if f != nil {
		return outcome{}, f
	}
	if err := checkValid(g, plan, c.Cooperative); err != nil {
		return outcome{}, violationOf(Validity, plan, err)
	}
	if f := c.checkDeterministic(joined, plan); f != nil || !c.Cooperative {
		return outcome{joined, plan}, f
	}

	if err := checkHandover(g, plan); err != nil {
		return outcome{}, violationOf(Handover, plan, err)
	}
	second := Apply(g, plan)
	joined = c.join(second)
	plan, f = c.assign(joined)
	if f != nil {
		return outcome{}, f
	}
	err := checkValid(second, plan, false)
	if err == nil {
		err = checkHandover(second, plan)
	}
	if err != nil {
		return outcome{}, violationOf(Handover, plan, fmt.Errorf("in the second round, %w", err))
	}
	result := outcome{withUserData(g, func(i int) []byte { return joined.Members[i].UserData }), plan}
	return result, c.checkStable(second, plan, Handover, "a third round")
}

// checkQuality checks the qualities of a completed plan.
func (c *checker) checkQuality(g assignor.Group, result outcome) *violation {
	plan := result.plan
	if c.Balanced {
		if f := violationOf(Balance, plan, c.checkBalanced(c.weighable(g, result.joined), plan)); f != nil {
			return f
		}
	}
	if c.Sticky {
		if f := violationOf(Stickiness, plan, c.checkSticky(g, plan)); f != nil {
			return f
		}
		if f := c.checkStable(g, plan, Stickiness, "a rebalance of the unchanged group"); f != nil {
			return f
		}
	}
	if c.Check != nil {
		return violationOf(Custom, plan, c.Check(clone(result.joined), plan))
	}
	return nil
}

// checkStable checks that members who own a plan are given it again.
func (c *checker) checkStable(g assignor.Group, plan assignor.Plan, property Property, what string) *violation {
	again, f := c.assign(c.join(Apply(g, plan)))
	if f != nil {
		return f
	}
	if diff := difference(plan, again, false); diff != "" {
		return &violation{property: property, detail: what + " changed the plan: " + diff, plan: plan}
	}
	return nil
}

// checkDeterministic checks that g always gives the same plan, in any order.
func (c *checker) checkDeterministic(g assignor.Group, plan assignor.Plan) *violation {
	same := func(times int) *violation {
		for range times {
			again, f := c.assign(g)
			if f != nil {
				return f
			}
			if diff := difference(plan, again, true); diff != "" {
				return &violation{property: Determinism, detail: "the same group gave another plan: " + diff, plan: plan}
			}
		}
		return nil
	}
	if f := same(1); f != nil {
		return f
	}

	rng := rand.New(rand.NewPCG(1, 1)) // fixed, so that a pasted group fails the same way
	for i := range 3 {
		other := clone(g)
		if i == 0 {
			reverse(other)
		} else {
			shuffle(rng, other)
		}
		again, f := c.assign(other)
		if f != nil {
			return f
		}
		if diff := difference(plan, again, true); diff != "" {
			if f := same(100); f != nil { // the plan is random, so order is not to blame
				return f
			}
			return &violation{property: OrderIndependence, detail: "the group in another order gave another plan: " + diff, plan: plan}
		}
	}
	return nil
}

func reverse(g assignor.Group) {
	slices.Reverse(g.Topics)
	slices.Reverse(g.Members)
	for _, m := range g.Members {
		slices.Reverse(m.Topics)
		for _, partitions := range m.Owned {
			slices.Reverse(partitions)
		}
	}
}

// assign calls the strategy on a copy of g, and reports a panic, a hang or a change to the copy.
func (c *checker) assign(g assignor.Group) (assignor.Plan, *violation) {
	var (
		given = clone(g)
		plan  assignor.Plan
		f     = &violation{property: Completion, detail: "Assign ended its goroutine"}
		done  = make(chan struct{})
	)
	go func() {
		defer close(done)
		defer func() {
			if r := recover(); r != nil {
				f.detail = fmt.Sprintf("Assign panicked: %v\n\n%s", r, debug.Stack())
			}
		}()
		var err error
		if plan, err = c.assignor.Assign(given); err != nil {
			f.detail = "Assign failed: " + err.Error()
			f.refused = true
		} else {
			f = nil
		}
	}()

	timer := time.NewTimer(c.Timeout)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
		return assignor.Plan{}, &violation{property: Termination, detail: fmt.Sprintf("Assign was still running after %v", c.Timeout)}
	}
	if f == nil && !reflect.DeepEqual(g, given) {
		f = &violation{property: Purity, detail: "Assign modified the group", plan: plan}
	}
	return plan, f
}

// difference describes the first share that two plans disagree on, if any.
func difference(a, b assignor.Plan, userData bool) string {
	for _, id := range slices.Concat(sortedKeys(a.Members), sortedKeys(b.Members)) {
		before, after := a.Members[id], b.Members[id]
		if !sameLists(before.Partitions, after.Partitions) || !sameLists(after.Partitions, before.Partitions) {
			return fmt.Sprintf("%s got %s, then %s", id, formatLists(before.Partitions), formatLists(after.Partitions))
		}
		if userData && !bytes.Equal(before.UserData, after.UserData) {
			return fmt.Sprintf("%s got user data %q, then %q", id, before.UserData, after.UserData)
		}
	}
	return ""
}

// sameLists reports whether b agrees with a on each of a's topics, in any order.
func sameLists(a, b map[string][]int32) bool {
	for topic, x := range a {
		if y := b[topic]; !slices.Equal(x, y) && !slices.Equal(sorted(x), sorted(y)) {
			return false
		}
	}
	return true
}

func sorted(partitions []int32) []int32 { return slices.Sorted(slices.Values(partitions)) }
