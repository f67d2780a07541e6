package controller

import (
	"context"
	"fmt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller/internal/joint"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// ReadStates reads the states of partitions from the store itself. Unlike [Node.Metadata]
// they are at least as new as the call, and no controller is needed. It returns the zero
// value for a partition whose state is missing or cannot be read.
func (n *Node) ReadStates(ctx context.Context, partitions []brokerkit.TopicPartition) ([]brokerkit.PartitionState, error) {
	ctx, cancel := joint.Context(ctx, n.alive)
	defer cancel()
	entries, err := n.cfg.Store.Get(ctx, convert(partitions, controllercore.PartitionKey)...)
	if err != nil {
		return nil, fmt.Errorf("controller: read the states of partitions: %w", err)
	}
	states := make([]brokerkit.PartitionState, len(partitions))
	for i, tp := range partitions {
		if state, err := controllercore.DecodePartitionState(tp, entries[i].Value); err == nil {
			states[i] = state
		}
	}
	return states, nil
}
