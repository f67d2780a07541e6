package controllercore

import (
	"cmp"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// Electing a leader from the logs.
//
// A healthy member of the ISR holds every committed record, and can be elected at once (see
// election.go). When there is none, the controller's record of who is eligible is not enough. A
// replica that restarted may have come back with less than it had: after a power cut under a lazy
// flush policy, or with an older copy of its directory.
//
// So the partition enters a leader epoch with no leader, in which every replica that is up reports
// its log. The controller compares the reports:
//
//  1. A log that lacks the latest commit known to any replica is ruled out.
//  2. Of the eligible replicas that remain, the one with the longest log wins: the highest last
//     epoch, and then the highest end offset.
//  3. Any other replica wins instead if its log contains all of that one's and more, unless an
//     eligible replica is known to be complete. A higher epoch alone is not enough, since a log
//     that is not eligible may end in a later epoch that committed nothing.
//
// Retention and compaction can remove the epochs by which rule 3 compares two logs. The longer log
// then needs other proof that it has not diverged: it is committed as far as the shorter one goes,
// or it matches the last leader's. Length alone is no proof, even against an empty log. A deposed
// leader's uncommitted records would take offsets at which consumers have read others.
//
// The wait for reports is bounded, so the winner may lack records that an absent replica has. Such
// an election is provisional. When the absent replica returns, it refuses to truncate its log and
// reports that it is ahead, and the election is held again. If it is still in the ELR then, nothing
// was committed meanwhile, so what was written meanwhile is left out of the comparison.

// logReport is what a replica reported about its log.
type logReport struct {
	lastEpoch int32
	endOffset int64
	// lost is set if the log is missing or damaged. endOffset is then the end of the committed
	// records that can probably be salvaged.
	lost bool
	// summary is nil from a broker of an earlier release.
	summary *brokerkit.LogSummary
}

func (r logReport) end() brokerkit.EpochEnd {
	return brokerkit.EpochEnd{Epoch: r.lastEpoch, EndOffset: r.endOffset}
}

func compareEnds(a, b brokerkit.EpochEnd) int {
	return cmp.Or(cmp.Compare(a.Epoch, b.Epoch), cmp.Compare(a.EndOffset, b.EndOffset))
}

// endBefore returns the end of the log without the given leader epoch and later ones, if the
// report says where that is.
func (r logReport) endBefore(epoch int32) brokerkit.EpochEnd {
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

// contains reports whether the log has the record that ends at point. If the report cannot tell,
// known is false. Compaction can remove a whole epoch, whose offsets then seem to belong to the
// epoch before.
func (r logReport) contains(point brokerkit.EpochEnd, compacted bool) (has, known bool) {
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

// isCommittedTo reports whether all that the log has below offset is known to be committed, given
// the latest known commit.
func (r logReport) isCommittedTo(offset int64, commit brokerkit.EpochEnd, compacted bool) bool {
	if r.summary != nil && r.summary.StartOffset >= offset {
		return true
	}
	has, _ := r.contains(commit, compacted)
	return has && commit.EndOffset >= offset
}

// matchesLastLeader reports whether a log ends in the epoch just before this leaderless one. It is
// then a prefix of the last leader's log, and no later leader has replaced any of it. That proves
// nothing if the last leader was provisional, or if the stored epochs are distrusted.
func (d *partitionDraft) matchesLastLeader(r logReport) bool {
	return r.lastEpoch == d.LeaderEpoch-1 && d.ProvisionalEpoch == 0 && !d.Distrusted
}

// logComparison is the result of comparing the reports received so far.
type logComparison struct {
	// reported holds the replicas that have reported an intact log. sufficient holds those of them
	// that lack no known commit.
	reported, sufficient ids
	// complete holds the sufficient replicas that are eligible and cannot have lost a record.
	complete ids
	// winners holds the replicas with the best log; their logs are equal. It is empty unless an
	// eligible replica has reported.
	winners ids
	// behindWinners holds the replicas that lack records which the winners have from before an
	// unclean election. Only an older copy of a directory brings such records back, and that
	// replica treats them as committed.
	behindWinners ids
}

// compareLogs applies the three rules at the top of this file.
func (c *Core) compareLogs(p *partition, d *partitionDraft, eligible ids) logComparison {
	var result logComparison
	// A report of an intact log can arrive after the one that withdrew it.
	result.reported = p.reported(d, d.Replicas.without(slices.Concat(d.Failed, d.Lost)...)).where(func(id brokerkit.BrokerID) bool { return !p.reports[id].lost })
	if !slices.ContainsFunc(result.reported, eligible.has) {
		return result
	}
	compacted := c.topicSettings(p.topic).Compact
	commit, end := p.knownCommit(d)
	result.sufficient = result.reported.where(func(id brokerkit.BrokerID) bool {
		has, known := p.reports[id].contains(commit, compacted)
		return (has || !known) && p.reports[id].endOffset >= end
	})
	candidates := result.sufficient.where(eligible.has)
	if !d.Distrusted {
		result.complete = candidates.without(d.Unverified...)
	}
	if len(candidates) == 0 {
		result.winners = p.longestLogs(result.sufficient)
		return result
	}
	best := candidates
	if d.ProvisionalEpoch > 0 { // nothing written since the provisional election is committed
		best = p.longestLogsBy(best, func(r logReport) brokerkit.EpochEnd { return r.endBefore(d.ProvisionalEpoch) })
	}
	result.winners = p.longestLogs(best)
	challengers := result.sufficient
	if len(result.complete) > 0 {
		challengers = challengers.where(d.Uncompared.has)
	}
	bestEnd := p.reports[result.winners[0]].end()
	longer := challengers.where(func(id brokerkit.BrokerID) bool {
		r := p.reports[id]
		has, known := r.contains(bestEnd, compacted)
		if !known && r.lastEpoch >= max(bestEnd.Epoch, d.UncleanEpoch) {
			has = r.isCommittedTo(bestEnd.EndOffset, commit, compacted) || d.matchesLastLeader(r)
		}
		return has && r.endOffset > bestEnd.EndOffset
	})
	if len(longer) > 0 {
		result.winners = p.longestLogs(longer)
	}
	if winner := p.reports[result.winners[0]]; winner.lastEpoch < d.UncleanEpoch {
		result.behindWinners = result.reported.where(func(id brokerkit.BrokerID) bool { return p.reports[id].endOffset < winner.endOffset })
	}
	return result
}

// knownCommit returns the latest commit that any report knows of. end is the highest offset known
// to be committed whose epoch is unknown, because the replica no longer has the record.
func (p *partition) knownCommit(d *partitionDraft) (commit brokerkit.EpochEnd, end int64) {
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

// electFromLogs looks for a leader when no member of the ISR is healthy. It waits for reports for
// at most one session timeout, counted from the first report of an eligible replica.
func (c *Core) electFromLogs(now time.Time, p *partition, d *partitionDraft) {
	eligible := d.eligible()
	if c.isOnlyLiveReplica(d, eligible) {
		result := logComparison{reported: eligible, sufficient: eligible, complete: eligible.without(d.Unverified...), winners: eligible}
		d.electWinners(result)
		return
	}
	result := c.compareLogs(p, d, eligible)
	heard := slices.ContainsFunc(result.reported, eligible.has)
	switch {
	case heard && len(c.awaitedReplicas(p, d, eligible, result)) > 0 && !due(now, c.reportDeadlines[p]):
		c.awaitReports(now, p)
	case len(result.winners) > 0 && c.haveEnoughReports(p, d, eligible, result):
		d.electWinners(result)
	case !heard && slices.ContainsFunc(eligible, c.mayReport(p)):
		delete(c.reportDeadlines, p)
	case c.topicSettings(p.topic).UncleanElection:
		c.electUncleanAfterReports(now, p, d)
	case !heard:
		delete(c.reportDeadlines, p)
	}
}

// mayReport returns a test for replicas whose report is yet to come, if their brokers are alive.
func (c *Core) mayReport(p *partition) func(brokerkit.BrokerID) bool {
	return func(id brokerkit.BrokerID) bool { return c.liveness(id) != dead && !p.reports[id].lost }
}

// isOnlyLiveReplica reports whether the only eligible replica is a live member of the ISR, and
// every other replica is dead or failed. Then there is nothing to compare or wait for, as on a lone
// broker.
func (c *Core) isOnlyLiveReplica(d *partitionDraft, eligible ids) bool {
	if len(eligible) != 1 || d.Distrusted || !d.ISR.has(eligible[0]) || c.liveness(eligible[0]) != live {
		return false
	}
	others := d.Replicas.without(eligible[0]).without(d.Failed...)
	return !slices.ContainsFunc(others, func(id brokerkit.BrokerID) bool { return c.liveness(id) != dead })
}

// awaitedReplicas returns the replicas whose reports are worth waiting for. Those of the ISR always
// are, since they may have records that were acknowledged under acks=1.
func (c *Core) awaitedReplicas(p *partition, d *partitionDraft, eligible ids, result logComparison) ids {
	silent := d.Replicas.without(d.Failed...).without(p.reported(d, d.Replicas)...)
	return silent.where(func(id brokerkit.BrokerID) bool {
		switch {
		case c.liveness(id) == live, eligible.has(id) && d.ISR.has(id):
			return true
		case len(result.complete) > 0:
			return false
		}
		return eligible.has(id) || c.liveness(id) != dead
	})
}

// haveEnoughReports reports whether an election may do without the replicas that have not reported.
func (c *Core) haveEnoughReports(p *partition, d *partitionDraft, eligible ids, result logComparison) bool {
	if d.Distrusted { // one whose disk has failed may be the only one to have a record
		return len(p.reported(d, d.Replicas)) == len(d.Replicas) || c.reportsCoverCommits(p, d, result)
	}
	if len(p.reported(d, eligible)) == len(eligible) {
		return true
	}
	// Under a lazy flush policy a crash is likely to have cost records.
	s := c.topicSettings(p.topic)
	syncsAll := s.FlushMessages == 1 || s.FlushInterval == 0
	return syncsAll || len(result.complete) > 0 || slices.ContainsFunc(result.reported, d.ISR.has)
}

// electUncleanAfterReports holds an unclean election. It first waits for reports as a clean
// election does, since the choice of leader decides how much is lost.
func (c *Core) electUncleanAfterReports(now time.Time, p *partition, d *partitionDraft) {
	candidates := c.uncleanCandidates(d)
	switch reported := p.reported(d, candidates); {
	case len(candidates) == 1 || len(reported) == len(candidates) || due(now, c.reportDeadlines[p]):
		delete(c.reportDeadlines, p)
		c.electUnclean(p, d)
	case len(reported) > 0:
		c.awaitReports(now, p)
	}
}

// awaitReports starts the partition's wait for reports, unless it is already waiting.
func (c *Core) awaitReports(now time.Time, p *partition) {
	if _, started := c.reportDeadlines[p]; !started {
		c.reportDeadlines[p] = now.Add(c.staticSettings.SessionTimeout)
		c.nextReportDeadline = earlier(c.nextReportDeadline, c.reportDeadlines[p])
	}
}

// electWinners makes the winners of a comparison the ISR, and the first of them the leader.
func (d *partitionDraft) electWinners(result logComparison) {
	if len(result.complete) == 0 {
		d.Uncompared = d.Replicas
	}
	d.Uncompared = d.Uncompared.without(result.reported...)
	d.mayLackRecords = len(d.Replicas) > 1 && !slices.ContainsFunc(result.complete.where(d.ISR.has), result.winners.has)
	// A loser may be behind because it lost records.
	d.ineligible = d.ineligible.with(result.reported.without(result.complete...)...).with(result.behindWinners...)
	if d.Distrusted {
		d.ineligible = d.Replicas
	}
	d.Unverified = d.Unverified.with(result.winners.without(result.complete...)...)
	d.Refused = d.Refused.where(result.reported.has)
	d.ISR = result.winners
	d.Suspect = nil
	d.Distrusted = false
	d.elect(result.winners[0])
}

// reported returns the replicas in among that have reported in this leader epoch. A draft that
// begins a new epoch makes every report obsolete.
func (p *partition) reported(d *partitionDraft, among ids) ids {
	return among.where(func(id brokerkit.BrokerID) bool {
		_, ok := p.reports[id]
		return ok && !d.newEpoch
	})
}

// longestLogs returns the replicas in reported whose logs end at the highest epoch and offset, and
// so are equal.
func (p *partition) longestLogs(reported ids) ids { return p.longestLogsBy(reported, logReport.end) }

func (p *partition) longestLogsBy(reported ids, end func(logReport) brokerkit.EpochEnd) ids {
	if len(reported) == 0 {
		return nil
	}
	best := slices.MaxFunc(reported, func(a, b brokerkit.BrokerID) int { return compareEnds(end(p.reports[a]), end(p.reports[b])) })
	return reported.where(func(id brokerkit.BrokerID) bool { return end(p.reports[id]) == end(p.reports[best]) })
}

// recordLogReport keeps a replica's report, if the partition has no leader.
func (p *partition) recordLogReport(from brokerkit.BrokerID, r brokerkit.ReplicaReport) {
	if p.Leader != brokerkit.NoBroker {
		return
	}
	if p.reports == nil {
		p.reports = map[brokerkit.BrokerID]logReport{}
	}
	p.reports[from] = logReport{r.LastEpoch, r.EndOffset, r.Status == brokerkit.ReplicaLost, r.Summary}
}

// handleFollowerAhead holds the election again because a follower has records that its leader
// lacks, and refuses to truncate them. It does so once for each registration of that follower's
// broker. If the follower loses again, both sides have committed records, and only an unclean
// election makes it give up its own.
func (c *Core) handleFollowerAhead(now time.Time, p *partition, from brokerkit.BrokerID) {
	if p.Refused.has(from) {
		return
	}
	c.updatePartition(now, p, followerAhead, func(d *partitionDraft) {
		d.broker = from
		d.Refused = d.Refused.with(from)
		d.Suspect = d.ISR
		d.elect(brokerkit.NoBroker)
	})
}
