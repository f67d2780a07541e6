// Package assignortest finds the bugs in an assignment strategy.
//
// [Test] plays a group's members. It takes hand-written edge cases and
// seeded random groups, puts each through joins, leaves and other changes, and
// checks every rebalance. When one fails, it shrinks the group until nothing more
// can go, and prints it as a table and as Go to paste into a test:
//
//	func TestMyStrategy(t *testing.T) {
//		assignortest.Test(t, myStrategy, assignortest.Options{Balanced: true})
//	}
//
// Every strategy must be valid and deterministic, ignore the order of its input,
// leave that input alone, and cope with members that send no user data. [Options]
// asks for more.
//
// One value of the strategy plays every member, so the kit does not call an
// [assignor.Observer].
package assignortest

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
)

// Options says what to check, and on which groups. The zero value checks what
// is required of every strategy.
type Options struct {
	// Balanced requires shares as even as the subscriptions allow. With Weight or
	// Capacity, it requires that no single partition could go to another
	// subscriber and leave that member less loaded than its owner was.
	Balanced bool

	// Sticky requires that an unchanged group moves nothing. Without Weight or Capacity, it also
	// requires that the optimal plan does not move fewer partitions while being as balanced and
	// reading no more across racks.
	Sticky bool

	// Cooperative requires a safe handover: no member gets a partition that
	// another may still be consuming, a second round completes the plan, and a
	// third changes nothing. It is implied for a strategy that says it is
	// cooperative.
	Cooperative bool

	// Reconcile also plays each script under the consumer protocol of KIP-848, in which the
	// coordinator runs the strategy and members move to their shares in heartbeats. The coordinator
	// must accept every plan, and [Report.Reconciliation] says what the steps cost.
	Reconcile bool

	// Check tests a property of your own, on each completed plan. The members have the user data
	// that the strategy saw.
	Check func(assignor.Group, assignor.Plan) error

	// Weight is the load that a partition brings, and Capacity what a member can
	// bear; a member's load is its weights over its capacity. Both must be above
	// zero. Nil selects 1 for all.
	//
	// Without UserData, all members may turn out to have one capacity, and Balanced would prove
	// nothing about it. The kit then tries one more group, with user data that it makes up. If it
	// finds no data that changes a capacity, the report says that capacity went untested.
	Weight   func(brokerkit.TopicPartition) float64
	Capacity func(assignor.Member) float64

	// UserData generates the user data of a member that has none. It is called once, when the
	// member joins. If it is nil and the strategy is an [assignor.Joiner], JoinData is called
	// instead, at each rebalance.
	UserData func(*rand.Rand, assignor.Member) []byte

	Groups  []assignor.Group // of your own, run first
	Scripts []Script         // of your own, run next

	// Random is the number of random scripts. Zero selects 200. A negative number
	// runs only Groups and Scripts.
	Random int
	Seed   uint64 // equal seeds give equal scripts, whatever the strategy

	// EqualSubscriptions keeps the kit's own groups to those whose members all
	// want the same topics.
	EqualSubscriptions bool

	// Timeout bounds one call of Assign. Zero selects a minute. A call that
	// overruns cannot be stopped, and keeps its goroutine.
	Timeout time.Duration
}

// Test is [Run] for a test, which it fails and ends at the first fault.
func Test(t testing.TB, a assignor.Assignor, opts Options) Report {
	t.Helper()
	report, err := Run(a, opts)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

// Run checks a strategy and measures its plans. The error is a [*Failure] if the
// strategy is at fault; any other error means that the options are invalid.
func Run(a assignor.Assignor, opts Options) (Report, error) {
	c := &checker{Options: opts, assignor: a}
	c.Cooperative = c.Cooperative || assignor.IsCooperative(a)
	c.Timeout = cmp.Or(c.Timeout, time.Minute)

	report := Report{Strategy: a.Name()}
	var stream uint64
	for origin, script := range opts.scripts() {
		stream++
		if err := c.runScript(origin, script, rand.New(rand.NewPCG(^opts.Seed, stream)), &report); err != nil {
			return report, err
		}
	}
	if stream == 0 {
		return report, errors.New("assignortest: nothing to run: Random is negative, and there are no Groups or Scripts")
	}
	if c.Balanced && c.capacities.needProbe() {
		tested, failure := c.probeCapacity()
		if failure != nil {
			return report, failure
		}
		report.capacityUntested = !tested
	}
	return report, nil
}

// scripts yields everything to run, each with a description of where it came from.
func (o Options) scripts() iter.Seq2[string, Script] {
	return func(yield func(string, Script) bool) {
		for i, g := range o.Groups {
			if !yield(fmt.Sprintf("Options.Groups[%d]", i), Script{Start: g}) {
				return
			}
		}
		for i, s := range o.Scripts {
			if !yield(fmt.Sprintf("Options.Scripts[%d]", i), s) {
				return
			}
		}
		if o.Random < 0 {
			return
		}
		for _, s := range edgeCases() {
			if (s.equalSubscriptions || !o.EqualSubscriptions) && !yield(s.name, s.Script) {
				return
			}
		}
		for i := range cmp.Or(o.Random, 200) {
			rng := rand.New(rand.NewPCG(o.Seed, uint64(i)))
			// Small groups meet the corner cases, and large ones need long chains of moves.
			shape := Shape{Members: 3 + i%4*3, Topics: 2 + i%5, Partitions: 4 + i%3*6, Racks: i % 7 / 4 * 3}
			shape.EqualSubscriptions = o.EqualSubscriptions || rng.IntN(3) == 0
			if !yield(fmt.Sprintf("random script %d of seed %d", i, o.Seed), RandomScript(rng, shape, 4)) {
				return
			}
		}
	}
}

// runScript checks the rebalance at a script's start and after each of its steps.
func (c *checker) runScript(origin string, s Script, rng *rand.Rand, report *Report) error {
	g := clone(s.Start)
	where := origin
	reconciler, err := c.newReconciler(&report.Reconciliation)
	if err != nil {
		return err
	}
	for i := 0; ; i++ {
		if c.UserData != nil {
			for j := range g.Members {
				if m := &g.Members[j]; m.UserData == nil {
					m.UserData = c.UserData(rng, *m)
				}
			}
		}
		if err := c.validate(c.weighable(g, c.join(g))); err != nil {
			return fmt.Errorf("assignortest: %s: %w", where, err)
		}
		result, failure := c.check(g)
		if failure != nil {
			failure = c.shrink(failure)
			failure.Strategy = c.assignor.Name()
			failure.Origin = where
			return failure
		}
		weighed := c.weighable(g, result.joined)
		report.add(c.Measure(weighed, result.plan))
		c.noteCapacities(g, weighed)
		if c.Reconcile {
			if err := reconciler.followStep(where, g); err != nil {
				return err
			}
		}

		if i == len(s.Steps) {
			return nil
		}
		g = Apply(g, result.plan)
		where = fmt.Sprintf("%s, step %d (%v)", origin, i+1, s.Steps[i])
		if err := s.Steps[i].apply(&g); err != nil {
			return fmt.Errorf("assignortest: %s: %w", where, err)
		}
	}
}
