package controllercore

import (
	"cmp"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// Electing from the logs.
//
// A member of the ISR that has stayed up holds every committed record, and leads without
// more ado. When there is none, the partition goes through a leader epoch with no leader,
// in which every replica that is up reports its log. A replica that restarted may have come
// back with less than it had: from a power cut under a lazy flush policy, or as an older
// copy of its directory. So the record of who is eligible is only where the choice begins:
//
//  1. The latest commit that any replica knows of rules out each log that lacks it.
//  2. Of the eligible replicas that remain, the one that reaches furthest wins.
//  3. Any other replica wins if its log holds all of that one's and more, unless an eligible
//     replica is known to be complete. Reaching further is not enough: a log that is not
//     eligible may end in a later epoch that committed nothing.
//
// The wait for reports is bounded, so the winner may lack what an absent replica has. That
// one refuses to cut its log when it returns, and the election is held again. If it is still in
// the ELR then, nothing was committed meanwhile, and what was written counts for nothing.

// reach is what a replica reported of its log.
type reach struct {
	lastEpoch int32
	endOffset int64
	// lost is set if the log is missing or damaged. Its end is then that of what is
	// committed and can probably be salvaged.
	lost bool
	// summary is nil from a broker of an earlier release.
	summary *brokerkit.LogSummary
}

func (r reach) end() brokerkit.EpochEnd {
	return brokerkit.EpochEnd{Epoch: r.lastEpoch, EndOffset: r.endOffset}
}

func compareEnds(a, b brokerkit.EpochEnd) int {
	return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.EndOffset, b.EndOffset))
}

// endBefore returns the end of the log without the given leader epoch and later ones, if the
// report says where that is.
func (r reach) endBefore(epoch int32) brokerkit.EpochEnd {
	if r.summary == nil {
		return r.end()
	}
	if i := slices.IndexFunc(r.summary.Epochs, func(e brokerkit.EpochEnd) bool { return e.Epoch < epoch }); i >= 0 {
		return r.summary.Epochs[i]
	}
	if len(r.summary.Epochs) < brokerkit.SummaryEpochs {
		return brokerkit.EpochEnd{Epoch: -1, EndOffset: r.summary.StartOffset}
	}
	return r.end()
}

// holds reports whether the log has the record that ends at the given point, and whether the
// report can tell. Compaction can remove a whole epoch, and leaves its offsets to the one before.
func (r reach) holds(point brokerkit.EpochEnd, compacted bool) (holds, known bool) {
	switch {
	case point.EndOffset > r.endOffset, r.lastEpoch >= 0 && point.Epoch > r.lastEpoch:
		return false, true
	case point.EndOffset == 0:
		return true, true
	case point.Epoch < 0, r.summary != nil && point.EndOffset <= r.summary.StartOffset: // retention has taken it
		return false, false
	case point.Epoch >= r.lastEpoch:
		return point.Epoch == r.lastEpoch, true
	case r.summary == nil:
		return false, false
	}
	i := slices.IndexFunc(r.summary.Epochs, func(e brokerkit.EpochEnd) bool { return e.Epoch <= point.Epoch })
	if i < 0 {
		return false, !compacted && len(r.summary.Epochs) < brokerkit.SummaryEpochs
	}
	found := r.summary.Epochs[i]
	covers := found.EndOffset >= point.EndOffset
	if found.Epoch == point.Epoch {
		return covers, true
	}
	return false, !compacted || !covers
}

// comparison is what the reports so far amount to.
type comparison struct {
	// reported holds the replicas that have reported an intact log, and sufficient those of
	// them that lack no known commit.
	reported, sufficient ids
	// complete holds the eligible ones among those that cannot have lost a record.
	complete ids
	// winners have equal logs. There are none unless an eligible replica has reported.
	winners ids
	// overtaken holds those that lack records which the winners have from before an unclean
	// election. Only an older copy brings such records back, and it takes them for committed.
	overtaken ids
}

