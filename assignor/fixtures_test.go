package assignor_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/assignor"
)

var builtIn = []assignor.Assignor{assignor.Range(), assignor.RoundRobin(), assignor.Sticky(), assignor.CooperativeSticky()}

// topics returns t0, t1 and so on, with the given numbers of partitions.
func topics(sizes ...int32) []assignor.Topic {
	out := make([]assignor.Topic, len(sizes))
	for i, n := range sizes {
		out[i] = assignor.Topic{Name: fmt.Sprintf("t%d", i), Partitions: n}
	}
	return out
}

func member(id string, topics ...string) assignor.Member {
	return assignor.Member{ID: id, Topics: topics}
}

// owner returns a subscriber to t0 that claims some of it.
func owner(id string, generation int32, partitions ...int32) assignor.Member {
	return assignor.Member{ID: id, Topics: []string{"t0"}, Generation: generation, Owned: map[string][]int32{"t0": partitions}}
}

func uniformGroup(members, topics int, partitions int32) assignor.Group {
	var g assignor.Group
	var names []string
	for i := range topics {
		names = append(names, fmt.Sprintf("t%d", i))
		g.Topics = append(g.Topics, assignor.Topic{Name: names[i], Partitions: partitions})
	}
	for i := range members {
		g.Members = append(g.Members, member(fmt.Sprintf("m%d", i), names...))
	}
	return g
}

func upTo(n int32) (partitions []int32) {
	for p := range n {
		partitions = append(partitions, p)
	}
	return partitions
}

func assign(t testing.TB, a assignor.Assignor, g assignor.Group) assignor.Plan {
	t.Helper()
	plan, err := a.Assign(g)
	require.NoError(t, err)
	return plan
}

// shares is a plan's partitions by member and topic.
type shares map[string]map[string][]int32

func sharesOf(plan assignor.Plan) shares {
	s := make(shares)
	for id, share := range plan.Members {
		s[id] = share.Partitions
	}
	return s
}
