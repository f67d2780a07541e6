package coordinatorcore

import "github.com/brokerkit/brokerkit/internal/shard"

// Heartbeat renews a member's session.
func (s *Shard) Heartbeat(who Membership) error {
	if err := checkGroupID(who.Group); err != nil {
		return err
	}
	g := s.groups[who.Group]
	if g != nil && g.consumer != nil {
		return s.heartbeatClassicMember(g, who)
	}
	m, err := g.findInGeneration(who)
	if err != nil {
		return err
	}
	s.renewSession(m)
	if g.state == PreparingRebalance {
		return ErrRebalancing
	}
	return nil
}

func (s *Shard) renewSession(m *member) { s.SetTimer(&m.sessionTimer, m.sessionTimeout) }

func (s *Shard) sessionTimedOut(g *group, m *member) {
	if !m.isNew && (m.joinReply != nil || m.syncReply != nil) {
		s.renewSession(m) // it cannot heartbeat while we hold back its reply
		return
	}
	s.removeMember(g, m)
	s.rebalance(g, m.id+" expired")
}

// removeMember takes a member out of its group, and fails its waiting requests. The caller must
// start the rebalance.
func (s *Shard) removeMember(g *group, m *member) {
	s.StopTimer(&m.sessionTimer)
	g.answerJoin(m, JoinResult{}, ErrUnknownMember)
	m.answerSync(SyncResult{}, ErrUnknownMember)
	g.remove(m)
}

// Leave removes members, and replies with one error for each.
func (s *Shard) Leave(id string, leavers []Leaver, reply func([]error, error)) {
	if err := checkGroupID(id); err != nil {
		reply(nil, err)
		return
	}
	g := s.groups[id]
	if g != nil && g.consumer != nil {
		s.leaveConsumerGroup(g, leavers, reply)
		return
	}
	errs := make([]error, len(leavers))
	var last *member
	for i, l := range leavers {
		if g == nil {
			errs[i] = ErrUnknownMember
			continue
		}
		if s.removePendingMember(g, l.MemberID) {
			continue
		}
		if m := g.staticMembers[l.InstanceID]; m != nil && l.MemberID == "" {
			l.MemberID = m.id
		}
		m, err := g.find(l.MemberID, l.InstanceID)
		if err != nil {
			errs[i] = err
			continue
		}
		s.removeMember(g, m)
		last = m
	}
	switch {
	case last != nil:
		s.rebalance(g, last.id+" left")
	case g != nil:
		s.maybeCompleteJoin(g)
	}
	if last == nil || g.state != Empty {
		reply(errs, nil)
		return
	}
	// The group has just become empty. Wait until that is committed, or a failover could bring
	// back a member that was told that it had left.
	s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, errs)})
}