func (c *Core) compareLogs(p *partition, d *draft, eligible ids) comparison {
	var v comparison
	// A report of an intact log can arrive after the one that withdrew it.
	v.reported = p.reported(d, d.Replicas.without(slices.Concat(d.Failed, d.Lost)...)).where(func(id brokerkit.BrokerID) bool { return !p.reports[id].lost })
	if !slices.ContainsFunc(v.reported, eligible.has) {
		return v
	}
	compacted := c.topicSettings(p.topic).Compact
	commit, end := p.knownCommit(d)
	v.sufficient = v.reported.where(func(id brokerkit.BrokerID) bool {
		holds, known := p.reports[id].holds(commit, compacted)
		return (holds || !known) && p.reports[id].endOffset >= end
	})
	candidates := v.sufficient.where(eligible.has)
	if !d.Distrusted {
		v.complete = candidates.without(d.Unverified...)
	}
	if len(candidates) == 0 {
		v.winners = p.furthest(v.sufficient)
		return v
	}
	best := candidates
	if d.ProvisionalEpoch > 0 { // nothing written since the provisional election is committed
		best = p.furthestBy(best, func(r reach) brokerkit.EpochEnd { return r.endBefore(d.ProvisionalEpoch) })
	}
	v.winners = p.furthest(best)
	rivals := v.sufficient
	if len(v.complete) > 0 {
		rivals = rivals.where(d.Uncompared.has)
	}
	bestEnd := p.reports[v.winners[0]].end()
	longer := rivals.where(func(id brokerkit.BrokerID) bool {
		r := p.reports[id]
		holds, _ := r.holds(bestEnd, compacted)
		expired := r.summary != nil && r.summary.StartOffset >= bestEnd.EndOffset && r.lastEpoch >= max(bestEnd.Epoch, d.UncleanEpoch)
		return (holds || expired) && r.endOffset > bestEnd.EndOffset
	})
	if len(longer) > 0 {
		v.winners = p.furthest(longer)
	}
	if winner := p.reports[v.winners[0]]; winner.lastEpoch < d.UncleanEpoch {
		v.overtaken = v.reported.where(func(id brokerkit.BrokerID) bool { return p.reports[id].endOffset < winner.endOffset })
	}
	return v
}

// knownCommit returns the latest commit among the reports. End is the highest offset that is
// known to be committed by a replica which no longer has the record to say in what epoch.
func (p *partition) knownCommit(d *draft) (commit brokerkit.EpochEnd, end int64) {
	commit.Epoch = -1
	for _, id := range p.reported(d, d.Replicas) {
		switch r := p.reports[id]; {
		case r.lost && d.ISR.has(id):
			end = max(end, r.endOffset)
		case r.lost || r.summary == nil:
		case r.lastEpoch < 0 && (d.ISR.has(id) || d.ELR.has(id)): // it has matched a leader since any unclean election
			end = max(end, r.endOffset)
		case r.summary.Committed.Epoch < 0:
			end = max(end, r.summary.Committed.EndOffset)
		case compareEnds(r.summary.Committed, commit) > 0:
			commit = r.summary.Committed
		}
	}
	return commit, end
}

// revive looks for a leader when no member of the ISR is sound. It waits for reports for at most
// one session timeout after the first from an eligible replica.
func (c *Core) revive(now time.Time, p *partition, d *draft) {
	eligible := d.eligible()
	if c.aloneUp(d, eligible) {
		v := comparison{reported: eligible, sufficient: eligible, complete: eligible.without(d.Unverified...), winners: eligible}
		d.electWinners(v)
		return
	}
	v := c.compareLogs(p, d, eligible)
	heard := slices.ContainsFunc(v.reported, eligible.has)
	switch {
	case heard && len(c.awaited(p, d, eligible, v)) > 0 && !due(now, c.waiting[p]):
		c.awaitReports(now, p)
	case len(v.winners) > 0 && c.heardEnough(p, d, eligible, v):
		d.electWinners(v)
	case !heard && slices.ContainsFunc(eligible, c.mayReport(p)):
		delete(c.waiting, p)
	case c.topicSettings(p.topic).UncleanElection:
		c.reviveUncleanly(now, p, d)
	case !heard:
		delete(c.waiting, p)
	}
}

// mayReport returns a test for replicas whose report is yet to come, if their brokers are alive.
func (c *Core) mayReport(p *partition) func(brokerkit.BrokerID) bool {
	return func(id brokerkit.BrokerID) bool { return c.presence(id) != dead && !p.reports[id].lost }
}

// aloneUp reports whether there is nothing to compare or wait for, as on a lone broker.
func (c *Core) aloneUp(d *draft, eligible ids) bool {
	if len(eligible) != 1 || d.Distrusted || !d.ISR.has(eligible[0]) || c.presence(eligible[0]) != live {
		return false
	}
	others := d.Replicas.without(eligible[0]).without(d.Failed...)
	return !slices.ContainsFunc(others, func(id brokerkit.BrokerID) bool { return c.presence(id) != dead })
}

