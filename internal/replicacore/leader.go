package replicacore

import (
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// leaderState is what a replica keeps while it leads, for one leader epoch. Tickets point to it, so
// it keeps its last values after the epoch has ended.
type leaderState struct {
	// epochStart is where the log ended when the epoch began. Earlier leaders may have committed
	// anything below it.
	epochStart int64
	// safe and committed are the leader's safe end and high watermark.
	safe, committed int64
	// commitsBlocked is set while nothing may be committed: the ISR is too small, or the controller has
	// yet to empty the ELR, whose members can be elected and are not waited for.
	commitsBlocked bool
	ended          bool
	// diskFullErr is set while commits wait for a follower whose disk is full, and says so.
	diskFullErr error

	followers []*followerProgress
	// proposal is the ISR change that the controller may or may not have made.
	proposal *brokerkit.ISRProposal

	confirmations confirmations
}

// leadIfElected begins to lead if the state names this replica, unless its log shows that the state
// is out of date.
func (r *Replica) leadIfElected(now time.Time) {
	r.refusing = r.log != nil && r.state.Leader != brokerkit.NoBroker && r.aheadOfState()
	if r.state.Leader != r.id || r.log == nil || r.refusing {
		return
	}
	r.matchedEpoch = r.state.LeaderEpoch
	r.leader = &leaderState{epochStart: r.log.EndOffset(), safe: r.log.SafeOffset(), committed: r.watermark}
	r.adoptISR(now, nil)
}

func (r *Replica) resign() {
	if r.leader != nil {
		r.leader.ended = true
		r.leader = nil
	}
}

// reevaluate brings the watermark and a leader's ISR proposal up to date. Every event ends with it,
// so that nothing waits for further traffic.
func (r *Replica) reevaluate(now time.Time) Effects {
	ls := r.leader
	if ls == nil {
		return r.followLeaderWatermark() | r.reportIfSynced()
	}
	r.noteSafeEnd(now)
	ls.commitsBlocked = len(r.state.ISR) < r.minISR() || len(r.state.ELR) > 0
	r.updateDiskFullErr()
	effects := r.propose(now)
	if ls.commitsBlocked {
		return effects
	}
	committed := ls.safe
	for _, f := range ls.followers {
		if r.mayBeInISR(f.id) || r.joining(now, f) {
			committed = min(committed, f.safe)
		}
	}
	if committed > r.watermark {
		r.watermark = committed
		ls.committed = committed
		effects |= WatermarkAdvanced
	}
	return effects
}

// minISR leaves out replicas that a reassignment is adding, so that starting one
// never stops writes.
func (r *Replica) minISR() int {
	return min(r.env.MinISR, len(r.state.Replicas)-len(r.state.Adding))
}

// mayBeInISR reports whether the controller could have the broker in the ISR: an
// addition counts once it is proposed, a removal only once it is confirmed.
func (r *Replica) mayBeInISR(id brokerkit.BrokerID) bool {
	return r.InISR(id) || proposes(r.leader.proposal, id)
}

func proposes(p *brokerkit.ISRProposal, id brokerkit.BrokerID) bool {
	return p != nil && slices.ContainsFunc(p.ISR, func(m brokerkit.ISRMember) bool { return m.ID == id })
}

// CheckAppend returns nil if the replica may append in the given epoch. An append
// that will wait for its commit is refused while it could not be committed.
func (r *Replica) CheckAppend(epoch int32, commit bool) error {
	if err := r.CheckLeader(epoch); err != nil {
		return err
	}
	if commit && r.leader.commitsBlocked {
		return fmt.Errorf("%w: the ISR is %v and min.insync.replicas is %d", ErrNotEnoughReplicas, r.state.ISR, r.minISR())
	}
	return nil
}

// Latest returns a leader's high watermark, unless an earlier leader could have
// told clients of a higher one (KIP-207).
func (r *Replica) Latest() (int64, error) {
	if r.watermark < r.leader.epochStart && !r.stalledAtLatest() {
		return 0, ErrOffsetNotAvailable
	}
	return r.watermark, nil
}

// EndOfEpoch tells a client of a leader where an epoch ended. Both fields are -1
// for an epoch that the leader knows nothing of.
func (r *Replica) EndOfEpoch(epoch int32) EpochEnd {
	switch {
	case epoch < 0 || epoch > r.state.LeaderEpoch:
		return EpochEnd{NoEpoch, -1}
	case epoch == r.state.LeaderEpoch:
		return EpochEnd{epoch, r.log.EndOffset()}
	}
	return r.log.EndOfEpoch(epoch)
}

// Diverges reports whether a log that ends at offset with a batch of lastEpoch
// holds records that this one does not, and if so the last point that they can share.
func (r *Replica) Diverges(offset int64, lastEpoch int32) (EpochEnd, bool) {
	shared := r.log.EndOfEpoch(lastEpoch)
	return shared, shared.Epoch < lastEpoch || shared.EndOffset < offset
}

// LowWatermark returns the lowest start offset among the replicas that could
// succeed a leader: no election brings back a record below it.
func (r *Replica) LowWatermark() int64 {
	low := r.log.StartOffset()
	for _, f := range r.leader.followers {
		if r.mayBeInISR(f.id) {
			low = min(low, f.start)
		}
	}
	return low
}
