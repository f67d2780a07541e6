package controllercore

import (
	"cmp"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// reach is how far a log goes.
type reach struct {
	lastEpoch int32
	endOffset int64
	// lost is set if the log is missing or damaged. Its end is then that of what is
	// committed and can probably be salvaged.
	lost bool
}

func (r reach) compare(other reach) int {
	return cmp.Or(cmp.Compare(r.lastEpoch, other.lastEpoch), cmp.Compare(r.endOffset, other.endOffset))
}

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

// revive looks for a leader when every member of the ISR has died, restarted or
// lost its log. It waits for them all to say how far they reach, but only for
// one session timeout after the first has.
func (c *Core) revive(now time.Time, p *partition, d *draft) {
	fit := d.ISR.without(slices.Concat(d.Lost, d.Failed)...)
	reported := p.reported(d, fit)
	switch {
	case len(fit) == 1 && c.presence(fit[0]) == live: // there is nothing to compare
		d.elect(fit[0])
		d.ISR, d.Suspect = fit, nil
	case len(reported) > 0 && (len(reported) == len(fit) || due(now, c.waiting[p])):
		p.electFurthest(d, reported)
	case len(reported) > 0:
		c.awaitReports(now, p)
	case slices.ContainsFunc(fit, func(id brokerkit.BrokerID) bool { return c.presence(id) != dead }),
		!c.topicSettings(p.topic).UncleanElection:
		delete(c.waiting, p)
	default: // the choice decides how much is lost, so it waits in the same way
		candidates := c.uncleanCandidates(d)
		switch reported := p.reported(d, candidates); {
		case len(candidates) == 1 || len(reported) == len(candidates) || due(now, c.waiting[p]):
			delete(c.waiting, p)
			c.electUnclean(p, d)
		case len(reported) > 0:
			c.awaitReports(now, p)
		}
	}
}

func (c *Core) awaitReports(now time.Time, p *partition) {
	if _, started := c.waiting[p]; !started {
		c.waiting[p] = now.Add(c.static.SessionTimeout)
		c.nextWait = earlier(c.nextWait, c.waiting[p])
	}
}

// reported returns those of among whose reports still describe their logs.
func (p *partition) reported(d *draft, among ids) ids {
	return among.where(func(id brokerkit.BrokerID) bool {
		_, ok := p.reports[id]
		return ok && !d.newEpoch
	})
}

// furthest returns those of reported whose logs reach furthest, and so are equal.
func (p *partition) furthest(reported ids) ids {
	best := slices.MaxFunc(reported, func(a, b brokerkit.BrokerID) int { return p.reports[a].compare(p.reports[b]) })
	return reported.where(func(id brokerkit.BrokerID) bool { return p.reports[id] == p.reports[best] })
}

func (p *partition) electFurthest(d *draft, reported ids) {
	d.ISR, d.Suspect = p.furthest(reported), nil
	d.elect(d.ISR[0])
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
	d.elect(leader)
	d.ISR, d.Suspect, d.Lost, d.Unclean = ids{leader}, nil, nil, true
	c.dirty.unclean[p] = true
}

// leastLoss picks the intact log that is known to reach furthest, or else the first.
// But if that ends short of what a damaged member of the ISR has committed, it would
// lose all that follows, where the damaged one loses only what cannot be read.
func (p *partition) leastLoss(d *draft, candidates ids) brokerkit.BrokerID {
	intact := candidates.where(func(id brokerkit.BrokerID) bool { return !d.Lost.has(id) && !p.reports[id].lost })
	if members := intact.where(d.ISR.has); len(members) > 0 {
		intact = members
	}
	reported := p.reported(d, intact)
	if len(reported) > 0 {
		intact = p.furthest(reported)
	}
	best := intact.with(candidates...)[0]
	if len(intact) > 0 && (len(reported) == 0 || d.ISR.has(best)) {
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
	return p.Leader == brokerkit.NoBroker || !unclean && p.Leader != p.Replicas[0]
}

func (c *Core) electPreferred(now time.Time, p *partition, why Reason) error {
	if !p.needsElection(false) {
		return ErrElectionNotNeeded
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
	c.revise(now, p, uncleanAsked, func(d *draft) { c.electUnclean(p, d) })
	if p.Leader == brokerkit.NoBroker {
		return refusef(ErrNoEligibleLeader, "no replica of %s is alive with a working disk", p.name())
	}
	return nil
}
