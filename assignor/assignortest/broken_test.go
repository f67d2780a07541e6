package assignortest_test

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

// raw is a strategy without the sorting and copying of [assignor.New].
type raw func(assignor.Group) (assignor.Plan, error)

func (raw) Name() string { return "broken" }

func (r raw) Assign(g assignor.Group) (assignor.Plan, error) { return r(g) }

// spoiled returns a strategy that changes the plans of a good one.
func spoiled(a assignor.Assignor, spoil func(assignor.Group, *assignor.Plan)) assignor.Assignor {
	return assignor.New("broken", func(g assignor.Group) (assignor.Plan, error) {
		plan, err := a.Assign(g)
		spoil(g, &plan)
		return plan, err
	})
}

// misled returns a strategy that shows a good one a changed copy of the group.
func misled(a assignor.Assignor, change func(g assignor.Group, m *assignor.Member)) assignor.Assignor {
	return assignor.New("broken", func(g assignor.Group) (assignor.Plan, error) {
		for i := range g.Members {
			change(g, &g.Members[i])
		}
		return a.Assign(g)
	})
}

// toFirst gives each topic whole to its first subscriber.
func toFirst(g assignor.Group) (plan assignor.Plan, _ error) {
	for _, t := range g.Topics {
		if i := slices.IndexFunc(g.Members, func(m assignor.Member) bool { return m.Subscribes(t.Name) }); i >= 0 {
			for p := range t.Partitions {
				plan.Add(g.Members[i].ID, t.Name, p)
			}
		}
	}
	return plan, nil
}

func failureOf(t *testing.T, a assignor.Assignor, opts assignortest.Options) *assignortest.Failure {
	t.Helper()
	_, err := assignortest.Run(a, opts)
	var failure *assignortest.Failure
	require.ErrorAs(t, err, &failure)
	return failure
}

// A bug is a broken strategy and what the kit must say of it.
type bug struct {
	strategy assignor.Assignor
	options  assignortest.Options
	detail   string

	members, partitions int // in the shrunk group
}

func requireCaught(t *testing.T, property assignortest.Property, bugs map[string]bug) {
	for name, b := range bugs {
		t.Run(name, func(t *testing.T) {
			f := failureOf(t, b.strategy, b.options)
			require.Equal(t, property, f.Property, "%v", f)
			require.Contains(t, f.Detail, b.detail, "%v", f)

			partitions := 0
			for _, topic := range f.Group.Topics {
				partitions += int(topic.Partitions)
			}
			require.Equal(t, [2]int{b.members, b.partitions}, [2]int{len(f.Group.Members), partitions}, "%v", f)

			b.options.Groups, b.options.Random = []assignor.Group{f.Group}, -1
			require.Equal(t, property, failureOf(t, b.strategy, b.options).Property, "the shrunk group shows the fault")
		})
	}
}

func TestCatchesAStrategyThatDoesNotComplete(t *testing.T) {
	requireCaught(t, assignortest.Completion, map[string]bug{
		"an error": {
			strategy: raw(func(assignor.Group) (assignor.Plan, error) { return assignor.Plan{}, errors.New("no") }),
			detail:   "Assign failed: no", members: 1,
		},
		"a panic": {
			strategy: spoiled(assignor.Range(), func(g assignor.Group, _ *assignor.Plan) { _ = g.Topics[0] }),
			detail:   "index out of range", members: 1,
		},
		"t.Fatal inside it": {
			strategy: spoiled(assignor.Range(), func(assignor.Group, *assignor.Plan) { runtime.Goexit() }),
			detail:   "ended its goroutine", members: 1,
		},
	})
}

func TestCatchesAStrategyThatNeverEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stuck := spoiled(assignor.Range(), func(assignor.Group, *assignor.Plan) { <-t.Context().Done() })
		f := failureOf(t, stuck, assignortest.Options{Timeout: time.Hour})
		require.Equal(t, assignortest.Termination, f.Property)
		require.Contains(t, f.Detail, "after 1h")
	})
}

func TestCatchesImpurity(t *testing.T) {
	requireCaught(t, assignortest.Purity, map[string]bug{"sorts in place": {
		strategy: raw(func(g assignor.Group) (assignor.Plan, error) {
			slices.SortFunc(g.Members, func(a, b assignor.Member) int { return strings.Compare(b.ID, a.ID) })
			return toFirst(g)
		}),
		detail: "modified the group", members: 2,
	}})
}

