package replicacore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// Fail notes that the disk has failed under the log. The replica neither leads
// nor follows again.
func (r *Replica) Fail() Effects { return r.goOffline(brokerkit.ReplicaFailed) }

// Stop ends the replica's role for good, with nothing to tell the controller.
func (r *Replica) Stop() Effects { return r.goOffline(brokerkit.ReplicaRemoved) }

// Damaged notes that the leader of the given epoch found its log damaged. A replica
// that has become a follower meanwhile may be counted on by now, and carries on.
func (r *Replica) Damaged(epoch int32) Effects {
	if r.CheckLeader(epoch) != nil {
		return 0
	}
	r.damaged = true
	return r.resignIfDamaged()
}

// resignIfDamaged declares a damaged log lost, once another replica can be elected. Until then the
// leader serves the rest of its records, so that a follower which is past the damage can catch up
// and take over with nothing lost.
func (r *Replica) resignIfDamaged() Effects {
	replaced := r.state.Leader != r.id && r.state.Leader != brokerkit.NoBroker
	if !r.damaged || !r.HasOtherInSyncReplica() && !r.env.Unclean && !replaced {
		return 0
	}
	r.lostEpoch = r.state.LeaderEpoch
	return r.goOffline(brokerkit.ReplicaLost)
}

// HasOtherInSyncReplica reports whether a leader's ISR has another member, which it has not asked to drop.
func (r *Replica) HasOtherInSyncReplica() bool {
	return r.leader != nil && slices.ContainsFunc(r.leader.followers, func(f *followerProgress) bool {
		return r.InISR(f.id) && (r.leader.proposal == nil || proposes(r.leader.proposal, f.id))
	})
}

// Postponed returns a replica whose log is not open yet, perhaps for want of room. It
// takes states, but no role, and reports nothing until [Replica.Open].
func Postponed(id brokerkit.BrokerID) *Replica {
	r := New(id, nil, 0)
	r.status = 0
	return r
}

// Open gives a postponed replica its log, as [New] would have.
func (r *Replica) Open(now time.Time, log Log, watermark int64) Effects {
	if log == nil {
		r.watermark = watermark
		return r.goOffline(brokerkit.ReplicaLost)
	}
	r.adoptLog(log, watermark)
	r.leadIfElected(now)
	return StateChanged | WatermarkAdvanced | r.RepeatReport() | r.reevaluate(now)
}

// goOffline ends the replica's role and lets go of its log.
func (r *Replica) goOffline(status brokerkit.ReplicaStatus) Effects {
	if r.status == status || r.status == brokerkit.ReplicaRemoved {
		return 0
	}
	r.resign()
	r.log = nil
	r.status = status
	r.damaged = false
	return StateChanged | r.RepeatReport()
}

// LostLogAction is what may be done about a lost log.
type LostLogAction int8

const (
	// KeepFiles means that the files must stay as they are. Were they replaced while
	// the replica can be elected, a crash would leave it looking intact.
	KeepFiles LostLogAction = iota
	// Refill means starting an empty log: another broker leads, without counting on this one.
	Refill
	// Salvage means keeping whatever can be read: an unclean election chose this replica.
	Salvage
)

// LostLogAction says what the driver should do to the log before calling [Replica.Restore].
func (r *Replica) LostLogAction() LostLogAction {
	switch s := r.state; {
	case r.status != brokerkit.ReplicaLost || s.Leader == brokerkit.NoBroker:
		return KeepFiles
	case s.Leader != r.id && !r.Eligible(r.id):
		return Refill
	case s.Leader == r.id && s.Unclean && len(s.ISR) == 1 && s.LeaderEpoch > r.lostEpoch:
		return Salvage
	}
	return KeepFiles
}

// Restore gives a lost replica the log that its remedy produced.
func (r *Replica) Restore(now time.Time, log Log) Effects {
	r.log = log
	r.status = brokerkit.ReplicaIntact
	r.watermark = log.StartOffset()
	r.leaderWatermark = 0
	r.truncations++
	r.leadIfElected(now)
	return StateChanged | r.RepeatReport() | r.reevaluate(now)
}

// RepeatReport makes the replica repeat its report, if it has one. A new controller
// knows nothing of what was told to the last.
func (r *Replica) RepeatReport() Effects {
	switch r.status {
	case brokerkit.ReplicaIntact:
		r.reportPending = r.state.Leader == brokerkit.NoBroker || r.refusing
	case brokerkit.ReplicaLost:
		// Once there is a remedy, a report could only depose the replica after it has been
		// restored.
		r.reportPending = r.LostLogAction() == KeepFiles
	default:
		r.reportPending = r.status == brokerkit.ReplicaFailed
	}
	if r.reportPending {
		return Report
	}
	return 0
}

// Report hands over what the controller has yet to hear. If that cannot be
// delivered, the driver calls [Replica.RepeatReport] and asks again.
func (r *Replica) Report() (brokerkit.ReplicaReport, bool) {
	if !r.reportPending || r.state.LeaderEpoch == NoEpoch || r.reportAwaitsSync() {
		return brokerkit.ReplicaReport{}, false
	}
	r.reportPending = false
	report := brokerkit.ReplicaReport{
		TopicPartition: r.state.TopicPartition,
		TopicID:        r.state.TopicID,
		LeaderEpoch:    r.state.LeaderEpoch,
		Status:         r.status,
		LastEpoch:      NoEpoch,
	}
	if r.Refusing() {
		report.Status = brokerkit.ReplicaAhead
	}
	if r.log != nil {
		report.LastEpoch = r.log.LastEpoch()
		report.EndOffset = r.log.EndOffset()
		report.Summary = r.summary()
	} else if r.status == brokerkit.ReplicaLost {
		report.EndOffset = r.watermark
	}
	return report, true
}
