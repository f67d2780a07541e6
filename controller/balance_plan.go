package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/rebalance"
)

// RebalancePlan is what a rebalance would do.
type RebalancePlan struct {
	// Moves is in order of partition.
	Moves       []PlannedMove `json:"moves"`
	BytesToCopy int64         `json:"bytes_to_copy"`
	// Brokers holds those that are not retired, in order of id.
	Brokers []PlannedBroker `json:"brokers"`
}

// PlannedMove gives a partition other replicas, or the same in another order.
type PlannedMove struct {
	Topic     string               `json:"topic"`
	Partition int32                `json:"partition"`
	From      []brokerkit.BrokerID `json:"from"`
	To        []brokerkit.BrokerID `json:"to"`
	// BytesToCopy is zero if only the order changes.
	BytesToCopy int64 `json:"bytes_to_copy"`
}

// PlannedBroker is what a plan does to one broker.
type PlannedBroker struct {
	ID     brokerkit.BrokerID `json:"id"`
	Before BrokerLoad         `json:"before"`
	After  BrokerLoad         `json:"after"`
}

// BrokerLoad is what a broker holds.
type BrokerLoad struct {
	Bytes            int64 `json:"bytes"`
	Replicas         int   `json:"replicas"`
	PreferredLeaders int   `json:"preferred_leaders"`
}

// PlanRebalance returns what [Node.Rebalance] would do now, and changes nothing.
func (n *Node) PlanRebalance(ctx context.Context) (RebalancePlan, error) {
	r, err := n.balanceCall(ctx, opRebalanceInput, balanceRequest{})
	if err != nil {
		return RebalancePlan{}, err
	}
	if r.Cluster == nil {
		return RebalancePlan{}, errors.New("controller: malformed reply: it describes no cluster")
	}
	moves, err := n.plan(ctx, r.Cluster)
	if err != nil {
		return RebalancePlan{}, fmt.Errorf("controller: %w", err)
	}
	return describePlan(r.Cluster, moves), nil
}

// plan fills in the sizes of the cluster's partitions, and plans for it. A partition is as large as its
// largest replica. Emptying a broker cannot wait for one that does not answer, but a rebalance can.
func (n *Node) plan(ctx context.Context, cluster *rebalance.Cluster) ([]rebalance.Move, error) {
	sizes, err := n.gatherLogSizes(ctx, nil, storeTimeout)
	if err != nil && !cluster.DrainOnly {
		return nil, err
	}
	for i, p := range cluster.Partitions {
		cluster.Partitions[i].Bytes = sizes.largest(p.TopicPartition, p.Replicas)
	}
	return rebalance.Plan(*cluster), nil
}

func describePlan(cluster *rebalance.Cluster, moves []rebalance.Move) RebalancePlan {
	add := func(loads map[brokerkit.BrokerID]BrokerLoad, replicas []brokerkit.BrokerID, bytes int64, by int) {
		for i, id := range replicas {
			load := loads[id]
			load.Bytes += int64(by) * bytes
			load.Replicas += by
			if i == 0 {
				load.PreferredLeaders += by
			}
			loads[id] = load
		}
	}
	before := map[brokerkit.BrokerID]BrokerLoad{}
	after := map[brokerkit.BrokerID]BrokerLoad{}
	for _, p := range cluster.Partitions {
		add(before, p.Replicas, p.Bytes, +1)
		add(after, p.Replicas, p.Bytes, +1)
	}
	plan := RebalancePlan{Moves: []PlannedMove{}}
	for _, m := range moves {
		add(after, m.From, m.Bytes, -1)
		add(after, m.To, m.Bytes, +1)
		move := PlannedMove{Topic: m.Topic, Partition: m.Partition, From: m.From, To: m.To}
		for _, id := range m.To {
			if !slices.Contains(m.From, id) {
				move.BytesToCopy += m.Bytes
			}
		}
		plan.Moves = append(plan.Moves, move)
		plan.BytesToCopy += move.BytesToCopy
	}
	for _, b := range cluster.Brokers {
		plan.Brokers = append(plan.Brokers, PlannedBroker{ID: b.ID, Before: before[b.ID], After: after[b.ID]})
	}
	return plan
}
