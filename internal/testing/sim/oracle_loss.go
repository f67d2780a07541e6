package sim

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/replicacore"
)

// This file is the part of a partition's oracle that checks unnoticed data loss. A power cut under
// a lazy flush policy, or restoring an older copy of a directory, takes records from a replica
// without its knowing. The guarantees then are:
//
//   - An election loses a committed record only if no reachable replica could show that it had them all.
//   - No follower truncates a committed record without keeping a copy aside.
//   - No follower truncates a record that it knows to be committed, unless there was an unclean
//     election.

// lossState is what the oracle remembers for these checks.
type lossState struct {
	// unnoticedLoss is set once any replica has lost records without knowing.
	unnoticedLoss bool
	// disturbed is set once a replica has lost a log, retention has left a log with no epoch to
	// compare by, an election was unclean or the set of replicas has changed. From then on, restoring
	// the store counts as an unnoticed loss, because the older store does not know which replicas are
	// complete.
	disturbed bool
	// offlineSince is when the partition last lost its leader.
	offlineSince time.Duration
	// lastReports holds, by broker id, the last report that a controller took.
	lastReports map[brokerkit.BrokerID]receivedReport
	// lastUnclean is the last leader epoch that began with an unclean election.
	lastUnclean int32
}

type receivedReport struct {
	by *process
	to *controllercore.Core
	at time.Duration
	brokerkit.ReplicaReport
}

// decisionLag bounds the time from a controller's decision until it is stored. A report that
// arrives in that time is too late to affect the decision.
const decisionLag = 50 * time.Millisecond

// hasAllCommitted reports whether a broker's disk has every record committed so far.
func (o *partitionOracle) hasAllCommitted(id brokerkit.BrokerID, epoch int32) bool {
	held := o.w.machine(id).disk.logs[o.partition]
	if held == nil {
		held = &log{}
	}
	return o.checkHasCommitted(held, held.EndOffset(), epoch) == nil
}

// checkElection begins a history if a clean election had no choice but to lose records.
func (o *partitionOracle) checkElection(last, next storedState) {
	w := o.w
	if slices.Contains(last.ELR, next.Leader) {
		w.stats["eligible replica elected"]++
	}
	// The elected broker may have lost data since the controller last read its registration.
	// Another member of the ISR then shows what it had.
	i := slices.IndexFunc(next.ISR, func(id brokerkit.BrokerID) bool {
		return o.dataLoss[id].brokerEpoch == 0 || w.store.readEpochs[id] > o.dataLoss[id].brokerEpoch
	})
	if !o.unnoticedLoss || i < 0 || o.hasAllCommitted(next.ISR[i], next.LeaderEpoch) {
		w.stats["clean election"]++
		return
	}
	for _, id := range next.Replicas {
		if o.hasAllCommitted(id, next.LeaderEpoch) && o.readable(id) {
			o.checkNotElected(id, last, next)
		}
	}
	w.note("forgetful leader", "%s", o)
	o.histories = append(o.histories, &history{firstEpoch: next.LeaderEpoch})
}

// checkNotElected fails the run unless the controller could not have known of a complete replica.
func (o *partitionOracle) checkNotElected(id brokerkit.BrokerID, last, next storedState) {
	w := o.w
	p := o.w.machine(id).process
	report := o.lastReports[id]
	late := slices.Contains(next.Uncompared, id) && w.clock-report.at < decisionLag
	switch {
	case p == nil || p.diskFailed || !w.store.live(p.session) || w.store.recordedEpochs[id] != p.session.Epoch:
		w.stats["complete replica was down"]++
	case report.by != p || report.to != w.store.activeTerm.core || report.LeaderEpoch != last.LeaderEpoch || late:
		if last.Leader == brokerkit.NoBroker && w.clock-o.offlineSince < sessionTimeout {
			w.failf("broker %d was elected for %s without waiting for broker %d, which is up and has what it lacks", next.Leader, o, id)
		}
		w.stats["complete replica was silent"]++
	case report.LastEpoch < 0 && o.lastUnclean > 0 && !slices.Contains(last.ISR, id) && !slices.Contains(last.ELR, id):
		w.stats["complete replica was empty"]++ // and its offset may be from a history that has been ended
	case o.cannotBeCompared(report.ReplicaReport, o.lastReports[next.Leader].ReplicaReport):
		w.note("complete replica could not be compared", "broker %d, %s", id, o)
	case !o.indistinguishable(id, next.Leader):
		w.failf("broker %d was elected for %s, though broker %d reported a log that has what it lacks", next.Leader, o, id)
	default:
		w.note("complete replica could not be told", "broker %d, %s", id, o)
	}
}

