package coordinatorcore

import (
	"fmt"
	"maps"
	"slices"
)

// Check runs the invariants that hold between events.
func (s *Shard) Check() error {
	timers := 1 // for retention
	var held Usage
	for _, g := range s.groups {
		held = held.Plus(g.recount())
		if err := g.check(); err != nil {
			return fmt.Errorf("group %q in state %v: %w", g.id, g.state, err)
		}
		timers += len(g.members) + len(g.invited)
		if g.phase.Running() {
			timers++
		}
	}
	if s.RunningTimers() != timers {
		return fmt.Errorf("%d timers are running, want %d", s.RunningTimers(), timers)
	}
	if held != s.held {
		return fmt.Errorf("the groups hold %+v, and the count is %+v", held, s.held)
	}
	return nil
}

func (g *group) recount() Usage {
	held := groupUsage(g.id)
	held.Bytes += int64(len(g.protocolType)+len(g.protocol)) + topicsCost(g.topics) + g.stored.cost()
	for _, m := range g.members {
		held = held.Plus(Usage{Members: 1, Bytes: m.costWith(m.assignment)})
	}
	for id := range g.invited {
		held = held.Plus(invitation(id))
	}
	return held.Plus(g.offsets.recount())
}

func (g *group) check() error {
	support, static, joining := map[string]int{}, map[string]*member{}, 0
	for id, m := range g.members {
		for _, p := range m.protocols {
			support[p.Name]++
		}
		if m.instanceID != "" {
			static[m.instanceID] = m
		}
		if m.onJoin != nil {
			joining++
		}
		if m.id != id || !m.session.Running() || m.onSync != nil && g.state != CompletingRebalance {
			return fmt.Errorf("member %s is misfiled, cannot expire or waits for no plan: %+v", id, m)
		}
	}
	switch empty := len(g.members) == 0; {
	case !maps.Equal(support, g.support) || !maps.Equal(static, g.static) || joining != g.joining:
		return fmt.Errorf("an index is out of step: %v, %v, %d", g.support, g.static, g.joining)
	case empty != (g.state == Empty):
		return fmt.Errorf("it has %d members", len(g.members))
	case empty != (g.leader == nil) || !empty && g.members[g.leader.id] != g.leader:
		return fmt.Errorf("its leader is %+v", g.leader)
	case !empty && !slices.ContainsFunc(g.leader.protocols, g.isCommon):
		return fmt.Errorf("no protocol is common: %v", g.support)
	case joining > 0 && g.state != PreparingRebalance:
		return fmt.Errorf("%d joins are waiting", joining)
	case g.state == PreparingRebalance && !g.phase.Running():
		return fmt.Errorf("generation %d's successor has no deadline", g.generation)
	}
	return nil
}
