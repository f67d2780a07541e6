package controllercore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// sound returns, in replica order, the ISR members that are alive and certain
// to hold every committed record.
func (c *Core) sound(r *partitionRecord) ids {
	return r.Replicas.where(func(id brokerkit.BrokerID) bool {
		return r.ISR.has(id) && c.presence(id) == live && !r.Suspect.has(id) && !r.Lost.has(id) && !r.Failed.has(id)
	})
}

// keepLed trims the ISR and fills a vacant leadership. A member is dropped only
// in favour of a sound one, so the ISR always names whoever may hold the only copy.
func (c *Core) keepLed(now time.Time, p *partition, d *draft) {
	sound := c.sound(&d.partitionRecord)
	if len(sound) == 0 {
		if d.Leader == brokerkit.NoBroker {
			c.revive(now, p, d)
		}
		return
	}
	d.ISR = d.ISR.without(slices.Concat(d.Suspect, d.Lost, d.Failed)...)
	if staying := sound.where(c.usable); len(staying) > 0 {
		d.ISR, sound = d.ISR.without(d.ISR.where(c.shuttingDown)...), staying
	}
	if !d.ISR.has(d.Leader) {
		d.elect(sound[0])
	}
}

func (c *Core) uncleanCandidates(d *draft) ids {
	return d.Replicas.where(func(id brokerkit.BrokerID) bool {
		return c.presence(id) == live && !c.shuttingDown(id) && !d.Failed.has(id)
	})
}

// electUnclean gives the partition to a live replica, whatever it lacks.
func (c *Core) electUnclean(p *partition, d *draft) {
	candidates := c.uncleanCandidates(d)
	if len(candidates) == 0 {
		return
	}
	leader := p.leastLoss(d, candidates)
	attrs := []any{"partition", p.name().String(), "leader", leader, "former_isr", []brokerkit.BrokerID(d.ISR)}
	if r, ok := p.reports[leader]; ok {
		attrs = append(attrs, "end_offset", r.endOffset, "damaged", r.lost)
	}
	c.log.Warn("unclean leader election: records that the new leader lacks are lost", attrs...)
	d.ISR, d.Suspect, d.Lost = ids{leader}, nil, nil
	c.beginUncleanEpoch(p, d, leader)
}

// beginUncleanEpoch makes the leader's log the truth, so that the others give up what it lacks.
func (c *Core) beginUncleanEpoch(p *partition, d *draft, leader brokerkit.BrokerID) {
	d.elect(leader)
	d.Unclean, d.Distrusted, d.ineligible = true, false, d.Replicas
	d.Refused, d.Uncompared = nil, nil
	c.dirty.unclean[p] = true
}

// leastLoss picks the intact log that is known to reach furthest, or else the first.
// But if that ends short of what a damaged member of the ISR has committed, it would
// lose all that follows, where the damaged one loses only what cannot be read.
func (p *partition) leastLoss(d *draft, candidates ids) brokerkit.BrokerID {
	intact := candidates.where(func(id brokerkit.BrokerID) bool { return !d.Lost.has(id) && !p.reports[id].lost })
	if members := intact.where(d.eligible().has); len(members) > 0 {
		intact = members
	}
	reported := p.reported(d, intact)
	if len(reported) > 0 {
		intact = p.furthest(reported)
	}
	best := intact.with(candidates...)[0]
	if len(intact) > 0 && len(reported) == 0 {
		return best
	}
	rivals := candidates.where(d.Lost.has)
	if len(intact) == 0 {
		rivals = candidates
	}
	for _, id := range rivals {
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
		elect = c.electAnyone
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

func (c *Core) electPreferred(now time.Time, p *partition, why Reason) error {
	if !p.needsElection(false) {
		return ErrElectionNotNeeded
	}
	if !p.damaged && c.diskFull(p.Replicas[0]) {
		return refusef(ErrPreferredUnavailable, "the disk is full on broker %d, the preferred replica of %s", p.Replicas[0], p.name())
	}
	if sound := c.sound(&p.partitionRecord).where(c.usable); len(sound) == 0 || sound[0] != p.Replicas[0] {
		return refusef(ErrPreferredUnavailable, "the preferred replica of %s is down or out of sync", p.name())
	}
	c.revise(now, p, why, func(d *draft) { d.elect(d.Replicas[0]) })
	return nil
}

func (c *Core) electAnyone(now time.Time, p *partition) error {
	if !p.needsElection(true) {
		return ErrElectionNotNeeded
	}
	c.revise(now, p, uncleanAsked, func(d *draft) {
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