func TestCatchesInvalidPlans(t *testing.T) {
	requireCaught(t, assignortest.Validity, map[string]bug{
		"drops the remainder": {
			strategy: assignor.New("broken", func(g assignor.Group) (assignor.Plan, error) {
				for i := range g.Topics {
					g.Topics[i].Partitions -= g.Topics[i].Partitions % int32(len(g.Members))
				}
				return toFirst(g)
			}),
			detail: "went to nobody", members: 2, partitions: 1,
		},
		"uses the leader's subscription for all": {
			strategy: misled(assignor.Range(), func(g assignor.Group, m *assignor.Member) {
				m.Topics = append(m.Topics, g.Members[0].Topics...)
			}),
			detail: "does not subscribe", members: 2, partitions: 2,
		},
		"honours every claim": {
			strategy: spoiled(assignor.Sticky(), func(g assignor.Group, plan *assignor.Plan) {
				for _, m := range g.Members {
					if slices.Contains(m.Owned["t0"], 0) && !slices.Contains(plan.Members[m.ID].Partitions["t0"], 0) && len(g.Topics) > 0 && m.Subscribes("t0") {
						plan.Add(m.ID, "t0", 0)
					}
				}
			}),
			detail: "and again to", members: 2, partitions: 1,
		},
		"invents a partition": {
			strategy: spoiled(assignor.Range(), func(g assignor.Group, plan *assignor.Plan) { plan.Add(g.Members[0].ID, "t0", 99) }),
			detail:   "does not exist", members: 1,
		},
		"invents a member": {
			strategy: spoiled(assignor.Range(), func(_ assignor.Group, plan *assignor.Plan) { plan.Add("ghost", "t0") }),
			detail:   "not a member", members: 1,
		},
	})
}

func TestCatchesNondeterminism(t *testing.T) {
	var calls atomic.Int64
	requireCaught(t, assignortest.Determinism, map[string]bug{"keeps state between calls": {
		strategy: assignor.New("broken", func(g assignor.Group) (assignor.Plan, error) {
			if calls.Add(1)%2 == 0 {
				slices.Reverse(g.Members)
			}
			return toFirst(g)
		}),
		detail: "the same group gave another plan", members: 2, partitions: 1,
	}})
}

func TestCatchesDependenceOnOrder(t *testing.T) {
	requireCaught(t, assignortest.OrderIndependence, map[string]bug{
		"does not sort the members": {strategy: raw(toFirst), detail: "in another order", members: 2, partitions: 1},
	})
}

func TestCatchesImbalance(t *testing.T) {
	requireCaught(t, assignortest.Balance, map[string]bug{
		"balances each topic alone": {
			strategy: assignor.Range(), options: assignortest.Options{Balanced: true},
			detail: "have [2 0] partitions, but could have [1 1]", members: 2, partitions: 2,
		},
		"ignores weights": {
			strategy: assignor.RoundRobin(),
			options: assignortest.Options{Balanced: true, EqualSubscriptions: true, Weight: func(tp brokerkit.TopicPartition) float64 {
				return float64(10 - tp.Partition%2*9)
			}},
			detail: "has a load of 20", members: 2, partitions: 3,
		},
		"ignores capacities": {
			strategy: assignor.Sticky(),
			options:  assignortest.Options{Balanced: true, Capacity: func(m assignor.Member) float64 { return float64(m.ID[len(m.ID)-1]) }},
			detail:   "has a load of", members: 2, partitions: 1,
		},
	})
}

func TestCatchesNeedlessMoves(t *testing.T) {
	sticky := assignortest.Options{Sticky: true}
	requireCaught(t, assignortest.Stickiness, map[string]bug{
		"ignores what members own": {strategy: assignor.RoundRobin(), options: sticky, detail: "moves 1 partitions", members: 2, partitions: 2},
		"lets the older claim win": {
			strategy: misled(assignor.Sticky(), func(_ assignor.Group, m *assignor.Member) { m.Generation = 1000 - m.Generation }),
			options:  sticky, detail: "moves 1 partitions", members: 2, partitions: 1,
		},
		"never comes to rest": {
			strategy: assignor.New("broken", func(g assignor.Group) (assignor.Plan, error) {
				if len(g.Members[0].Owned) > 0 {
					slices.Reverse(g.Members)
				}
				return toFirst(g)
			}),
			options: sticky, detail: "the unchanged group changed the plan", members: 2, partitions: 1,
		},
	})
}

func TestCatchesAnUnsafeHandover(t *testing.T) {
	cooperative := assignortest.Options{Cooperative: true}
	requireCaught(t, assignortest.Handover, map[string]bug{
		"moves in one round": {strategy: assignor.Range(), options: cooperative, detail: "still has it", members: 2, partitions: 1},
		"changes its mind": {
			strategy: assignor.Cooperative(assignor.New("broken", func(g assignor.Group) (assignor.Plan, error) {
				if len(g.Members[0].Owned) > 0 {
					slices.Reverse(g.Members)
				}
				return toFirst(g)
			})),
			detail: "in the second round", members: 2, partitions: 1,
		},
		"lets go in the third round": {
			strategy: spoiled(assignor.CooperativeSticky(), func(g assignor.Group, plan *assignor.Plan) {
				if g.Members[0].Generation == 2 {
					delete(plan.Members, g.Members[0].ID)
				}
			}),
			options: cooperative, detail: "a third round", members: 1, partitions: 1,
		},
	})
}

func TestRunsACheckOfOnesOwn(t *testing.T) {
	atMostTwo := func(g assignor.Group, plan assignor.Plan) error {
		if plan.Members[g.Members[0].ID].Len() > 2 {
			return errors.New("more than two")
		}
		return nil
	}
	requireCaught(t, assignortest.Custom, map[string]bug{
		"a cap": {strategy: assignor.Range(), options: assignortest.Options{Check: atMostTwo}, detail: "more than two", members: 1, partitions: 3},
	})
}
