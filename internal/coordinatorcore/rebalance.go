package coordinatorcore

import (
	"slices"
	"time"
)

// Rebalancing
//
// Goal: all members of a group agree on one generation and one plan, so that no partition has
// two owners in a generation, even if the coordinator fails over. The members compute the plan.
// The coordinator is only a barrier between two phases, and a store.
//
//  1. A member joins, leaves, expires or changes its protocols. The group enters
//     PreparingRebalance, and the others learn of it from the answer to their next heartbeat.
//  2. The join phase. Each member sends Join, and its reply is held back. The phase ends when all
//     have joined and no member id is pending, or at the longest rebalance timeout of any member.
//     If the group was empty, the phase instead lasts for the initial delay, which is extended
//     while members keep arriving.
//  3. completeJoin removes the dynamic members that did not join, raises the generation, selects
//     a protocol and answers the joins. Only the leader's answer lists the members. The group is
//     now in CompletingRebalance.
//  4. The sync phase. Each member sends Sync, and its reply is held back. The leader's Sync
//     carries the plan, which storePlan writes to the journal.
//  5. When that write is committed, the group becomes Stable and the syncs are answered. A member
//     that has not synced within the rebalance timeout is removed, which starts again at step 1.
//
// Step 1 can interrupt steps 4 and 5. The waiting syncs then fail, and their members join again.
//
// Invariants, of which [Shard.Check] tests those that concern memory alone:
//
//   - A generation has at most one plan, and no member sees its assignment before the plan is
//     committed. So the next coordinator knows every plan that any member has acted on.
//   - Joins wait only in PreparingRebalance, and syncs only in CompletingRebalance. Each is
//     answered exactly once, even if its member is removed or sends the request again.
//   - A group has a leader exactly when it has members, and they have a protocol in common.
//   - The journal gets only generations that have a plan or no members. After a failover, a
//     group resumes from the last of those, and may reuse the number of an unfinished one.

// minIdleJoinTimeout is the shortest wait after a join phase in which nobody joined. Without it,
// absent static members with tiny rebalance timeouts would keep the coordinator busy.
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
			g.assign(m, nil) // the interrupted generation gave it nothing
		}
	}
	wasEmpty := g.state == Empty
	s.transitionTo(g, PreparingRebalance, reason)
	switch {
	case wasEmpty && s.opts.InitialDelay > 0:
		g.initialDelay = &initialDelay{until: s.Now().Add(g.rebalanceTimeout()), membersAdded: g.membersAdded}
		s.SetTimer(&g.phaseTimer, s.opts.InitialDelay)
	case wasEmpty && g.joinsHeld > 0:
		s.completeJoin(g) // without waiting for pending members, who join the next generation
	default:
		s.SetTimer(&g.phaseTimer, g.rebalanceTimeout())
		s.maybeCompleteJoin(g)
	}
}

// maybeCompleteJoin ends the join phase if there is nobody left to wait for.
func (s *Shard) maybeCompleteJoin(g *group) {
	if g.state != PreparingRebalance {
		return
	}
	allJoined := g.initialDelay == nil && g.joinsHeld == len(g.members) && len(g.pendingMembers) == 0
	if allJoined || len(g.members) == 0 {
		s.completeJoin(g)
	}
}

// completeJoin begins a new generation with the members that have joined. An absent static member
// stays in the group until its session expires, but cannot lead.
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
	if g.joinsHeld == 0 { // only absent static members remain, and none can lead, so wait again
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
		m.isNew = false
		m.owesSync = m.joinReply != nil
		if m.joinReply != nil {
			s.renewSession(m)
			g.answerJoin(m, g.joinResult(m), nil)
		}
	}
}

// becomeEmpty begins a generation without members, and stores it.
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
	// The initial delay is extended for as long as new members keep arriving.
	if wait := g.initialDelay; wait != nil && wait.membersAdded != g.membersAdded && s.Now().Before(wait.until) {
		wait.membersAdded = g.membersAdded
		s.SetTimer(&g.phaseTimer, min(s.opts.InitialDelay, wait.until.Sub(s.Now())))
		return
	}
	s.completeJoin(g)
}
