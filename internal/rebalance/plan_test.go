package rebalance

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

// newCluster lays partitions out evenly on the first brokers, and leaves the added ones empty.
func newCluster(first, added, racks, partitions, factor int, size func() int64) Cluster {
	var c Cluster
	for i := range first + added {
		c.Brokers = append(c.Brokers, Broker{ID: brokerkit.BrokerID(i), State: Up})
		if racks > 0 {
			c.Brokers[i].Rack = fmt.Sprint("rack", i%racks)
		}
	}
	for i := range partitions {
		part := Partition{TopicPartition: brokerkit.TopicPartition{Topic: fmt.Sprint("t", i/50), Partition: int32(i % 50)}, Bytes: size()}
		for j := range factor {
			part.Replicas = append(part.Replicas, brokerkit.BrokerID((i+j)%first))
		}
		c.Partitions = append(c.Partitions, part)
	}
	return c
}

// skewed returns sizes from 1 KiB to 1 GiB, as many of each order of magnitude.
func skewed(rng *rand.Rand) func() int64 {
	return func() int64 { return int64(math.Exp2(10 + 20*rng.Float64())) }
}

func applied(c Cluster, moves []Move) Cluster {
	to := map[brokerkit.TopicPartition][]brokerkit.BrokerID{}
	for _, m := range moves {
		to[m.TopicPartition] = m.To
	}
	c.Partitions = slices.Clone(c.Partitions)
	for i, part := range c.Partitions {
		if replicas, moved := to[part.TopicPartition]; moved {
			c.Partitions[i].Replicas = replicas
		}
	}
	return c
}

// loads returns each broker's bytes, replicas and preferred leaders.
func loads(c Cluster) (bytes, replicas, leaders []int64) {
	bytes, replicas, leaders = make([]int64, len(c.Brokers)), make([]int64, len(c.Brokers)), make([]int64, len(c.Brokers))
	for _, part := range c.Partitions {
		leaders[part.Replicas[0]]++
		for _, id := range part.Replicas {
			bytes[id] += part.Bytes
			replicas[id]++
		}
	}
	return bytes, replicas, leaders
}

func sum(values []int64) (total int64) {
	for _, v := range values {
		total += v
	}
	return total
}

func spread(values []int64) int64 { return slices.Max(values) - slices.Min(values) }

func gained(m Move) []brokerkit.BrokerID {
	return slices.DeleteFunc(slices.Clone(m.To), func(id brokerkit.BrokerID) bool { return slices.Contains(m.From, id) })
}

func racksOf(c Cluster, replicas []brokerkit.BrokerID) int {
	seen := map[string]bool{}
	for _, id := range replicas {
		seen[c.Brokers[id].Rack] = true
	}
	return len(seen)
}

func TestNewBrokersGetTheirShareAndLittleElseIsCopied(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		first := 3 + rng.IntN(3)
		c := newCluster(first, 1+rng.IntN(3), 0, 600, 2+rng.IntN(2), skewed(rng))
		moves := Plan(c)
		bytes, replicas, leaders := loads(applied(c, moves))
		average := sum(bytes) / int64(len(bytes))
		require.LessOrEqual(t, spread(bytes), average*(tolerancePercent+1)/100, "seed %d", seed)
		require.LessOrEqual(t, spread(replicas), int64(1), "seed %d", seed)
		require.LessOrEqual(t, spread(leaders), int64(1), "seed %d", seed)

		var copied int64
		for _, m := range moves {
			copied += m.Bytes * int64(len(gained(m)))
		}
		var least int64 // no plan reaches these loads by copying less
		before, _, _ := loads(c)
		for i := range bytes {
			least += max(0, bytes[i]-before[i])
		}
		require.LessOrEqual(t, copied, least*110/100, "seed %d", seed)
	}
}

func TestAnyPlanKeepsTheRulesAndIsFinal(t *testing.T) {
	for seed := range uint64(400) {
		rng := rand.New(rand.NewPCG(seed, 1))
		factor := 1 + rng.IntN(3)
		c := newCluster(factor+rng.IntN(4), rng.IntN(3), rng.IntN(4), rng.IntN(60), factor, skewed(rng))
		c.DrainOnly = rng.IntN(4) == 0
		takers := 0
		for i := range c.Brokers {
			c.Brokers[i].State = []State{Up, Up, Up, Up, Up, Down, Full, Leaving}[rng.IntN(8)]
			if c.Brokers[i].State == Up {
				takers++
			}
		}
		for i := range c.Partitions {
			c.Partitions[i].Pinned = rng.IntN(10) == 0
		}
		leaving := func(id brokerkit.BrokerID) bool { return c.Brokers[id].State == Leaving }
		down := func(id brokerkit.BrokerID) bool { return c.Brokers[id].State == Down }

		moves := Plan(c)
		require.Equal(t, moves, Plan(c), "seed %d", seed)
		after := applied(c, moves)
		for i, was := range c.Partitions {
			is := after.Partitions[i].Replicas
			what := fmt.Sprintf("seed %d: %v became %v", seed, was.Replicas, is)
			require.Len(t, slices.Compact(slices.Sorted(slices.Values(is))), factor, what)
			for slot, id := range is {
				require.True(t, slices.Contains(was.Replicas, id) || c.Brokers[id].State == Up, what)
				require.False(t, leaving(id) && takers >= factor, what)
				if was.Pinned || slices.ContainsFunc(was.Replicas, down) {
					require.True(t, id == was.Replicas[slot] || leaving(was.Replicas[slot]), what)
				}
			}
			if !slices.ContainsFunc(was.Replicas, leaving) {
				require.GreaterOrEqual(t, racksOf(c, is), racksOf(c, was.Replicas), what)
				require.False(t, c.DrainOnly && !slices.Equal(is, was.Replicas), what)
			}
		}
		require.Empty(t, Plan(after), "seed %d", seed)
	}
}

func TestANewBrokerSharesTheLoadOfItsRack(t *testing.T) {
	c := newCluster(3, 1, 3, 100, 3, func() int64 { return 1 << 30 })
	bytes, _, leaders := loads(applied(c, Plan(c)))
	require.Equal(t, []int64{53 << 30, 100 << 30, 100 << 30, 47 << 30}, bytes)
	require.Equal(t, []int64{25, 25, 25, 25}, leaders)
}

func TestALeavingBrokerIsReplacedFromItsRack(t *testing.T) {
	c := newCluster(3, 3, 3, 30, 3, func() int64 { return 1 << 30 })
	c.Brokers[1].State = Leaving
	c.DrainOnly = true
	_, replicas, _ := loads(applied(c, Plan(c)))
	require.Equal(t, []int64{30, 0, 30, 0, 30, 0}, replicas)
}

func TestALogIsNotCopiedOnlyToSwapTheImbalance(t *testing.T) {
	c := newCluster(1, 1, 0, 1, 1, func() int64 { return 1 << 40 })
	require.Empty(t, Plan(c))
}

func BenchmarkPlan(b *testing.B) {
	for _, brokers := range [][2]int{{3, 1}, {50, 50}} {
		for name, size := range map[string]func() int64{"empty": func() int64 { return 0 }, "skewed": skewed(rand.New(rand.NewPCG(0, 0)))} {
			b.Run(fmt.Sprintf("50000 partitions/%d+%d brokers/%s", brokers[0], brokers[1], name), func(b *testing.B) {
				c := newCluster(brokers[0], brokers[1], 3, 50_000, 3, size)
				for b.Loop() {
					require.NotEmpty(b, Plan(c))
				}
			})
		}
	}
}