// cannotBeCompared reports whether the elected log is empty, and the complete one has records below
// its start that are not known to be committed and that a later leader could have replaced. A
// deposed leader whose records were replaced, and then deleted by retention, reports just the same.
func (o *partitionOracle) cannotBeCompared(complete, elected brokerkit.ReplicaReport) bool {
	if complete.Summary == nil || elected.Summary == nil || elected.Summary.StartOffset < elected.EndOffset {
		return false
	}
	return complete.Summary.Committed.EndOffset < elected.EndOffset && complete.LastEpoch < complete.LeaderEpoch-1
}

// indistinguishable reports whether two logs diverge at a point that neither replica knows to be
// committed, or that was committed on both sides. Nothing on their disks then says which to keep.
func (o *partitionOracle) indistinguishable(complete, elected brokerkit.BrokerID) bool {
	a, b := o.w.machine(complete).disk.logs[o.partition], o.w.machine(elected).disk.logs[o.partition]
	if a == nil || b == nil {
		return false
	}
	for offset := max(a.start, b.start); offset < min(a.EndOffset(), b.EndOffset()); offset++ {
		if a.at(offset) != b.at(offset) {
			return o.lastReports[complete].Summary.Committed.EndOffset <= offset || o.everCommitted(offset, b.at(offset))
		}
	}
	return b.EndOffset() >= a.EndOffset() // they diverge among records that retention has deleted
}

func (o *partitionOracle) everCommitted(offset int64, rec record) bool {
	return slices.ContainsFunc(o.histories, func(h *history) bool { return offset < int64(len(h.committed)) && h.committed[offset].record == rec })
}

// checkTruncation checks a step that a follower is about to take.
func (o *partitionOracle) checkTruncation(r *replica, step replicacore.Step) {
	from, end := max(step.Offset, r.log.start), r.log.EndOffset()
	if from < min(end, r.core.HighWatermark()) && !o.w.unclean && o.lastUnclean <= r.log.LastEpoch() {
		o.w.failf("broker %d drops offset %d of %s, which it knows to be committed, with no unclean election", r.p.id, from, o)
	}
	if step.BackUp {
		o.w.note("records kept aside", "broker %d, %s, from %d", r.p.id, o, from)
		return
	}
	for offset := from; offset < end; offset++ {
		if o.everCommitted(offset, r.log.at(offset)) {
			o.w.failf("broker %d drops offset %d of %s, which was committed, and does not keep it aside", r.p.id, offset, o)
		}
	}
}

// needsOperator reports whether only an unclean election can help: no eligible replica has all
// that was committed, or a replica has committed records of a history that the others have left.
func (o *partitionOracle) needsOperator() bool {
	s := o.state
	if o.storeIsOlder {
		return false
	}
	if s.Leader != brokerkit.NoBroker {
		return len(s.Refused) > 0 && len(o.histories) > 1
	}
	return !slices.ContainsFunc(s.Replicas, func(id brokerkit.BrokerID) bool {
		return s.eligible(id) && o.readable(id) && (!o.unnoticedLoss || o.hasAllCommitted(id, s.LeaderEpoch))
	})
}
