package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// Leader election.
//
// The goal is that a new leader holds every committed record. The controller keeps two sets of
// replicas that were known to hold them: the ISR, and the eligible leader replicas (ELR), which
// left the ISR while nothing could be committed (see elr.go). Being in either set is no proof after
// a restart, since a broker may have lost the unsynced end of its logs.
//
// Every change to a partition goes through [Core.updatePartition], which fills a vacant leadership
// in the first of these ways that applies:
//
//  1. A healthy member of the ISR is elected at once, the first in replica order. Healthy means
//     that its broker has stayed up, and it has reported no lost log or failed disk.
//  2. Otherwise the replicas report their logs, and the controller compares them, starting from the
//     members of the ISR and the ELR (see log_election.go).
//  3. If that cannot find a leader, the partition stays offline. An unclean election, which an
//     operator asks for or unclean.leader.election.enable allows, then picks the live replica that
//     loses the least.
//
// The invariants, which [Core.Check] tests:
//
//   - A partition with a healthy member in its ISR has a leader, and no leader is dead.
//   - The ISR keeps a member that has died or restarted only while it has no healthy one. Such a
//     member is marked Suspect. So the ISR always names whoever may hold the only copy.
//   - The ISR begins with the leader, and does not overlap the ELR.

// healthyISR returns, in replica order, the ISR members that are alive and certain
// to hold every committed record.
func (c *Core) healthyISR(r *partitionRecord) ids {
	return r.Replicas.where(func(id brokerkit.BrokerID) bool {
		return r.ISR.has(id) && c.liveness(id) == live && !r.Suspect.has(id) && !r.Lost.has(id) && !r.Failed.has(id)
	})
}

// maintainISRAndLeader shrinks the ISR and fills a vacant leadership. It drops a member only if a
// healthy one remains, and one that is shutting down only if a healthy one is not.
func (c *Core) maintainISRAndLeader(now time.Time, p *partition, d *partitionDraft) {
	healthy := c.healthyISR(&d.partitionRecord)
	if len(healthy) == 0 {
		if d.Leader == brokerkit.NoBroker {
			c.electFromLogs(now, p, d)
		}
		return
	}
	d.ISR = d.ISR.without(slices.Concat(d.Suspect, d.Lost, d.Failed)...)
	if staying := healthy.where(c.isActive); len(staying) > 0 {
		d.ISR = d.ISR.without(d.ISR.where(c.shuttingDown)...)
		healthy = staying
	}
	if !d.ISR.has(d.Leader) {
		d.elect(healthy[0])
	}
}

func (c *Core) uncleanCandidates(d *partitionDraft) ids {
	return d.Replicas.where(func(id brokerkit.BrokerID) bool {
		return c.liveness(id) == live && !c.shuttingDown(id) && !d.Failed.has(id)
	})
}

// electUnclean gives the partition to a live replica, whatever it lacks.
func (c *Core) electUnclean(p *partition, d *partitionDraft) {
	candidates := c.uncleanCandidates(d)
	if len(candidates) == 0 {
		return
	}
	leader := p.pickUncleanLeader(d, candidates)
	attrs := []any{"partition", p.name().String(), "leader", leader, "former_isr", []brokerkit.BrokerID(d.ISR)}
	if r, ok := p.reports[leader]; ok {
		attrs = append(attrs, "end_offset", r.endOffset, "damaged", r.lost)
	}
	c.log.Warn("unclean leader election: records that the new leader lacks are lost", attrs...)
	d.ISR = ids{leader}
	d.Suspect = nil
	d.Lost = nil
	c.beginUncleanEpoch(p, d, leader)
}

// beginUncleanEpoch begins a leader epoch in which the followers truncate whatever the leader
// lacks, even committed records.
func (c *Core) beginUncleanEpoch(p *partition, d *partitionDraft, leader brokerkit.BrokerID) {
	d.elect(leader)
	d.Unclean = true
	d.Distrusted = false
	d.ineligible = d.Replicas
	d.Refused = nil
	d.Uncompared = nil
	d.Unreconciled = nil
	c.dirty.unclean[p] = true
}

