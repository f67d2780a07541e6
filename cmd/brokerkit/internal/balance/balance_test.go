package balance_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/balance"
)

func ExamplePlan() {
	a, b := brokerkit.TopicPartition{Topic: "a"}, brokerkit.TopicPartition{Topic: "b"}
	plan, err := balance.Plan(balance.Assignment{a: {1, 2}, b: {2, 1}}, map[int32]string{1: "", 2: "", 3: "", 4: ""})
	fmt.Println(plan[a], plan[b], err)
	// Output: [4 3] [2 1] <nil>
}

// evenly lays topics out on brokers 0 to n-1.
func evenly(rng *rand.Rand, n, factor int) balance.Assignment {
	a, next := balance.Assignment{}, 0
	for topic := range 1 + rng.IntN(4) {
		for p := range 1 + rng.Int32N(30) {
			tp := brokerkit.TopicPartition{Topic: fmt.Sprint("t", topic), Partition: p}
			for range factor {
				a[tp], next = append(a[tp], int32(next%n)), next+1
			}
		}
	}
	return a
}

func brokers(from, to, racks int) map[int32]string {
	all := map[int32]string{}
	for id := from; id < to; id++ {
		if all[int32(id)] = ""; racks > 0 {
			all[int32(id)] = fmt.Sprint("rack", id%racks)
		}
	}
	return all
}

// shares counts, for each broker, the partitions that have it among their first replicas.
func shares(a balance.Assignment, on map[int32]string, first int) (counts []int) {
	for _, id := range slices.Sorted(maps.Keys(on)) {
		n := 0
		for _, replicas := range a {
			if slices.Contains(replicas[:first], id) {
				n++
			}
		}
		counts = append(counts, n)
	}
	return counts
}

func spread(counts []int) int { return slices.Max(counts) - slices.Min(counts) }

func racksOf(replicas []int32, racks map[int32]string) int {
	seen := map[string]bool{}
	for _, id := range replicas {
		seen[racks[id]] = true
	}
	return len(seen)
}

func TestPlansAreEvenAndCopyLittle(t *testing.T) {
	for seed := range uint64(400) {
		rng := rand.New(rand.NewPCG(seed, 0))
		factor := 1 + rng.IntN(3)
		had := factor + 1 + rng.IntN(4)
		current, target := evenly(rng, had, factor), brokers(0, had+1+rng.IntN(3), 0)
		if seed%2 == 0 {
			target = brokers(1, had, 0)
		}
		plan, err := balance.Plan(current, target)
		require.NoError(t, err)

		copies := 0
		for tp, replicas := range plan {
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(replicas))), factor, "seed %d", seed)
			for _, id := range replicas {
				require.Contains(t, target, id)
				if !slices.Contains(current[tp], id) {
					copies++
				}
			}
		}
		before, after := shares(current, target, factor), shares(plan, target, factor)
		require.LessOrEqual(t, spread(after), 1, "seed %d", seed)
		require.LessOrEqual(t, spread(shares(plan, target, 1)), 1, "seed %d", seed)
		if seed%2 == 1 { // growing, no replica need go anywhere but to a new broker
			gained := 0
			for i := had; i < len(after); i++ {
				gained += after[i] - before[i]
			}
			require.Equal(t, gained, copies, "seed %d", seed)
		}
		again, err := balance.Plan(plan, target)
		require.NoError(t, err)
		require.Equal(t, plan, again, "seed %d", seed)
	}
}

func TestNoPartitionLosesARack(t *testing.T) {
	for seed := range uint64(200) {
		rng := rand.New(rand.NewPCG(seed, 0))
		racks := brokers(0, 12, 3)
		current, target := evenly(rng, 6, 2+rng.IntN(2)), brokers(rng.IntN(3), 6+rng.IntN(6), 3)
		plan, err := balance.Plan(current, target)
		require.NoError(t, err)
		for tp := range current {
			require.Equal(t, racksOf(current[tp], racks), racksOf(plan[tp], racks), "seed %d", seed)
		}
	}
}

func TestTooFewBrokers(t *testing.T) {
	_, err := balance.Plan(balance.Assignment{{Topic: "t"}: {1, 2, 3}}, brokers(1, 3, 0))
	require.ErrorContains(t, err, "t-0 has 3 replicas")
}
