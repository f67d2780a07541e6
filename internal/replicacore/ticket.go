package replicacore

// OnLeader returns a ticket for the same append that succeeds once it is safe on the leader.
func (t Ticket) OnLeader() Ticket { return Ticket{leader: t.leader, end: t.end} }
