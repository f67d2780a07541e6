package controllercore

import (
	"cmp"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// Retiring a broker.
//
// From the moment that it is [Retiring], a broker is given no replica. The balancer moves those that it
// has. Once it has none, the driver removes its vote from the store, and it is [Retired] for good. Its
// record stays, so that the id is refused even if it registers again.
//
// A broker is leaving if it is retiring, or has been dead for too long under
// auto.replica.rebalance.enable. The second kind loses its replicas but nothing else, and may return.
// retire_drain.go has the replicas that cannot simply be moved.

// Retirement is how far a broker's retirement has got. It is empty for most.
type Retirement string

// The stages.
const (
	Retiring Retirement = "retiring"
	Retired  Retirement = "retired"
)

func (c *Core) retirement(id brokerkit.BrokerID) Retirement {
	if b := c.brokers[id]; b != nil {
		return b.Retirement
	}
	return ""
}

func (c *Core) isRetired(id brokerkit.BrokerID) bool { return c.retirement(id) == Retired }

// DecodeRetirement returns the stage in a value of [BrokerRecordKey]. One that is absent or damaged has none.
func DecodeRetirement(value []byte) Retirement {
	var record brokerRecord
	if decode(value, stateVersion, &record) != nil {
		return ""
	}
	return record.Retirement
}

func (c *Core) acceptsLoss(id brokerkit.BrokerID) bool {
	return c.retirement(id) == Retiring && c.brokers[id].AcceptLoss
}

// assignableBrokers returns, in order of id, the brokers that may be given replicas, up or down.
func (c *Core) assignableBrokers() ids {
	return ids(sortedKeys(c.brokers)).where(func(id brokerkit.BrokerID) bool { return c.retirement(id) == "" && !c.brokers[id].Unregistered })
}

// abandonedAt returns when a dead broker begins to lose its replicas, or zero for never.
func (c *Core) abandonedAt(b *broker) time.Time {
	if b.liveness != dead || !c.balancesAutomatically() {
		return time.Time{}
	}
	return time.UnixMilli(b.DiedAt).Add(c.balancer.settings.RebalanceDeadBrokerDelay)
}

func (c *Core) isLeaving(now time.Time, id brokerkit.BrokerID) bool {
	b := c.brokers[id]
	return b != nil && (b.Retirement == Retiring || due(now, c.abandonedAt(b)))
}

// RetireBroker begins a broker's retirement, or changes the terms of one that is under way. throttle is
// as in [Core.Rebalance].
func (c *Core) RetireBroker(now time.Time, id brokerkit.BrokerID, acceptLoss bool, throttle int64) error {
	if err := c.checkBalanceAllowed("retiring a broker"); err != nil {
		return err
	}
	b := c.brokers[id]
	switch {
	case b == nil:
		return refusef(ErrInvalidRequest, "broker %d has never registered; the brokers are %v", id, sortedKeys(c.brokers))
	case b.Retirement == Retired:
		return nil
	case b.Retirement == "":
		if err := c.checkEnoughRemain(id); err != nil {
			return err
		}
		c.log.Info("broker is retiring", "id", id, "replicas", c.brokerLoads[id].replicas)
	}
	b.Retirement = Retiring
	b.Unregistered = false
	b.AcceptLoss = acceptLoss
	b.blocked = ""
	c.forgetFailedCopies()
	c.dirty.brokers[id] = true
	record := c.balancer.balanceRecord
	record.Throttle = cmp.Or(throttle, record.Throttle)
	c.setBalanceRecord(now, record)
	c.wakeBalancer(now)
	return nil
}

// checkEnoughRemain refuses a retirement that would leave too few brokers for a topic, or for the topics
// that the settings would create.
func (c *Core) checkEnoughRemain(id brokerkit.BrokerID) error {
	remaining := c.assignableBrokers().without(id)
	if len(remaining) == 0 {
		return refusef(ErrInvalidReplicationFactor, "broker %d cannot retire: it is the last one", id)
	}
	tooFew := func(what string, factor int, remedy string) error {
		return refusef(ErrInvalidReplicationFactor, "broker %d cannot retire: %s %d replicas, and only brokers %v would remain: start another broker first, or %s",
			id, what, factor, remaining, remedy)
	}
	takers := remaining.where(c.hasRoom)
	for _, name := range sortedKeys(c.topics) {
		for _, p := range c.topics[name].partitions {
			switch target := p.target(); {
			case len(target) > len(remaining):
				return tooFew(p.name().String()+" has", len(target), "reassign it to fewer")
			case target.has(id) && len(takers.without(target...)) == 0:
				return refusef(ErrInvalidReplicationFactor, "broker %d cannot retire yet: the brokers that could take its replica of %s, %v, are down or full",
					id, p.name(), remaining.without(target...))
			}
		}
	}
	// A factor that is already too high for the cluster is not this retirement's doing.
	if factor := c.staticSettings.ReplicationFactor; factor == len(remaining)+1 {
		return tooFew("a new topic needs", factor, "lower default.replication.factor")
	}
	for _, name := range []string{topicname.Offsets, topicname.Transactions, topicname.ShareState} {
		if t, _ := settings.ForInternalTopic(name, c.cfg.Settings); c.topics[name] == nil && t.ReplicationFactor == len(remaining)+1 {
			return tooFew(name+" will need", t.ReplicationFactor, "lower "+t.ReplicationSetting)
		}
	}
	return nil
}

// CancelRetirement keeps a retiring broker after all, and undoes the moves off it that have not finished.
func (c *Core) CancelRetirement(now time.Time, id brokerkit.BrokerID) error {
	b := c.brokers[id]
	switch job := c.balancer.job; {
	case b == nil:
		return refusef(ErrInvalidRequest, "broker %d has never registered; the brokers are %v", id, sortedKeys(c.brokers))
	case b.Retirement == Retired:
		return refusef(ErrInvalidRequest, "broker %d is retired for good: start it with a new id and an empty directory", id)
	case b.Retirement == "":
		return nil
	case job != nil && job.Cluster == nil && job.Voter == id: // the caller retries
		return refusef(ErrNotController, "the vote of broker %d is being removed", id)
	}
	b.Retirement = ""
	b.AcceptLoss = false
	c.dirty.brokers[id] = true
	for p := range c.balancer.moving {
		if p.Removing.has(id) {
			c.cancelManagedMove(now, p)
		}
	}
	c.wakeBalancer(now)
	c.log.Info("broker is no longer retiring", "id", id)
	return nil
}

// emptiedRetiree returns a retiring broker that has no replica left. It takes them in turn, so that one whose
// vote cannot be removed does not hold up the others.
func (c *Core) emptiedRetiree() (id brokerkit.BrokerID, found bool) {
	emptied := ids(sortedKeys(c.brokers)).where(func(id brokerkit.BrokerID) bool {
		return c.retirement(id) == Retiring && c.brokerLoads[id].replicas == 0
	})
	if len(emptied) == 0 || c.unreadablePartition() != nil {
		return 0, false
	}
	return slices.MinFunc(emptied, func(a, b brokerkit.BrokerID) int { return c.brokers[a].voteTriedAt.Compare(c.brokers[b].voteTriedAt) }), true
}

// unreadablePartition returns a partition whose replicas are not known, or nil.
func (c *Core) unreadablePartition() *partition {
	for _, name := range sortedKeys(c.topics) {
		if i := slices.IndexFunc(c.topics[name].partitions, func(p *partition) bool { return p.damaged }); i >= 0 {
			return c.topics[name].partitions[i]
		}
	}
	return nil
}

// FinishVoteRemoval takes the outcome of a job that had a vote to remove. After an error it is tried again.
func (c *Core) FinishVoteRemoval(now time.Time, err error) {
	id := c.endJob(now).Voter
	b := c.brokers[id]
	b.voteTriedAt = now
	switch {
	case err != nil:
		c.noteBlocked(now, id, "it has no replicas left, but its vote cannot be removed: "+err.Error())
	case c.brokerLoads[id].replicas == 0:
		b.Retirement = Retired
		b.AcceptLoss = false
		c.dirty.brokers[id] = true
		c.forgetUnassigned(id)
		c.log.Info("broker is retired", "id", id)
	}
}

// noteBlocked records why a broker's retirement cannot go on, or that it can if why is empty.
func (c *Core) noteBlocked(now time.Time, id brokerkit.BrokerID, why string) {
	b := c.brokers[id]
	if b.blocked == "" && why != "" {
		b.blockedSince = now
		c.log.Warn("a broker cannot be emptied or retired for now", "id", id, "reason", why)
	}
	b.blocked = why
}

// forgetRetiredRemovals stops waiting for retired brokers that are down to delete their logs.
func (c *Core) forgetRetiredRemovals(now time.Time) {
	for id, removals := range c.removals {
		if !c.isRetired(id) || c.liveness(id) != dead {
			continue
		}
		for r := range removals {
			c.confirmRemoval(now, id, c.partitionOf(r.TopicID, r.TopicPartition), brokerkit.ReplicaReport{TopicPartition: r.TopicPartition, TopicID: r.TopicID})
		}
	}
}
