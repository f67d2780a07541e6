package controllercore

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

func unevenness(counts map[brokerkit.BrokerID]int, brokers int) int {
	values := slices.Collect(maps.Values(counts))
	if len(values) < brokers {
		values = append(values, 0)
	}
	return slices.Max(values) - slices.Min(values)
}

func TestSpreadUsesEveryRackAndSharesEvenly(t *testing.T) {
	for brokers := 1; brokers <= 9; brokers++ {
		for racks := 1; racks <= brokers; racks++ {
			for factor := 1; factor <= min(brokers, 4); factor++ {
				for _, partitions := range []int{1, 2, brokers, 2*brokers + 1, 50} {
					requireSpread(t, brokers, racks, factor, partitions)
				}
			}
		}
	}
}

func requireSpread(t *testing.T, brokers, racks, factor, partitions int) {
	what := fmt.Sprintf("%d partitions of %d replicas on %d brokers in %d racks", partitions, factor, brokers, racks)
	req := PlacementRequest{Partitions: partitions, ReplicationFactor: factor}
	for id := range brokers {
		req.Brokers = append(req.Brokers, Candidate{ID: brokerkit.BrokerID(id), Rack: fmt.Sprint(id % racks)})
	}
	placed, err := Spread(req)
	require.NoError(t, err)
	require.Len(t, placed, partitions)
	held, led := map[brokerkit.BrokerID]int{}, map[brokerkit.BrokerID]int{}
	for _, replicas := range placed {
		used := map[int]bool{}
		for _, id := range replicas {
			held[id]++
			used[int(id)%racks] = true
		}
		led[replicas[0]]++
		require.Len(t, slices.Compact(slices.Sorted(slices.Values(replicas))), factor, what)
		require.Len(t, used, min(racks, factor), what)
	}
	if brokers%racks == 0 { // a small rack must take more than its share
		require.LessOrEqual(t, unevenness(held, brokers), 1, "replicas of %s", what)
		require.LessOrEqual(t, unevenness(led, brokers), 1, "leaders of %s", what)
	}
}

func TestSmallTopicsDoNotPileUpOnOneBroker(t *testing.T) {
	r := newRig(t, 5)
	held, led := map[brokerkit.BrokerID]int{}, map[brokerkit.BrokerID]int{}
	for i := range 40 {
		name := fmt.Sprint("t", i)
		require.NoError(t, r.CreateTopics(r.now, "", []TopicSpec{{Name: name, ReplicationFactor: 2}}, false)[0].Err)
		p := r.topics[name].partitions[0]
		led[p.Leader]++
		for _, id := range p.Replicas {
			held[id]++
		}
	}
	require.LessOrEqual(t, unevenness(led, 5), 1)
	require.LessOrEqual(t, unevenness(held, 5), 2)
}

func TestADeadLeadersPartitionsAreSharedOut(t *testing.T) {
	r := newRig(t, 4)
	r.quick = true
	require.NoError(t, r.CreateTopics(r.now, "", []TopicSpec{{Name: "t", Partitions: 240, ReplicationFactor: 3}}, false)[0].Err)
	r.kill(4)
	led := map[brokerkit.BrokerID]int{}
	for p := range r.allPartitions {
		led[p.Leader]++
	}
	require.Len(t, led, 3)
	require.Less(t, unevenness(led, 3), 30, "one heir would lead 60 more than the others")
}
