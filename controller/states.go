package controller

import (
	"context"
	"fmt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// ReadStates reads the states of partitions from the store itself. Unlike [Node.Metadata]
// they are at least as new as the call, and no controller is needed. It returns the zero
// value for a partition whose state is missing or cannot be read.
//
// It fails unless the store has the registration under which the node's replicas act. A store
// that lacks it may have been restored, and would then vouch for leaders that were replaced.
func (n *Node) ReadStates(ctx context.Context, partitions []brokerkit.TopicPartition) ([]brokerkit.PartitionState, error) {
	ctx, cancel := syncx.JoinContext(ctx, n.ctx)
	defer cancel()
	epoch := n.appliedEpoch.Load()
	keys := append(slicex.Map(partitions, controllercore.PartitionKey), controllercore.BrokerKey(n.cfg.ID))
	entries, err := n.cfg.Store.Get(ctx, keys...)
	if err != nil {
		return nil, fmt.Errorf("controller: read the states of partitions: %w", err)
	}
	if own, err := controllercore.DecodeRegistration(n.cfg.ID, entries[len(partitions)].Value); err != nil || own.Epoch != epoch {
		return nil, fmt.Errorf("controller: read the states of partitions: %w: broker %d is not registered with epoch %d", ErrStaleBroker, n.cfg.ID, epoch)
	}
	states := make([]brokerkit.PartitionState, len(partitions))
	for i, tp := range partitions {
		if state, err := controllercore.DecodePartitionState(tp, entries[i].Value); err == nil {
			states[i] = state
		}
	}
	return states, nil
}