// pickUncleanLeader picks the candidate whose election loses the least. That is normally the
// longest intact log, among the eligible replicas if there are any, or the first if none has
// reported. But a damaged member of the ISR wins if it has committed records beyond that log's end:
// the intact log would lose all of them, and the damaged one loses only what cannot be read.
func (p *partition) pickUncleanLeader(d *partitionDraft, candidates ids) brokerkit.BrokerID {
	intact := candidates.where(func(id brokerkit.BrokerID) bool { return !d.Lost.has(id) && !p.reports[id].lost })
	if members := intact.where(d.eligible().has); len(members) > 0 {
		intact = members
	}
	reported := p.reported(d, intact)
	if len(reported) > 0 {
		intact = p.longestLogs(reported)
	}
	best := intact.with(candidates...)[0]
	if len(intact) > 0 && len(reported) == 0 {
		return best
	}
	challengers := candidates.where(d.Lost.has)
	if len(intact) == 0 {
		challengers = candidates
	}
	for _, id := range challengers {
		if p.reports[id].endOffset > p.reports[best].endOffset {
			best = id
		}
	}
	return best
}

// ElectionResult is the outcome of one election that was asked for.
type ElectionResult struct {
	brokerkit.TopicPartition
	Err error
}

// ElectLeaders holds a preferred or unclean election for each partition. Nil
// asks for every partition that needs one.
func (c *Core) ElectLeaders(now time.Time, unclean bool, partitions []brokerkit.TopicPartition) []ElectionResult {
	elect := func(now time.Time, p *partition) error { return c.electPreferred(now, p, preferredAsked) }
	if unclean {
		elect = c.forceUncleanElection
	}
	var results []ElectionResult
	for _, tp := range partitions {
		p, err := c.partition(tp)
		if err == nil {
			err = elect(now, p)
		}
		results = append(results, ElectionResult{tp, err})
	}
	if partitions != nil {
		return results
	}
	for _, name := range sortedKeys(c.topics) {
		for _, p := range c.topics[name].partitions {
			if p.needsElection(unclean) {
				results = append(results, ElectionResult{p.name(), elect(now, p)})
			}
		}
	}
	return results
}

func (p *partition) needsElection(unclean bool) bool {
	if unclean {
		return p.Leader == brokerkit.NoBroker || len(p.Refused) > 0
	}
	return p.Leader == brokerkit.NoBroker || p.Leader != p.Replicas[0]
}

// electPreferred moves leadership to the first replica, if that is healthy, active and has room.
func (c *Core) electPreferred(now time.Time, p *partition, why Reason) error {
	if !p.needsElection(false) {
		return ErrElectionNotNeeded
	}
	if !p.damaged && c.diskFull(p.Replicas[0]) {
		return refusef(ErrPreferredUnavailable, "the disk is full on broker %d, the preferred replica of %s", p.Replicas[0], p.name())
	}
	if healthy := c.healthyISR(&p.partitionRecord).where(c.isActive); len(healthy) == 0 || healthy[0] != p.Replicas[0] {
		return refusef(ErrPreferredUnavailable, "the preferred replica of %s is down or out of sync", p.name())
	}
	c.updatePartition(now, p, why, func(d *partitionDraft) { d.elect(d.Replicas[0]) })
	return nil
}

// forceUncleanElection holds the unclean election that an operator asked for, without waiting for
// reports. A partition that has a leader keeps it, and the followers that refused to truncate must
// now do so.
func (c *Core) forceUncleanElection(now time.Time, p *partition) error {
	if !p.needsElection(true) {
		return ErrElectionNotNeeded
	}
	c.updatePartition(now, p, uncleanAsked, func(d *partitionDraft) {
		if d.Leader == brokerkit.NoBroker {
			c.electUnclean(p, d)
			return
		}
		c.log.Warn("unclean leader election: replicas that refused to follow now give up what the leader lacks",
			"partition", p.name().String(), "leader", d.Leader, "refused", []brokerkit.BrokerID(d.Refused))
		c.beginUncleanEpoch(p, d, d.Leader)
	})
	if p.Leader == brokerkit.NoBroker {
		return refusef(ErrNoEligibleLeader, "no replica of %s is alive with a working disk", p.name())
	}
	return nil
}