// awaited returns the replicas whose reports are worth waiting for. Those of the ISR always
// are, since they may have records that were acknowledged under acks=1.
func (c *Core) awaited(p *partition, d *draft, eligible ids, v comparison) ids {
	silent := d.Replicas.without(d.Failed...).without(p.reported(d, d.Replicas)...)
	return silent.where(func(id brokerkit.BrokerID) bool {
		switch {
		case c.presence(id) == live, eligible.has(id) && d.ISR.has(id):
			return true
		case len(v.complete) > 0:
			return false
		}
		return eligible.has(id) || c.presence(id) != dead
	})
}

// heardEnough reports whether an election may do without the replicas that have not reported.
func (c *Core) heardEnough(p *partition, d *draft, eligible ids, v comparison) bool {
	if d.Distrusted { // one whose disk has failed may be the only one to have a record
		return len(p.reported(d, d.Replicas)) == len(d.Replicas) || c.reportsCoverCommits(p, d, v)
	}
	if len(p.reported(d, eligible)) == len(eligible) {
		return true
	}
	// Under a lazy flush policy a crash is likely to have cost records.
	s := c.topicSettings(p.topic)
	syncsAll := s.FlushMessages == 1 || s.FlushInterval == 0
	return syncsAll || len(v.complete) > 0 || slices.ContainsFunc(v.reported, d.ISR.has)
}

// reviveUncleanly waits as a clean election does, since the choice decides how much is lost.
func (c *Core) reviveUncleanly(now time.Time, p *partition, d *draft) {
	candidates := c.uncleanCandidates(d)
	switch reported := p.reported(d, candidates); {
	case len(candidates) == 1 || len(reported) == len(candidates) || due(now, c.waiting[p]):
		delete(c.waiting, p)
		c.electUnclean(p, d)
	case len(reported) > 0:
		c.awaitReports(now, p)
	}
}

func (c *Core) awaitReports(now time.Time, p *partition) {
	if _, started := c.waiting[p]; !started {
		c.waiting[p] = now.Add(c.static.SessionTimeout)
		c.nextWait = earlier(c.nextWait, c.waiting[p])
	}
}

// electWinners ends a comparison.
func (d *draft) electWinners(v comparison) {
	if len(v.complete) == 0 {
		d.Uncompared = d.Replicas
	}
	d.Uncompared = d.Uncompared.without(v.reported...)
	d.mayLack = len(d.Replicas) > 1 && !slices.ContainsFunc(v.complete.where(d.ISR.has), v.winners.has)
	// A loser may be behind because it lost records.
	d.ineligible = d.ineligible.with(v.reported.without(v.complete...)...).with(v.overtaken...)
	if d.Distrusted {
		d.ineligible = d.Replicas
	}
	d.Unverified = d.Unverified.with(v.winners.without(v.complete...)...)
	d.Refused = d.Refused.where(v.reported.has)
	d.ISR, d.Suspect, d.Distrusted = v.winners, nil, false
	d.elect(v.winners[0])
}

// reported returns those of among whose reports still describe their logs.
func (p *partition) reported(d *draft, among ids) ids {
	return among.where(func(id brokerkit.BrokerID) bool {
		_, ok := p.reports[id]
		return ok && !d.newEpoch
	})
}

// furthest returns those of reported whose logs reach furthest, and so are equal.
func (p *partition) furthest(reported ids) ids { return p.furthestBy(reported, reach.end) }

func (p *partition) furthestBy(reported ids, end func(reach) brokerkit.EpochEnd) ids {
	if len(reported) == 0 {
		return nil
	}
	best := slices.MaxFunc(reported, func(a, b brokerkit.BrokerID) int { return compareEnds(end(p.reports[a]), end(p.reports[b])) })
	return reported.where(func(id brokerkit.BrokerID) bool { return end(p.reports[id]) == end(p.reports[best]) })
}

func (p *partition) noteReach(from brokerkit.BrokerID, r brokerkit.ReplicaReport) {
	if p.Leader != brokerkit.NoBroker {
		return
	}
	if p.reports == nil {
		p.reports = map[brokerkit.BrokerID]reach{}
	}
	p.reports[from] = reach{r.LastEpoch, r.EndOffset, r.Status == brokerkit.ReplicaLost, r.Summary}
}

// hearRefusal holds the election again for a replica that has records which its leader lacks.
// It does so once in each life of that replica's broker. If the replica loses all the same, both
// sides have committed records, and only an unclean election makes it give its own up.
func (c *Core) hearRefusal(now time.Time, p *partition, from brokerkit.BrokerID) {
	if p.Refused.has(from) {
		return
	}
	c.revise(now, p, followerAhead, func(d *draft) {
		d.broker, d.Refused = from, d.Refused.with(from)
		d.Suspect = d.ISR
		d.elect(brokerkit.NoBroker)
	})
}
