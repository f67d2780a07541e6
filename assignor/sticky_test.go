package assignor_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
)

// An outcome is what Sticky minimises, most important first: the share sizes
// from largest to smallest, the remote partitions, and the moves.
type outcome []int

// A choice is one way to place one partition.
type choice struct{ member, remote, moved int }

// choices lists the ways to place each subscribed partition. It settles claims
// by itself, to depend on nothing that it is used to test.
func choices(g assignor.Group, visit func(topic string, p int32, ways []choice)) {
	for _, t := range g.Topics {
		for p := range t.Partitions {
			owner, newest := -1, int32(-2)
			for i, m := range g.Members {
				if claims := slices.Contains(m.Owned[t.Name], p); claims && m.Generation > newest {
					owner, newest = i, m.Generation
				} else if claims && m.Generation == newest {
					owner = -1
				}
			}
			var ways []choice
			for i, m := range g.Members {
				if !m.Subscribes(t.Name) {
					continue
				}
				way := choice{member: i}
				if m.Rack != "" && t.Racks != nil && !slices.Contains(t.Racks[p], m.Rack) {
					way.remote = 1
				}
				if owner >= 0 && owner != i && g.Members[owner].Subscribes(t.Name) {
					way.moved = 1
				}
				ways = append(ways, way)
			}
			if ways != nil {
				visit(t.Name, p, ways)
			}
		}
	}
}

func outcomeOf(sizes []int, remote, moved int) outcome {
	o := slices.Sorted(slices.Values(sizes))
	slices.Reverse(o)
	return append(o, remote, moved)
}

// bruteForce tries every assignment of up to six members. Of those that agree on
// every member's count so far, it carries only the cheapest forward.
func bruteForce(g assignor.Group) outcome {
	type counts [6]int
	states := map[counts][2]int{{}: {}}
	choices(g, func(_ string, _ int32, ways []choice) {
		next := make(map[counts][2]int, len(states))
		for before, spent := range states {
			for _, way := range ways {
				after, cost := before, [2]int{spent[0] + way.remote, spent[1] + way.moved}
				after[way.member]++
				if known, ok := next[after]; !ok || slices.Compare(cost[:], known[:]) < 0 {
					next[after] = cost
				}
			}
		}
		states = next
	})
	var best outcome
	for sizes, cost := range states {
		if o := outcomeOf(sizes[:len(g.Members)], cost[0], cost[1]); best == nil || slices.Compare(o, best) < 0 {
			best = o
		}
	}
	return best
}

func outcomeOfPlan(t *testing.T, g assignor.Group, plan assignor.Plan) outcome {
	sizes := make([]int, len(g.Members))
	var remote, moved int
	choices(g, func(topic string, p int32, ways []choice) {
		i := slices.IndexFunc(ways, func(way choice) bool {
			return slices.Contains(plan.Members[g.Members[way.member].ID].Partitions[topic], p)
		})
		require.NotEqual(t, -1, i, "%s-%d has no owner", topic, p)
		sizes[ways[i].member]++
		remote += ways[i].remote
		moved += ways[i].moved
	})
	return outcomeOf(sizes, remote, moved)
}

func TestStickyEqualsTheBruteForceOptimum(t *testing.T) {
	for seed := range 4000 {
		shape := assignortest.Shape{Members: 3 + seed%4, Topics: 4, Partitions: 5, Racks: seed / 4 % 2 * 3, EqualSubscriptions: seed%5 == 0}
		g := assignortest.RandomGroup(rand.New(rand.NewPCG(uint64(seed), 0)), shape)
		want := bruteForce(g)
		require.Equal(t, want, outcomeOfPlan(t, g, assign(t, assignor.Sticky(), g)), "seed %d: %+v", seed, g)

		handedOver := assignortest.Apply(g, assign(t, assignor.CooperativeSticky(), g))
		require.Equal(t, want, outcomeOfPlan(t, g, assign(t, assignor.CooperativeSticky(), handedOver)), "seed %d: %+v", seed, g)
	}
}

