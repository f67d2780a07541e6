package coordinatorcore

import "slices"

// joinStaticMember handles the first join of a process that has an instance id (KIP-345).
//
// The process gets a new member id, which fences any earlier process of that instance. If the
// journal has the instance under an older id, the join waits until the new id is committed.
// Otherwise the next coordinator would restore the old id, and fence the wrong process.
func (s *Shard) joinStaticMember(g *group, req JoinRequest, reply func(JoinResult, error)) {
	id := s.newMemberID(req)
	m := g.staticMembers[req.InstanceID]
	if m == nil && g.stored.indexOf(req.InstanceID) < 0 && s.IsCommitted(g) {
		s.joinNewMember(g, id, req, reply)
		return
	}

	var formerID string
	var planStands bool
	if m == nil {
		m = s.addMember(g, id, req)
	} else {
		formerID = m.id
		planStands = s.replaceStaticMember(g, m, id, req)
	}
	s.renewSession(m)
	if !planStands {
		s.rebalance(g, rebalanceReason(m, "returned", req))
	}

	resume := func(err error) {
		if err == nil {
			m, err = g.find(id, req.InstanceID) // two conversions would have rebuilt it
		}
		if err != nil {
			reply(JoinResult{}, err)
			return
		}
		s.resumeStaticJoin(g, m, formerID, req, reply)
	}
	switch i := g.stored.indexOf(req.InstanceID); {
	case planStands:
		s.storeGroup(g, g.snapshot(), resume)
	case i >= 0:
		s.storeGroup(g, g.stored.withMemberID(i, id), resume)
	default: // the write that removed the older id may not be committed yet
		s.Submit(&write{Entity: g, Done: resume})
	}
}

// replaceStaticMember gives m's place to a new process. It reports whether the group's plan still
// suits the member, so that no rebalance is needed. A plan that the leader is still computing does
// not, because it names the old member id. Nor does one that waits for the old process to join again.
func (s *Shard) replaceStaticMember(g *group, m *member, id string, req JoinRequest) bool {
	g.answerJoin(m, JoinResult{Membership: Membership{Group: g.id, MemberID: m.id, Generation: NoGeneration}}, ErrFencedInstance)
	m.answerSync(SyncResult{}, ErrFencedInstance)

	before := m.metadata(g.protocol)
	g.changeMemberID(m, id)
	m.clientID, m.clientHost = req.ClientID, req.ClientHost
	g.update(m, req)
	m.isNew = false
	return g.state == Stable && g.selectProtocol() == g.protocol && !g.topicsChanged(before, m.metadata(g.protocol)) && !g.withholdsAny(before)
}

// resumeStaticJoin continues a static member's join once the journal can no longer restore an older
// id for it.
func (s *Shard) resumeStaticJoin(g *group, m *member, formerID string, req JoinRequest, reply func(JoinResult, error)) {
	if g.state != Stable {
		g.holdJoinReply(m, reply)
		s.rebalance(g, rebalanceReason(m, "returned", req))
		return
	}
	result := g.joinResult(m)
	switch {
	case m != g.leader:
	case req.CanSkipAssignment:
		result.SkipAssignment = true
	default:
		// This client would compute a plan, which a stable group ignores. Name its former id
		// as the leader, so that it acts as a follower.
		result.Leader, result.Members = formerID, nil
	}
	s.renewSession(m)
	reply(result, nil)
}

// indexOf returns the index of a static member, or -1. A nil snapshot has none.
func (sn *snapshot) indexOf(instanceID string) int {
	if sn == nil {
		return -1
	}
	return slices.IndexFunc(sn.members, func(m storedMember) bool { return m.InstanceID == instanceID })
}

// withMemberID returns a copy of sn in which member i has another id.
func (sn *snapshot) withMemberID(i int, id string) *snapshot {
	renamed := *sn
	renamed.members = slices.Clone(sn.members)
	renamed.members[i].ID = id
	if sn.leader == sn.members[i].ID {
		renamed.leader = id
	}
	return &renamed
}
