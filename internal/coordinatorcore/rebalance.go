package coordinatorcore

import (
	"slices"
	"time"
)

// minIdleJoinTimeout keeps absent members with tiny timeouts from keeping the coordinator busy.
const minIdleJoinTimeout = time.Second

// rebalance starts a rebalance unless one is being prepared, and finishes the
// join phase if nobody is missing.
func (s *Shard) rebalance(g *group, reason string) {
	if g.state == PreparingRebalance {
		s.maybeCompleteJoin(g)
		return
	}
	s.failSyncs(g, ErrRebalancing)
	if g.state == CompletingRebalance {
		for _, m := range g.members {
			g.assign(m, nil) // this generation gave it nothing
		}
	}
	wasEmpty := g.state == Empty
	s.transitionTo(g, PreparingRebalance, reason)
	switch {
	case wasEmpty && s.opts.InitialDelay > 0:
		g.initialDelay = &initialDelay{until: s.Now().Add(g.rebalanceTimeout()), membersAdded: g.membersAdded}
		s.SetTimer(&g.phaseTimer, s.opts.InitialDelay)
	case wasEmpty && g.awaitingJoin > 0:
		s.completeJoin(g) // those who were only invited come in the next generation
	default:
		s.SetTimer(&g.phaseTimer, g.rebalanceTimeout())
		s.maybeCompleteJoin(g)
	}
}

func (s *Shard) maybeCompleteJoin(g *group) {
	if g.state != PreparingRebalance {
		return
	}
	allIn := g.initialDelay == nil && g.awaitingJoin == len(g.members) && len(g.pendingMembers) == 0
	if allIn || len(g.members) == 0 {
		s.completeJoin(g)
	}
}

// completeJoin begins a new generation with those who have joined. An absent
// static member stays in it until its session expires, but cannot lead.
func (s *Shard) completeJoin(g *group) {
	g.initialDelay = nil
	for _, m := range g.sortedMembers() {
		if m.joinReply == nil && m.instanceID == "" {
			s.removeMember(g, m)
		}
	}
	if len(g.members) == 0 {
		s.becomeEmpty(g)
		return
	}
	if g.awaitingJoin == 0 { // nobody could lead, so wait another round
		s.SetTimer(&g.phaseTimer, max(g.rebalanceTimeout(), minIdleJoinTimeout))
		return
	}
	s.SetTimer(&g.phaseTimer, g.rebalanceTimeout())

	members := g.sortedMembers()
	if g.leader.joinReply == nil {
		g.leader = members[slices.IndexFunc(members, func(m *member) bool { return m.joinReply != nil })]
	}
	g.generation++
	g.protocol = g.selectProtocol()
	s.updateSubscribedTopics(g)
	g.hasPlan = false
	s.transitionTo(g, CompletingRebalance, "the members have joined")
	for _, m := range members {
		m.isNew, m.syncPending = false, m.joinReply != nil
		if m.joinReply != nil {
			s.renewSession(m)
			g.answerJoin(m, g.joinResult(m), nil)
		}
	}
}

func (s *Shard) becomeEmpty(g *group) {
	s.StopTimer(&g.phaseTimer)
	g.generation++
	g.protocol = ""
	s.updateSubscribedTopics(g)
	s.transitionTo(g, Empty, "no member is left")
	// Should this write fail, a later load finds the old members and expires them.
	s.storeGroup(g, g.snapshot(), func(error) {})
}

// phaseTimedOut ends the wait for members to join or to sync.
func (s *Shard) phaseTimedOut(g *group) {
	if g.state != PreparingRebalance {
		s.removeUnsynced(g)
		return
	}
	if wait := g.initialDelay; wait != nil && wait.membersAdded != g.membersAdded && s.Now().Before(wait.until) {
		wait.membersAdded = g.membersAdded
		s.SetTimer(&g.phaseTimer, min(s.opts.InitialDelay, wait.until.Sub(s.Now())))
		return
	}
	s.completeJoin(g)
}
