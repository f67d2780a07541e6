package replicacore

import (
	"slices"

	"github.com/brokerkit/brokerkit"
)

// A consumer may read from a follower in its own rack (KIP-392). A follower gives only records
// below its own high watermark, and leaves every verdict on an offset to the leader.

// CheckFollowerRead returns nil if the replica is an in-sync follower in the given epoch, which may
// be [NoEpoch], and its log is known to match its leader's.
func (r *Replica) CheckFollowerRead(epoch int32) error {
	if _, following := r.Following(); !following {
		return ErrNotLeader
	}
	if epoch != NoEpoch && epoch != r.state.LeaderEpoch {
		return r.CheckLeader(epoch)
	}
	if !r.InISR(r.id) || r.matchedEpoch != r.state.LeaderEpoch {
		return ErrNotLeader
	}
	return nil
}

// FollowerToRead returns the candidate that a leader knows to be furthest on, among those that are
// in sync and have the offset.
func (r *Replica) FollowerToRead(offset int64, candidates []brokerkit.BrokerID) (brokerkit.BrokerID, bool) {
	if r.leader == nil {
		return brokerkit.NoBroker, false
	}
	var best *followerProgress
	for _, f := range r.leader.followers {
		peer, live := r.env.Peers[f.id]
		isUsable := slices.Contains(candidates, f.id) && r.InISR(f.id) && live && !peer.ShuttingDown
		hasOffset := f.matched && f.start <= offset && offset <= f.safe
		if isUsable && hasOffset && (best == nil || f.safe > best.safe) {
			best = f
		}
	}
	if best == nil {
		return brokerkit.NoBroker, false
	}
	return best.id, true
}
