package coordinatorcore

import (
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// removalRetry is the wait before another attempt to remove a member, if the journal refuses one.
const removalRetry = time.Second

// restoreConsumerGroup starts the timers of a replayed group, each in full.
func (s *Shard) restoreConsumerGroup(g *group) {
	g.consumer.FinishReplay()
	for _, id := range g.consumer.MemberIDs() {
		s.addMemberTimers(g, id)
		s.resetRebalanceTimer(g, id)
	}
	s.scheduleDowngrade(g.consumer)
	s.scheduleAssignment(g)
}

// updateConsumerTimers follows a change that has just been applied.
func (s *Shard) updateConsumerTimers(g *group, ch *consumercore.Change) {
	c := g.consumer
	if ch.IsGroupEpoch() {
		s.scheduleAssignment(g)
	}
	id, ok := ch.Member()
	if !ok {
		return
	}
	s.scheduleDowngrade(c)
	switch hasTimers := c.timers[id] != nil; {
	case c.Has(id) && !hasTimers:
		s.addMemberTimers(g, id)
	case !c.Has(id) && hasTimers:
		s.removeMemberTimers(c, id)
	}
	if ch.IsAssignment() && c.Has(id) {
		s.resetRebalanceTimer(g, id)
	}
}

func (s *Shard) addMemberTimers(g *group, id string) {
	t := new(memberTimers)
	t.session.Fire = func() { s.removeConsumer(g, id, &t.session, "expired") }
	t.rebalance.Fire = func() { s.removeConsumer(g, id, &t.rebalance, "did not give up its partitions in time") }
	g.consumer.timers[id] = t
	s.renewConsumerSession(g, id)
}

func (s *Shard) removeMemberTimers(c *consumerGroup, id string) {
	s.StopTimer(&c.timers[id].session)
	s.StopTimer(&c.timers[id].rebalance)
	s.StopTimer(&c.timers[id].nextRequest)
	delete(c.timers, id)
	c.deletions++
	if c.deletions > minRepackDeletions+len(c.timers) {
		c.deletions = 0
		c.timers = repack(c.timers)
	}
}

// renewConsumerSession does nothing for a member that has yet to be stored.
func (s *Shard) renewConsumerSession(g *group, id string) {
	if g.consumer != nil && g.consumer.timers[id] != nil {
		timeout, _, _ := g.consumer.ClassicTimeouts(id)
		s.SetTimer(&g.consumer.timers[id].session, positiveOr(timeout, s.timings(g).SessionTimeout))
	}
}

// resetRebalanceTimer gives a member its whole timeout for what it was last told to give up.
func (s *Shard) resetRebalanceTimer(g *group, id string) {
	timer := &g.consumer.timers[id].rebalance
	timeout, revoking := g.consumer.IsRevoking(id)
	if !revoking {
		s.StopTimer(timer)
		return
	}
	s.SetTimer(timer, min(positiveOr(timeout, s.timings(g).SessionTimeout), s.opts.MaxRebalanceTimeout))
}

// removeConsumer removes a member whose timer has fired.
func (s *Shard) removeConsumer(g *group, id string, fired *shard.Timer, reason string) {
	s.SetTimer(fired, removalRetry) // applying the removal stops it
	changes := g.consumer.Remove(s.consumerEnv(), id)
	s.Submit(&write{Entity: g, Changes: consumerChanges(changes), Done: func(err error) {
		if err == nil && g.consumer != nil {
			s.transitions = append(s.transitions, Transition{g.summary(), g.consumer.Len(), fmt.Sprintf("%.255s %s", id, reason)})
		}
	}})
}

// checkTimers tests that each timer that should run does, and returns how many do.
func (c *consumerGroup) checkTimers() (running int, err error) {
	if len(c.timers) != c.Len() {
		return 0, fmt.Errorf("%d members have timers, of %d", len(c.timers), c.Len())
	}
	for id, t := range c.timers {
		_, revoking := c.IsRevoking(id)
		if !c.Has(id) || !t.session.Running() || t.rebalance.Running() != revoking {
			return 0, fmt.Errorf("member %q has the wrong timers: %+v", id, t)
		}
		running++
		if revoking {
			running++
		}
		if t.nextRequest.Running() {
			running++
		}
	}
	if c.downgradeTimer.Running() {
		running++
	}
	if c.assignmentTimer.Running() {
		running++
	} else if c.Len() > 0 && c.NeedsAssignment() && len(c.running) == 0 {
		return 0, fmt.Errorf("epoch %d will never be assigned", c.Epoch())
	}
	return running, nil
}
