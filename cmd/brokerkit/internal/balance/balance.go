// Package balance makes the plans of `brokerkit reassign`, which go by the number of replicas and
// not by their sizes.
package balance

import (
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/rebalance"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// Assignment lists each partition's replicas, the preferred leader first.
type Assignment map[brokerkit.TopicPartition][]int32

// Plan returns an assignment that uses only the given brokers, which map to their racks.
// Each partition keeps its number of replicas. Brokers get even shares of the replicas and
// of the preferred leaders, as far as that puts no partition on fewer racks.
func Plan(current Assignment, racks map[int32]string) (Assignment, error) {
	var cluster rebalance.Cluster
	states := map[int32]rebalance.State{}
	for _, tp := range slices.SortedFunc(maps.Keys(current), brokerkit.TopicPartition.Compare) {
		if len(current[tp]) > len(racks) {
			return nil, fmt.Errorf("partition %v has %d replicas, and the brokers to hold them number %d", tp, len(current[tp]), len(racks))
		}
		part := rebalance.Partition{TopicPartition: tp}
		for _, id := range current[tp] {
			part.Replicas = append(part.Replicas, brokerkit.BrokerID(id))
			states[id] = rebalance.Leaving
		}
		cluster.Partitions = append(cluster.Partitions, part)
	}
	for id := range racks {
		states[id] = rebalance.Up
	}
	for _, id := range slices.Sorted(maps.Keys(states)) {
		cluster.Brokers = append(cluster.Brokers, rebalance.Broker{ID: brokerkit.BrokerID(id), Rack: racks[id], State: states[id]})
	}
	planned := maps.Clone(current)
	for _, move := range rebalance.Plan(cluster) {
		planned[move.TopicPartition] = slicex.Map(move.To, func(id brokerkit.BrokerID) int32 { return int32(id) })
	}
	return planned, nil
}
