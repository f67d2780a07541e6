package controller

import (
	"context"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
)

// addCopyProgress adds to a status what only the brokers know of the controller's own moves: how much
// the new replicas still lack, and whether damage holds them up.
func (n *Node) addCopyProgress(ctx context.Context, status *BalanceStatus) {
	var moving []brokerkit.PartitionState
	var wanted []brokerkit.TopicPartition
	for _, t := range n.Metadata().Topics() {
		for _, p := range t.Partitions {
			if p.Throttled {
				moving = append(moving, p)
				wanted = append(wanted, p.TopicPartition)
			}
		}
	}
	if len(moving) == 0 {
		return
	}
	sizes, _ := n.gatherLogSizes(ctx, wanted, progressTimeout) // a broker that does not answer counts as having nothing
	var damaged []brokerkit.PartitionState
	for _, p := range moving {
		copying := slices.DeleteFunc(slices.Clone(p.Adding), func(id brokerkit.BrokerID) bool { return slices.Contains(p.ISR, id) })
		for _, id := range copying {
			status.BytesLeft += sizes.largest(p.TopicPartition, p.Replicas) - sizes[id].Bytes[p.Topic][p.Partition]
		}
		if len(copying) > 0 && slices.Contains(sizes[p.Leader].Damaged, p.TopicPartition) {
			damaged = append(damaged, p)
		}
	}
	if len(damaged) > 0 && len(damaged)+status.Stalled >= len(moving) {
		status.blockOnDamage(damaged[0])
	}
}

// blockOnDamage records that no move can go on, and that damage is the cause for that of p.
func (s *BalanceStatus) blockOnDamage(p brokerkit.PartitionState) {
	s.Blocked = fmt.Sprintf("%s cannot be copied past damage on broker %d that no replica has repaired: run `brokerkit status`", p.TopicPartition, p.Leader)
	for i := range s.Brokers {
		// Its other moves may be queued behind that one.
		if b := &s.Brokers[i]; b.Retiring && b.Replicas > 0 && b.Blocked == "" {
			b.Blocked = s.Blocked
		}
	}
}