// Shares are as even as can be exactly when no chain of moves leads from one to
// another that is smaller by two or more.
func requireNoChainEvensOut(t *testing.T, g assignor.Group, plan assignor.Plan) {
	t.Helper()
	for _, from := range g.Members {
		seen, queue := map[string]bool{from.ID: true}, []string{from.ID}
		for ; len(queue) > 0; queue = queue[1:] {
			if gap := plan.Members[from.ID].Len() - plan.Members[queue[0]].Len(); gap > 1 {
				t.Fatalf("%s has %d more than %s, and a chain leads there", from.ID, gap, queue[0])
			}
			for topic := range plan.Members[queue[0]].Partitions {
				for _, to := range g.Members {
					if !seen[to.ID] && to.Subscribes(topic) {
						seen[to.ID], queue = true, append(queue, to.ID)
					}
				}
			}
		}
	}
}

func TestStickyEndsEvenOnLargerUnequalGroups(t *testing.T) {
	for seed := range 150 {
		rng := rand.New(rand.NewPCG(uint64(seed), 1))
		g := assignortest.RandomGroup(rng, assignortest.Shape{Members: 40, Topics: 30, Partitions: 60, Racks: seed % 2 * 4})
		for i := range g.Members { // sparse subscriptions make for many levels of load
			m := &g.Members[i]
			m.Topics = m.Topics[:min(len(m.Topics), 1+seed%4)]
		}
		requireNoChainEvensOut(t, g, assign(t, assignor.Sticky(), g))
	}
}

func TestStickyEndsForTwoCrowdsInAnyOrder(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		g := assignor.Group{Topics: topics(24, 24)}
		for i, n := range rng.Perm(25) {
			g.Members = append(g.Members, member(fmt.Sprintf("m%d", n), g.Topics[min(i/10, 1)].Name))
		}
		requireNoChainEvensOut(t, g, assign(t, assignor.Sticky(), g))
	}
}

func TestStickyHandlesThousandsOfMembers(t *testing.T) {
	g := uniformGroup(2000, 200, 2000)
	g = assignortest.Apply(g, assign(t, assignor.Sticky(), g))
	g.Members = g.Members[1:]
	g.Members[7].Topics = g.Members[7].Topics[:100]

	plan := assign(t, assignor.Sticky(), g)
	total := 0
	for _, m := range g.Members {
		share := plan.Members[m.ID]
		total += share.Len()
		require.Contains(t, []int{200, 201}, share.Len())
		for _, topic := range m.Topics {
			if !slices.Contains(share.Partitions[topic], m.Owned[topic][0]) {
				t.Fatalf("%s lost its partition of %s", m.ID, topic)
			}
		}
	}
	require.Equal(t, 400_000, total)
}

func TestStickyGivesTheExtraToExactlyTheRemainder(t *testing.T) {
	// Three members own the upper quota, and only two may keep it.
	g := assignor.Group{Topics: topics(10), Members: []assignor.Member{
		owner("a", 1, 0, 1, 2), owner("b", 1, 3, 4, 5), owner("c", 1, 6, 7, 8), owner("d", 1, 9),
	}}
	require.Equal(t, outcome{3, 3, 2, 2, 0, 1}, outcomeOfPlan(t, g, assign(t, assignor.Sticky(), g)))
}

