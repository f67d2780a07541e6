package coordinatorcore

import (
	"slices"
	"time"
)

// shortestIdleRound keeps absent members with tiny timeouts from keeping the coordinator busy.
const shortestIdleRound = time.Second

// rebalance starts a rebalance unless one is being prepared, and finishes the
// join phase if nobody is missing.
func (s *Shard) rebalance(g *group, reason string) {
	if g.state == PreparingRebalance {
		s.finishJoinIfReady(g)
		return
	}
	s.failSyncs(g, ErrRebalancing)
	if g.state == CompletingRebalance {
		for _, m := range g.members {
			g.assign(m, nil) // this generation gave it nothing
		}
	}
	wasEmpty := g.state == Empty
	s.enter(g, PreparingRebalance, reason)
	switch {
	case wasEmpty && s.opts.InitialDelay > 0:
		g.gathering = &gathering{until: s.Now().Add(g.rebalanceTimeout()), admitted: g.admitted}
		s.SetTimer(&g.phase, s.opts.InitialDelay)
	case wasEmpty && g.joining > 0:
		s.finishJoin(g) // those who were only invited come in the next generation
	default:
		s.SetTimer(&g.phase, g.rebalanceTimeout())
		s.finishJoinIfReady(g)
	}
}

func (s *Shard) finishJoinIfReady(g *group) {
	if g.state != PreparingRebalance {
		return
	}
	allIn := g.gathering == nil && g.joining == len(g.members) && len(g.invited) == 0
	if allIn || len(g.members) == 0 {
		s.finishJoin(g)
	}
}

// finishJoin begins a new generation with those who have joined. An absent
// static member stays in it until its session expires, but cannot lead.
func (s *Shard) finishJoin(g *group) {
	g.gathering = nil
	for _, m := range g.sortedMembers() {
		if m.onJoin == nil && m.instanceID == "" {
			s.remove(g, m)
		}
	}
	if len(g.members) == 0 {
		s.becomeEmpty(g)
		return
	}
	if g.joining == 0 { // nobody could lead, so wait another round
		s.SetTimer(&g.phase, max(g.rebalanceTimeout(), shortestIdleRound))
		return
	}
	s.SetTimer(&g.phase, g.rebalanceTimeout())

	members := g.sortedMembers()
	if g.leader.onJoin == nil {
		g.leader = members[slices.IndexFunc(members, func(m *member) bool { return m.onJoin != nil })]
	}
	g.generation++
	g.protocol = g.vote()
	s.learnTopics(g)
	g.planned = false
	s.enter(g, CompletingRebalance, "the members have joined")
	for _, m := range members {
		m.isNew, m.owesSync = false, m.onJoin != nil
		if m.onJoin != nil {
			s.renew(m)
			g.answerJoin(m, g.joinResult(m), nil)
		}
	}
}

func (s *Shard) becomeEmpty(g *group) {
	s.StopTimer(&g.phase)
	g.generation++
	g.protocol = ""
	s.learnTopics(g)
	s.enter(g, Empty, "no member is left")
	// Should this write fail, a later load finds the old members and expires them.
	s.store(g, g.snapshot(), func(error) {})
}

// phaseTimedOut ends the wait for members to join or to sync.
func (s *Shard) phaseTimedOut(g *group) {
	if g.state != PreparingRebalance {
		s.removeUnsynced(g)
		return
	}
	if wait := g.gathering; wait != nil && wait.admitted != g.admitted && s.Now().Before(wait.until) {
		wait.admitted = g.admitted
		s.SetTimer(&g.phase, min(s.opts.InitialDelay, wait.until.Sub(s.Now())))
		return
	}
	s.finishJoin(g)
}
