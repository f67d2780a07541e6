package coordinatorcore

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Check tests the invariants that hold between events. Tests and the simulator call it.
func (s *Shard) Check() error {
	timers := 1 // for retention
	var usage Usage
	for _, g := range s.groups {
		usage = usage.Plus(g.recount())
		if err := g.check(); err != nil {
			return fmt.Errorf("group %q in state %v: %w", g.id, g.state, err)
		}
		timers += len(g.members) + len(g.pendingMembers)
		if c := g.consumer; c != nil {
			running, err := c.checkTimers()
			if err := errors.Join(err, c.Check()); err != nil {
				return fmt.Errorf("consumer group %q: %w", g.id, err)
			}
			timers += running
		}
		if g.share != nil {
			running, err := g.share.check()
			if err != nil {
				return fmt.Errorf("share group %q: %w", g.id, err)
			}
			timers += running
		}
		if g.phaseTimer.Running() {
			timers++
		}
	}
	if s.RunningTimers() != timers {
		return fmt.Errorf("%d timers are running, want %d", s.RunningTimers(), timers)
	}
	if usage != s.usage {
		return fmt.Errorf("the groups hold %+v, and the count is %+v", usage, s.usage)
	}
	return s.checkTransactions()
}

// checkTransactions tests that the open transactions list exactly the groups' pending offsets.
func (s *Shard) checkTransactions() error {
	unlisted := 0
	for _, g := range s.groups {
		for _, pending := range g.offsets.pending {
			unlisted += len(pending)
		}
	}
	for id, open := range s.transactions {
		if len(open.keys) == 0 {
			return fmt.Errorf("the transaction of producer %d is kept without offsets", id)
		}
		for key := range open.keys {
			if g := key.group; s.groups[g.id] != g || g.offsets.indexOfPending(id, key.partition) < 0 {
				return fmt.Errorf("producer %d has no offset pending in group %q for %v", id, g.id, key.partition)
			}
		}
		unlisted -= len(open.keys)
	}
	if unlisted != 0 {
		return fmt.Errorf("%d pending offsets belong to no transaction", unlisted)
	}
	return nil
}

// recount computes the group's usage from scratch.
func (g *group) recount() Usage {
	usage := groupUsage(g.id)
	usage.Bytes += int64(len(g.protocolType)+len(g.protocol)) + estimateTopicsBytes(g.topics) + g.stored.estimateBytes()
	for _, m := range g.members {
		usage = usage.Plus(Usage{Members: 1, Bytes: m.estimateBytesWith(m.assignment)})
	}
	for id := range g.pendingMembers {
		usage = usage.Plus(pendingMemberUsage(id))
	}
	return usage.Plus(g.offsets.recount()).Plus(g.consumer.usage()).Plus(g.share.usage())
}

func (g *group) check() error {
	protocolCounts := map[string]int{}
	static := map[string]*member{}
	joining := 0
	for id, m := range g.members {
		for _, p := range m.protocols {
			protocolCounts[p.Name]++
		}
		if m.instanceID != "" {
			static[m.instanceID] = m
		}
		if m.joinReply != nil {
			joining++
		}
		if m.id != id || !m.sessionTimer.Running() || m.syncReply != nil && g.state != CompletingRebalance {
			return fmt.Errorf("member %s is misfiled, cannot expire or waits for no plan: %+v", id, m)
		}
	}
	switch empty := len(g.members) == 0; {
	case !maps.Equal(protocolCounts, g.protocolCounts) || !maps.Equal(static, g.staticMembers) || joining != g.joinsHeld:
		return fmt.Errorf("an index is out of step: %v, %v, %d", g.protocolCounts, g.staticMembers, g.joinsHeld)
	case g.consumer != nil && len(g.members) > 0:
		return errors.New("it is a consumer group with classic members")
	case g.share != nil && (g.consumer != nil || g.stored != nil || !g.offsets.isEmpty() || len(g.members)+len(g.pendingMembers) > 0):
		return errors.New("it is a share group, and of another kind too")
	case empty != (g.state == Empty):
		return fmt.Errorf("it has %d members", len(g.members))
	case empty != (g.leader == nil) || !empty && g.members[g.leader.id] != g.leader:
		return fmt.Errorf("its leader is %+v", g.leader)
	case !empty && !slices.ContainsFunc(g.leader.protocols, g.isCommon):
		return fmt.Errorf("no protocol is common: %v", g.protocolCounts)
	case joining > 0 && g.state != PreparingRebalance:
		return fmt.Errorf("%d joins are waiting", joining)
	case g.state == PreparingRebalance && !g.phaseTimer.Running():
		return fmt.Errorf("generation %d's successor has no deadline", g.generation)
	}
	return nil
}
