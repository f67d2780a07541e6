//go:build unix

package assignors

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/assignor/assignortest"
	"github.com/brokerkit/brokerkit/assignor/kgobalancer"
)

// BenchmarkAssign plays a group's leader with our strategy and then with
// franz-go's, on the same bytes, and reports how many times faster ours is:
//
//	x-assign  the strategy alone, from decoded subscriptions to a plan
//	x-leader  everything from the JoinGroup response to the SyncGroup request
//
// Times are the process's CPU time, so they include garbage collection.
func BenchmarkAssign(b *testing.B) {
	shapes := []struct {
		name  string
		group func() assignor.Group
	}{
		{"100x10k", func() assignor.Group { return benchGroup(100, 100, 100, 1) }},
		{"1000x100k-unequal", func() assignor.Group { return benchGroup(1000, 500, 200, 0.2) }},
		{"2000x1M", func() assignor.Group { return benchGroup(2000, 500, 2000, 1) }},
	}
	if testing.Short() {
		shapes = shapes[:1]
	}
	strategies := []struct {
		ours  assignor.Assignor
		franz kgo.GroupBalancer
	}{
		{assignor.Range(), kgo.RangeBalancer()},
		{assignor.RoundRobin(), kgo.RoundRobinBalancer()},
		{assignor.Sticky(), kgo.StickyBalancer()},
		{assignor.CooperativeSticky(), kgo.CooperativeStickyBalancer()},
	}
	for _, shape := range shapes {
		for _, s := range strategies {
			b.Run(shape.name+"/"+s.ours.Name()+"/fresh", func(b *testing.B) {
				race(b, shape.group(), s.ours, s.franz)
			})
			b.Run(shape.name+"/"+s.ours.Name()+"/leave", func(b *testing.B) {
				g := shape.group()
				plan, err := s.ours.Assign(g)
				require.NoError(b, err)
				g = assignortest.Apply(g, plan)
				g.Members = slices.Delete(g.Members, len(g.Members)/2, len(g.Members)/2+1)
				race(b, g, s.ours, s.franz)
			})
		}
	}
}

// benchGroup subscribes each member to each topic with the given chance.
func benchGroup(members, topics int, partitions int32, chance float64) assignor.Group {
	rng := rand.New(rand.NewPCG(1, 1))
	var g assignor.Group
	for i := range topics {
		g.Topics = append(g.Topics, assignor.Topic{Name: fmt.Sprintf("topic-%04d", i), Partitions: partitions})
	}
	for i := range members {
		m := assignor.Member{ID: fmt.Sprintf("member-%04d", i), Generation: assignor.NoGeneration}
		for _, t := range g.Topics {
			if rng.Float64() < chance {
				m.Topics = append(m.Topics, t.Name)
			}
		}
		g.Members = append(g.Members, m)
	}
	return g
}

func race(b *testing.B, g assignor.Group, a assignor.Assignor, franz kgo.GroupBalancer) {
	partitions := make(map[string]int32)
	for _, t := range g.Topics {
		partitions[t.Name] = t.Partitions
	}
	joined := make([]kmsg.JoinGroupResponseMember, len(g.Members))
	for i, m := range g.Members {
		joined[i] = kmsg.JoinGroupResponseMember{MemberID: m.ID, ProtocolMetadata: franz.JoinGroupMetadata(m.Topics, m.Owned, m.Generation)}
	}

	// lead returns the time spent in BalanceOrError, and in all.
	lead := func(balancer kgo.GroupBalancer) (balance, total time.Duration) {
		runtime.GC()
		start := cpuTime()
		members, _, err := balancer.MemberBalancer(joined)
		require.NoError(b, err)
		decoded := cpuTime()
		into, err := members.(kgo.GroupMemberBalancerOrError).BalanceOrError(partitions)
		balanced := cpuTime()
		require.NoError(b, err)
		require.Equal(b, len(joined), len(into.IntoSyncAssignment()))
		return balanced - decoded, cpuTime() - start
	}

	// Our BalanceOrError also encodes, so the strategy is timed from within.
	ours := &timed{Assignor: a}
	var ourTotal, theirAssign, theirTotal time.Duration
	// Small groups take several turns, so that even one iteration is a fair sample.
	turns := max(200_000/(len(g.Topics)*int(g.Topics[0].Partitions)), 1)
	for b.Loop() {
		for range turns {
			_, total := lead(kgobalancer.New(ours))
			ourTotal += total
			balance, total := lead(franz)
			theirAssign += balance
			theirTotal += total
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours.spent.Seconds()*1000/float64(b.N*turns), "ms-assign")
	b.ReportMetric(float64(theirAssign)/float64(ours.spent), "x-assign")
	b.ReportMetric(float64(theirTotal)/float64(ourTotal), "x-leader")
}

type timed struct {
	assignor.Assignor
	spent time.Duration
}

func (t *timed) Assign(g assignor.Group) (assignor.Plan, error) {
	defer func(start time.Duration) { t.spent += cpuTime() - start }(cpuTime())
	return t.Assignor.Assign(g)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