func TestStickyGivesANewcomerPartOfEachTopic(t *testing.T) {
	newcomer := func(g assignor.Group, wants ...string) map[string]int {
		g = assignortest.Apply(g, assign(t, assignor.Sticky(), g))
		g.Members = append(g.Members, member("new", wants...))
		counts := make(map[string]int)
		for topic, partitions := range assign(t, assignor.Sticky(), g).Members["new"].Partitions {
			counts[topic] = len(partitions)
		}
		return counts
	}
	t.Run("from one owner", func(t *testing.T) {
		g := assignor.Group{Topics: topics(6, 6), Members: []assignor.Member{member("a", "t0", "t1")}}
		require.Equal(t, map[string]int{"t0": 3, "t1": 3}, newcomer(g, "t0", "t1"))
	})
	t.Run("from many owners", func(t *testing.T) {
		g := uniformGroup(4, 5, 4)
		counts := newcomer(g, g.Members[0].Topics...)
		require.Len(t, counts, 4, "four partitions, each of another topic: %v", counts)
	})
	t.Run("when the topics have different subscribers", func(t *testing.T) {
		g := assignor.Group{Topics: topics(40, 8, 24), Members: []assignor.Member{member("a", "t0", "t1"), member("b", "t1", "t2")}}
		g.Members[0].Owned = map[string][]int32{"t0": upTo(40), "t1": upTo(8)}
		g.Members[1].Owned = map[string][]int32{"t2": upTo(24)}
		g.Members = append(g.Members, member("new", "t0", "t1"))
		got := assign(t, assignor.Sticky(), g).Members["new"].Partitions
		require.Len(t, got["t0"], 20)
		require.Len(t, got["t1"], 4)
	})
}

func TestStickySpreadsEachTopicOfAFreshGroup(t *testing.T) {
	g := uniformGroup(3, 4, 6)
	for id, share := range assign(t, assignor.Sticky(), g).Members {
		for _, topic := range g.Topics {
			require.Len(t, share.Partitions[topic.Name], 2, "%s, %s", id, topic.Name)
		}
	}
}

func TestStickyPutsRacksAboveStickinessAndBelowBalance(t *testing.T) {
	g := assignor.Group{Topics: topics(4), Members: []assignor.Member{owner("east", 1, 0, 1), owner("west", 1, 2, 3)}}
	g.Members[0].Rack, g.Members[1].Rack = "east", "west"
	g.Topics[0].Racks = [][]string{{"west"}, {"west"}, {"west"}, {"east"}}

	plan := assign(t, assignor.Sticky(), g)
	require.Equal(t, outcome{2, 2, 1, 2}, outcomeOfPlan(t, g, plan))
	require.Contains(t, plan.Members["east"].Partitions["t0"], int32(3))
}

func TestStickyReadsClaimsFromUserData(t *testing.T) {
	g := assignor.Group{Topics: topics(4), Members: []assignor.Member{owner("a", 4, 1, 2), owner("b", 5, 0, 2), owner("c", 5, 3)}}
	for i, m := range g.Members {
		data := assignor.Sticky().(assignor.Joiner).JoinData(context.Background(), m)
		g.Members[i] = assignor.Member{ID: m.ID, Topics: m.Topics, Generation: assignor.NoGeneration, UserData: data}
	}
	want := shares{"a": {"t0": {1}}, "b": {"t0": {0, 2}}, "c": {"t0": {3}}}
	require.Equal(t, want, sharesOf(assign(t, assignor.Sticky(), g)))

	// Before generations, the data ended with the partitions.
	a := &g.Members[0]
	a.UserData = a.UserData[:len(a.UserData)-4]
	require.Equal(t, want, sharesOf(assign(t, assignor.Sticky(), g)))

	// Data that is not the strategy's claims nothing, and fails nobody.
	a.UserData = []byte("\x00\x00\x00\x01garbage")
	require.Equal(t, want, sharesOf(assign(t, assignor.Sticky(), g)))
}

func TestStickyEvensOutThroughAChainAndMovesNothingElse(t *testing.T) {
	// Only b can relieve c, and only by passing t0 on to the newcomer.
	g := assignor.Group{Topics: topics(2, 5), Members: []assignor.Member{
		member("a", "t0"),
		{ID: "b", Topics: []string{"t0", "t1"}, Generation: 1, Owned: map[string][]int32{"t0": {0, 1}, "t1": {3}}},
		{ID: "c", Topics: []string{"t1"}, Generation: 1, Owned: map[string][]int32{"t1": {0, 1, 2, 4}}},
	}}
	plan := assign(t, assignor.Sticky(), g)
	require.Equal(t, outcome{3, 2, 2, 0, 3}, outcomeOfPlan(t, g, plan))
	require.Contains(t, plan.Members["b"].Partitions["t1"], int32(3))
}
