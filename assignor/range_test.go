package assignor_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
)

func TestRangeCutsEachTopicIntoRuns(t *testing.T) {
	g := assignor.Group{Topics: topics(5, 5, 1), Members: []assignor.Member{member("b", "t0", "t1", "t2"), member("a", "t0", "t1", "t2")}}
	require.Equal(t, shares{
		"a": {"t0": {0, 1, 2}, "t1": {0, 1, 2}, "t2": {0}},
		"b": {"t0": {3, 4}, "t1": {3, 4}},
	}, sharesOf(assign(t, assignor.Range(), g)))
}

func TestRangeAndRoundRobinPutStaticMembersFirst(t *testing.T) {
	g := uniformGroup(3, 1, 3)
	g.Members[1].InstanceID, g.Members[2].InstanceID = "z", "y"
	for _, a := range []assignor.Assignor{assignor.Range(), assignor.RoundRobin()} {
		require.Equal(t, shares{"m2": {"t0": {0}}, "m1": {"t0": {1}}, "m0": {"t0": {2}}}, sharesOf(assign(t, a, g)), a.Name())
	}
}

func TestRangeFollowsRacks(t *testing.T) {
	east, west, both := []string{"east"}, []string{"west"}, []string{"east", "west"}
	group := func(racks ...[][]string) assignor.Group {
		g := uniformGroup(2, len(racks), 4)
		g.Members[0].Rack, g.Members[1].Rack = "east", "west"
		for i := range racks {
			g.Topics[i].Racks = racks[i]
		}
		return g
	}
	for name, c := range map[string]struct {
		group assignor.Group
		east  map[string][]int32
	}{
		"members take what is near":    {group([][]string{west, east, west, east}), map[string][]int32{"t0": {1, 3}}},
		"but no more than their share": {group([][]string{west, east, east, east}), map[string][]int32{"t0": {1, 2}}},
		"replicas everywhere":          {group([][]string{both, both, both, both}), map[string][]int32{"t0": {0, 1}}},
		"topics of one size stay joinable": {
			group([][]string{both, both, both, both}, [][]string{west, west, east, east}),
			map[string][]int32{"t0": {2, 3}, "t1": {2, 3}},
		},
	} {
		require.Equal(t, c.east, assign(t, assignor.Range(), c.group).Members["m0"].Partitions, name)
	}
}
