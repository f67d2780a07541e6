package coordinatorcore

import "github.com/brokerkit/brokerkit/internal/shard"

// Heartbeat renews a member's session.
func (s *Shard) Heartbeat(who Membership) error {
	if err := checkGroupID(who.Group); err != nil {
		return err
	}
	g := s.groups[who.Group]
	m, err := g.current(who)
	if err != nil {
		return err
	}
	s.renew(m)
	if g.state == PreparingRebalance {
		return ErrRebalancing
	}
	return nil
}

func (s *Shard) renew(m *member) { s.SetTimer(&m.session, m.sessionTimeout) }

func (s *Shard) sessionTimedOut(g *group, m *member) {
	if !m.isNew && (m.onJoin != nil || m.onSync != nil) {
		s.renew(m) // it is waiting for us
		return
	}
	s.remove(g, m)
	s.rebalance(g, m.id+" expired")
}

// remove takes a member out of its group. The caller sees to the rebalance.
func (s *Shard) remove(g *group, m *member) {
	s.StopTimer(&m.session)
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
	errs := make([]error, len(leavers))
	var last *member
	for i, l := range leavers {
		if g == nil {
			errs[i] = ErrUnknownMember
			continue
		}
		if s.uninvite(g, l.MemberID) {
			continue
		}
		if m := g.static[l.InstanceID]; m != nil && l.MemberID == "" {
			l.MemberID = m.id
		}
		var m *member
		if m, errs[i] = g.find(l.MemberID, l.InstanceID); m != nil {
			s.remove(g, m)
			last = m
		}
	}
	switch {
	case last != nil:
		s.rebalance(g, last.id+" left")
	case g != nil:
		s.finishJoinIfReady(g)
	}
	if last == nil || g.state != Empty {
		reply(errs, nil)
		return
	}
	// Once the last member is told that it has left, a restart must not revive it.
	s.Submit(&write{Entity: g, Done: shard.ReplyWith(reply, errs)})
}
