package controllercore

import (
	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// partitionLimit returns a broker's max.broker.partitions. The controller does not know what the
// other brokers started with, so its own value stands for theirs.
func (c *Core) partitionLimit(id brokerkit.BrokerID) int {
	return settings.MaxBrokerPartitions(c.settings[id], c.settings[AllBrokers], c.cfg.Settings)
}

// withinPartitionLimits drops the brokers that are at their limit from a request's candidates, unless
// too few would be left.
func (c *Core) withinPartitionLimits(req PlacementRequest) []Candidate {
	var within []Candidate
	for _, b := range req.Brokers {
		if b.Replicas < c.partitionLimit(b.ID) {
			within = append(within, b)
		}
	}
	if len(within) < req.ReplicationFactor {
		return req.Brokers
	}
	return within
}

// checkPartitionLimits refuses new replicas that would take a broker past its limit. Those of the
// internal topics are never refused, since groups and transactions need them.
func (c *Core) checkPartitionLimits(topic string, added ...[]brokerkit.BrokerID) error {
	if topicname.IsInternal(topic) {
		return nil
	}
	counts := map[brokerkit.BrokerID]int{}
	for _, replicas := range added {
		for _, id := range replicas {
			counts[id]++
		}
	}
	for _, id := range sortedKeys(counts) {
		if total, limit := c.brokerLoads[id].replicas+counts[id], c.partitionLimit(id); total > limit {
			return refusef(ErrLimit, "topic %q would take broker %d to %d partitions, and max.broker.partitions is %d", topic, id, total, limit)
		}
	}
	return nil
}
