package coordinatorcore

import "slices"

// Sync replies with the member's assignment once the plan is committed.
func (s *Shard) Sync(req SyncRequest, reply func(SyncResult, error)) {
	g := s.groups[req.Group]
	if g != nil && g.consumer != nil {
		s.syncClassicMember(g, req, reply)
		return
	}
	m, err := g.checkSync(req)
	if err != nil {
		reply(SyncResult{}, err)
		return
	}
	m.owesSync = false
	if g.state == Stable {
		s.renewSession(m)
		reply(g.syncResult(m), nil)
		return
	}
	m.answerSync(SyncResult{}, ErrRebalancing)
	m.syncReply = reply
	// A generation has one plan. If a retry could store another, the members and
	// the journal might each keep a different one.
	switch {
	case m != g.leader || g.hasPlan:
	case g.mayGetStalePlan && g.namesNonMember(req.Plan):
		// The journal has only generations that got a plan, so an earlier coordinator may have
		// used this generation's number for other members. If this is a late plan for those,
		// the partitions that it gives to a non-member would go unread. But Kafka accepts
		// plans that name non-members, so we refuse only the first after a replay. Otherwise a
		// client that always sends them would rebalance for ever.
		g.mayGetStalePlan = false
		s.rebalance(g, "the plan is for other members")
	default:
		s.storePlan(g, req.Plan)
	}
}

func (g *group) namesNonMember(plan map[string][]byte) bool {
	for id := range plan {
		if g.members[id] == nil {
			return true
		}
	}
	return false
}

func (g *group) checkSync(req SyncRequest) (*member, error) {
	if err := checkGroupID(req.Group); err != nil {
		return nil, err
	}
	m, err := g.findInGeneration(req.Membership)
	switch {
	case err != nil:
		return nil, err
	case g.state == PreparingRebalance && g.stored.isDowngraded():
		return nil, ErrRebalancing // the consumer group may have told it another protocol
	case req.ProtocolType != "" && req.ProtocolType != g.protocolType, req.Protocol != "" && req.Protocol != g.protocol:
		return nil, ErrInconsistentProtocol
	case g.state == PreparingRebalance:
		return nil, ErrRebalancing
	}
	return m, nil
}

// storePlan hands out the leader's plan once the journal has committed it.
func (s *Shard) storePlan(g *group, plan map[string][]byte) {
	generation := g.generation
	stored := func(err error) {
		switch {
		case g.state != CompletingRebalance || g.generation != generation:
			// Another rebalance has overtaken this one.
		case err != nil:
			s.failSyncs(g, err)
			s.rebalance(g, "the plan was not stored: "+err.Error())
		default:
			s.transitionTo(g, Stable, "the plan is committed")
			for _, m := range g.sortedMembers() {
				if m.syncReply != nil {
					s.renewSession(m)
					m.answerSync(g.syncResult(m), nil)
				}
			}
		}
	}
	if err := s.checkPlanLimits(g, plan); err != nil {
		stored(err)
		return
	}
	g.hasPlan = true
	for _, m := range g.members {
		g.assign(m, slices.Clone(plan[m.id]))
	}
	s.storeGroup(g, g.snapshot(), stored)
}

func (s *Shard) failSyncs(g *group, err error) {
	for _, m := range g.sortedMembers() {
		if m.syncReply != nil {
			s.renewSession(m)
			m.answerSync(SyncResult{}, err)
		}
	}
}

// removeUnsynced removes the members that joined and never synced. Otherwise a member that only
// heartbeats would keep its partitions for ever without consuming them.
func (s *Shard) removeUnsynced(g *group) {
	before := len(g.members)
	for _, m := range g.sortedMembers() {
		if m.owesSync {
			s.removeMember(g, m)
		}
	}
	if len(g.members) < before {
		s.rebalance(g, "members did not sync in time")
	}
}
