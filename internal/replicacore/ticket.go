package replicacore

// Ticket stands for an append until it is acknowledged or has failed.
type Ticket struct {
	leader  *leaderState
	end     int64
	acksAll bool
}

// Ticket returns a ticket that succeeds once the log up to end is committed or,
// without commit, safe on the leader.
func (r *Replica) Ticket(end int64, commit bool) Ticket { return Ticket{r.leader, end, commit} }

// OnLeader returns a ticket for the same append that succeeds once it is safe on the leader.
func (t Ticket) OnLeader() Ticket { return Ticket{leader: t.leader, end: t.end} }

// Outcome reports whether the wait is over, and how. A ticket never succeeds because of a later
// epoch, in which its offsets may hold other records. Outcome reads the replica's state, so it must
// not run during an event.
func (t Ticket) Outcome() (done bool, err error) {
	switch {
	case t.leader == nil:
		return true, ErrNotLeader
	case t.end <= t.leader.committed, !t.acksAll && t.end <= t.leader.safe:
		return true, nil
	case t.leader.ended:
		return true, ErrNotLeader
	case t.acksAll && t.leader.diskFullErr != nil:
		return true, t.leader.diskFullErr
	case t.acksAll && t.leader.commitsBlocked:
		return true, ErrNotEnoughReplicasAfterAppend
	}
	return false, nil
}
