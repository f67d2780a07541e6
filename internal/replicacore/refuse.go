package replicacore

import (
	"slices"

	"github.com/brokerkit/brokerkit"
)

// A leader can lack committed records: it may be an older copy of itself, elected while the
// replicas that know better were down. And the controller's state can be older than the logs.
// A replica that finds either refuses its role for the rest of the leader epoch, and reports
// [brokerkit.ReplicaAhead], so that the controller elects from the logs.

// committed returns the end of what the replica knows to be committed, safe here or not.
func (r *Replica) committed() int64 { return max(r.watermark, r.leaderWatermark) }

// uncleanElectionSinceMatch reports whether an unclean election has been held since the log last
// led or matched a leader's. If so, what it knew to be committed may no longer be.
func (r *Replica) uncleanElectionSinceMatch() bool {
	return r.uncleanEpoch > max(r.matchedEpoch, r.log.LastEpoch(), 0)
}

// aheadOfState reports whether the log has a batch that, by the controller's state, cannot have
// been written yet. That is one from a later leader epoch, or from an epoch that this replica is
// only now told to lead: a leader never resumes an epoch. If it has no follower, resuming does no
// harm and is allowed.
func (r *Replica) aheadOfState() bool {
	last := r.log.LastEpoch()
	return last > r.state.LeaderEpoch || last == r.state.LeaderEpoch && r.state.Leader == r.id && len(r.state.Replicas) > 1
}

// guardTruncation decides whether the follower may take a step that truncates or resets its log, and
// whether it must first keep the records aside.
func (r *Replica) guardTruncation(step Step, a Answer) Step {
	from := max(step.Offset, r.log.StartOffset())
	if from >= r.log.EndOffset() {
		return step
	}
	// The leader of a compacted log may have no batch left of an epoch that it once had.
	compactedAway := r.env.Compacted && a.Shared.EndOffset >= r.committed()
	dropsCommitted := from < r.committed()
	switch {
	case r.env.Unclean || r.uncleanElectionSinceMatch():
	case dropsCommitted && !compactedAway, slices.Contains(r.state.Uncompared, r.id):
		return Step{Action: StopFollowing, Offset: step.Offset}
	}
	// The watermark lags, so records above it may have been committed too. They are known not to
	// have been only if every leader since they were written had all the committed records.
	step.BackUp = dropsCommitted || r.log.LastEpoch() < max(r.state.UnverifiedEpoch, r.uncleanEpoch)
	return step
}

// Refuse carries out a [Step] that says to refuse: the replica stops following for this leader
// epoch.
func (r *Replica) Refuse() Effects {
	r.refusing = true
	return StateChanged | r.RepeatReport()
}

// Refusing reports whether the replica refuses its role in the present leader epoch.
func (r *Replica) Refusing() bool { return r.refusing && r.log != nil }

// Eligible reports whether the controller could elect the broker cleanly, as far as the replica knows.
func (r *Replica) Eligible(id brokerkit.BrokerID) bool {
	return r.InISR(id) || slices.Contains(r.state.ELR, id)
}

// Provisional reports whether the leader was elected without an eligible replica's log being compared
// with its own, and has committed nothing since. Committed records that it lacks may yet come back.
func (r *Replica) Provisional() bool {
	return slices.ContainsFunc(r.state.Uncompared, func(id brokerkit.BrokerID) bool { return slices.Contains(r.state.ELR, id) })
}

// MarkLost gives up a follower's log, which is too damaged to truncate or repair.
func (r *Replica) MarkLost() Effects {
	r.lostEpoch = r.state.LeaderEpoch
	return r.goOffline(brokerkit.ReplicaLost)
}

// reportAwaitsSync reports whether a leaderless replica must hold its report back, because its log
// is not all safe yet. It could be elected for what it reports, and be the only copy.
func (r *Replica) reportAwaitsSync() bool {
	return r.log != nil && r.state.Leader == brokerkit.NoBroker && r.log.SafeOffset() < r.log.EndOffset()
}

func (r *Replica) reportIfSynced() Effects {
	if r.reportPending && r.log != nil && r.state.Leader == brokerkit.NoBroker && !r.reportAwaitsSync() {
		return Report
	}
	return 0
}

// summary describes the log for an election.
func (r *Replica) summary() *brokerkit.LogSummary {
	start := r.log.StartOffset()
	committed := r.committed()
	s := &brokerkit.LogSummary{StartOffset: start, Committed: brokerkit.EpochEnd{Epoch: NoEpoch, EndOffset: committed}}
	at := EpochEnd{r.log.LastEpoch(), r.log.EndOffset()}
	for at.Epoch >= 0 && at.EndOffset > start && (len(s.Epochs) < brokerkit.SummaryEpochs || at.EndOffset >= committed) {
		before := r.log.EndOfEpoch(at.Epoch - 1)
		if before.EndOffset >= at.EndOffset { // the log has no epoch this early
			break
		}
		if len(s.Epochs) < brokerkit.SummaryEpochs {
			s.Epochs = append(s.Epochs, brokerkit.EpochEnd(at))
		}
		if max(before.EndOffset, start) < committed && committed <= at.EndOffset {
			s.Committed.Epoch = at.Epoch
		}
		at = before
	}
	if r.uncleanElectionSinceMatch() {
		s.Committed = brokerkit.EpochEnd{Epoch: NoEpoch}
	}
	return s
}
