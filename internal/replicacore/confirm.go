package replicacore

import (
	"fmt"

	"github.com/brokerkit/brokerkit"
)

// A leader that is cut off or paused can be replaced without hearing of it. Before it
// answers from its own state, it confirms that no successor had begun to lead when the
// question arrived. No clock is involved, and nothing is written.
//
// The driver numbers the confirmations in the order in which they begin. Evidence that was
// gathered after one began settles that one and all before it. There are two kinds:
//
//   - Every replica that could succeed the leader still follows it in this epoch. Those are
//     the replicas that a commit waits for. While the ISR is too small to commit, one that has
//     left it may be elected too, so then all of them must say so.
//   - The store still names the leader and its epoch.
//
// The first needs no store, and the second no follower. A majority of the replicas would not
// do, since a successor needs none.

// confirmations holds the numbers of a leader's latest confirmations.
type confirmations struct {
	// wanted is the latest to begin, and byStore the latest that the store vouches for.
	wanted, byStore uint64
	// replaced is set once the store has shown a later leader epoch.
	replaced bool
}

// Confirm begins the confirmation that has the given number. The replica must lead.
func (r *Replica) Confirm(number uint64) {
	c := &r.leader.confirmations
	c.wanted = max(c.wanted, number)
}

// Confirmed reports whether a confirmation that began in the given epoch is over, and how.
func (r *Replica) Confirmed(epoch int32, number uint64) (done bool, err error) {
	switch {
	case r.CheckLeader(epoch) != nil:
		return true, ErrNotLeader
	case r.confirmedUpTo(number):
		return true, nil
	case r.leader.confirmations.replaced:
		return true, fmt.Errorf("%w: the store has a leader epoch after %d", ErrNotLeader, epoch)
	}
	return false, nil
}

func (r *Replica) confirmedUpTo(number uint64) bool {
	ls := r.leader
	if ls.confirmations.byStore >= number {
		return true
	}
	for _, f := range ls.followers {
		if f.confirmed < number && (ls.commitsBlocked || r.mayBeInISR(f.id)) {
			return false
		}
	}
	return true
}

// Unconfirmed returns the number of the latest confirmation, if it still lacks evidence.
func (r *Replica) Unconfirmed() (number uint64, ok bool) {
	if r.leader == nil {
		return 0, false
	}
	c := r.leader.confirmations
	return c.wanted, !c.replaced && !r.confirmedUpTo(c.wanted)
}

// FollowerConfirms notes that the fetch state which [Replica.OnFetch] has just accepted was still
// the follower's after the numbered confirmation began. It reports whether a later confirmation
// waits for this follower, which must then be made to fetch again.
func (r *Replica) FollowerConfirms(id brokerkit.BrokerID, number uint64) (askAgain bool) {
	if r.leader == nil {
		return false
	}
	f := r.leader.follower(id)
	f.confirmed = max(f.confirmed, number)
	wanted, waiting := r.Unconfirmed()
	return waiting && f.confirmed < wanted
}

// StoreConfirms takes the partition's state as it was read from the store after the
// numbered confirmation began.
func (r *Replica) StoreConfirms(stored brokerkit.PartitionState, number uint64) {
	if r.leader == nil || stored.TopicID != r.state.TopicID {
		return
	}
	c := &r.leader.confirmations
	switch {
	case stored.LeaderEpoch > r.state.LeaderEpoch:
		c.replaced = true
	case stored.LeaderEpoch == r.state.LeaderEpoch && stored.Leader == r.id:
		c.byStore = max(c.byStore, number)
	}
}

// SuccessorsMatch reports whether every replica that could succeed a leader has been found, in this
// epoch, to have no record that the leader lacks. Until then, another election could bring back a batch
// that an earlier leader had not committed.
func (r *Replica) SuccessorsMatch() bool {
	ls := r.leader
	for _, f := range ls.followers {
		if !f.matched && (r.mayBeInISR(f.id) || r.Eligible(f.id)) {
			return false
		}
	}
	return true
}
