package replicacore

import (
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// maxJoinWait bounds how long the watermark waits for a follower outside the ISR.
const maxJoinWait = 500 * time.Millisecond

// propose asks for the ISR that the followers' progress calls for, if that is not
// the present one and no other proposal is undecided.
func (r *Replica) propose(now time.Time) Effects {
	ls := r.leader
	if ls.proposal != nil {
		return 0
	}
	if !slices.ContainsFunc(ls.followers, func(f *followerProgress) bool { return r.belongsInISR(now, f) != r.InISR(f.id) }) {
		return 0
	}
	ls.proposal = &brokerkit.ISRProposal{
		TopicPartition: r.state.TopicPartition,
		TopicID:        r.state.TopicID,
		LeaderEpoch:    r.state.LeaderEpoch,
		PartitionEpoch: r.state.PartitionEpoch,
		ISR:            []brokerkit.ISRMember{{ID: r.id, Epoch: r.env.BrokerEpoch}},
	}
	for _, f := range ls.followers {
		if r.belongsInISR(now, f) {
			ls.proposal.ISR = append(ls.proposal.ISR, brokerkit.ISRMember{ID: f.id, Epoch: f.brokerEpoch})
		}
	}
	return Propose
}

// belongsInISR reports whether a follower should be in the ISR now.
func (r *Replica) belongsInISR(now time.Time, f *followerProgress) bool {
	if r.InISR(f.id) && r.diskFull(f.id) {
		return f.safe >= r.leader.safe || r.OutOfRoom()
	}
	if r.InISR(f.id) {
		return !r.lagging(now, f)
	}
	// To join, a follower must have reached the start of this epoch as well as the watermark,
	// since a new leader's watermark may be behind what its predecessor committed. It must hold
	// nothing below the leader's log start, since that was never compared with anything. And the
	// leader's own log must be safe up to the epoch's start: after an unclean election, a
	// follower's watermark may already cover it.
	ls := r.leader
	return r.mayJoinISR(f) && f.safe >= max(r.watermark, ls.epochStart) && f.start >= r.log.StartOffset() && ls.safe >= ls.epochStart
}

// lagging reports whether a member of the ISR has been behind for too long. If the limit passed
// long ago, the leader itself was probably paused. It then first allows a grace period, in which to
// see the fetches that queued meanwhile. It grants that by moving f.caughtUp forward, so it changes state.
func (r *Replica) lagging(now time.Time, f *followerProgress) bool {
	if f.safe >= r.leader.safe {
		return false
	}
	grace := r.env.MaxLag / 4
	overdue := now.Sub(f.caughtUp) - r.env.MaxLag
	if overdue > grace {
		f.caughtUp = now.Add(grace - r.env.MaxLag)
		return false
	}
	return overdue >= 0
}

// mayJoinISR reports whether the controller would let the follower into the ISR, and it could keep up.
func (r *Replica) mayJoinISR(f *followerProgress) bool {
	peer, live := r.env.Peers[f.id]
	return live && !peer.ShuttingDown && peer.Epoch == f.brokerEpoch && !r.ExcludedForFullDisk(f.id)
}

// joining reports whether the watermark should wait for a follower outside the ISR that has nearly
// caught up. Under steady writes the watermark would otherwise always be ahead of it, and it could
// never join.
func (r *Replica) joining(now time.Time, f *followerProgress) bool {
	return f.safe != unknown && now.Sub(f.caughtUp) < r.joinWait() && r.mayJoinISR(f)
}

func (r *Replica) joinWait() time.Duration { return min(maxJoinWait, r.env.MaxLag/4) }

// Deadline returns the time at which [Replica.Tick] next has something to do.
func (r *Replica) Deadline(now time.Time) (at time.Time, ok bool) {
	ls := r.leader
	if ls == nil {
		return time.Time{}, false
	}
	for _, f := range ls.followers {
		var due time.Time
		switch inISR := r.InISR(f.id); {
		case f.safe >= ls.safe, inISR && r.diskFull(f.id):
			continue
		case inISR && ls.proposal == nil:
			due = f.caughtUp.Add(r.env.MaxLag)
		case !inISR && r.joining(now, f):
			due = f.caughtUp.Add(r.joinWait())
		default:
			continue
		}
		if !ok || due.Before(at) {
			at = due
			ok = true
		}
	}
	return at, ok
}

// Proposal returns the undecided proposal. The driver sends it until there is
// none: no failure to send, and no silence, proves that it was not applied.
func (r *Replica) Proposal() (brokerkit.ISRProposal, bool) {
	if r.leader == nil || r.leader.proposal == nil {
		return brokerkit.ISRProposal{}, false
	}
	return *r.leader.proposal, true
}

// OnISRDecision takes the controller's decision on a proposal.
func (r *Replica) OnISRDecision(now time.Time, asked brokerkit.ISRProposal, d brokerkit.ISRDecision) Effects {
	ls := r.leader
	if ls == nil || d.Verdict == brokerkit.ISRUnknownPartition || d.State.TopicID != r.state.TopicID {
		return 0
	}
	if d.State.LeaderEpoch > r.state.LeaderEpoch ||
		d.State.PartitionEpoch > r.state.PartitionEpoch && d.State.Leader != r.id {
		// Another leader has been elected. Only resign: the next role comes in the controller's
		// updates, with all that it needs.
		r.resign()
		return StateChanged
	}
	if d.Verdict == brokerkit.ISRIneligible && ls.proposal != nil && sameProposal(*ls.proposal, asked) {
		ls.proposal = nil
		for _, f := range ls.followers {
			if !r.InISR(f.id) {
				f.forget()
			}
		}
	}
	return r.Apply(now, d.State) | r.reevaluate(now)
}

func sameProposal(a, b brokerkit.ISRProposal) bool {
	return a.LeaderEpoch == b.LeaderEpoch && a.PartitionEpoch == b.PartitionEpoch && slices.Equal(a.ISR, b.ISR)
}
