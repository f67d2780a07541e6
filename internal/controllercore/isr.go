package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// ProposeISR decides a leader's proposals (KIP-497). An error decides none.
func (c *Core) ProposeISR(now time.Time, from Caller, proposals []brokerkit.ISRProposal) ([]brokerkit.ISRDecision, error) {
	if err := c.checkCaller(now, from); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(proposals, c.provesNewerController) {
		return nil, refusef(ErrNotController, "broker %d has seen newer state than controller %d has", from.ID, c.cfg.ID)
	}
	decisions := make([]brokerkit.ISRDecision, len(proposals))
	for i, proposal := range proposals {
		decisions[i].Verdict = brokerkit.ISRUnknownPartition
		if p := c.partitionOf(proposal.TopicID, proposal.TopicPartition); p != nil {
			decisions[i].Verdict = c.decideISR(now, from.ID, p, proposal)
			decisions[i].State = p.state()
		}
	}
	return decisions, nil
}

// provesNewerController reports whether the proposal proves that there is a newer controller.
func (c *Core) provesNewerController(proposal brokerkit.ISRProposal) bool {
	p := c.partitionOf(proposal.TopicID, proposal.TopicPartition)
	if p == nil {
		return false
	}
	return proposal.LeaderEpoch > p.LeaderEpoch || proposal.PartitionEpoch > p.PartitionEpoch ||
		slices.ContainsFunc(proposal.ISR, func(m brokerkit.ISRMember) bool {
			return c.brokers[m.ID] != nil && m.Epoch > c.brokers[m.ID].Epoch
		})
}

func (c *Core) decideISR(now time.Time, from brokerkit.BrokerID, p *partition, proposal brokerkit.ISRProposal) brokerkit.ISRVerdict {
	var isr ids
	eligible := true
	for _, m := range proposal.ISR {
		isr = isr.with(m.ID)
		// Each of these reasons lasts as long as that broker epoch or this partition epoch, so a
		// delayed duplicate of a refused proposal cannot succeed later.
		if !p.ISR.has(m.ID) && (!p.Replicas.has(m.ID) || !c.isActive(m.ID) || c.brokers[m.ID].Epoch != m.Epoch || p.Failed.has(m.ID)) {
			eligible = false
		}
	}
	switch {
	case from != p.Leader || proposal.LeaderEpoch != p.LeaderEpoch:
		return brokerkit.ISRStale
	case len(isr) == len(p.ISR) && len(isr.without(p.ISR...)) == 0: // a retry of one that was applied
		return brokerkit.ISRAccepted
	case proposal.PartitionEpoch != p.PartitionEpoch:
		return brokerkit.ISRStale
	case !eligible || !isr.has(from):
		return brokerkit.ISRIneligible
	}
	// An operator's move leaves leadership alone, as in Kafka.
	if preferred := p.Replicas[0]; isr.has(preferred) && !p.ISR.has(preferred) && (p.Managed || !p.adding().has(preferred)) {
		c.scheduleLeaderReturn(now, preferred)
	}
	c.updatePartition(now, p, leaderAsked, func(d *partitionDraft) { d.ISR = isr })
	return brokerkit.ISRAccepted
}

// Report processes what a broker reports about its replicas. A report that a log is intact, ahead
// or lost counts only in the leader epoch in which it was made.
func (c *Core) Report(now time.Time, from Caller, reports []brokerkit.ReplicaReport) error {
	if err := c.checkCaller(now, from); err != nil {
		return err
	}
	for _, r := range reports {
		p := c.partitionOf(r.TopicID, r.TopicPartition)
		switch {
		case r.Status == brokerkit.ReplicaRemoved:
			c.confirmRemoval(now, from.ID, p, r)
		case p == nil || !p.Replicas.has(from.ID):
		case r.Status == brokerkit.ReplicaFailed:
			delete(p.reports, from.ID)
			c.updatePartition(now, p, diskFailed, func(d *partitionDraft) {
				d.removeAsLeader(from.ID)
				d.broker = from.ID
				d.Failed = d.Failed.with(from.ID)
			})
		case r.LeaderEpoch != p.LeaderEpoch:
		case r.Status == brokerkit.ReplicaLost:
			p.recordLogReport(from.ID, r)
			c.updatePartition(now, p, logLost, func(d *partitionDraft) {
				d.removeAsLeader(from.ID)
				d.broker = from.ID
				d.Lost = d.Lost.with(from.ID)
			})
		case r.Status == brokerkit.ReplicaIntact && p.Leader == brokerkit.NoBroker:
			p.recordLogReport(from.ID, r)
			c.updatePartition(now, p, logsCompared, func(d *partitionDraft) { d.Distrusted = d.Distrusted || p.outdatedBy(from.ID, r) })
		case r.Status != brokerkit.ReplicaAhead || p.Leader == brokerkit.NoBroker:
		case p.outdatedBy(from.ID, r):
			c.markDistrusted(now, p, r.LastEpoch+1)
		default:
			c.handleFollowerAhead(now, p, from.ID)
		}
	}
	return nil
}
