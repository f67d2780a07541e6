package coordinatorcore

import (
	"errors"
	"fmt"
	"time"
	"weak"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
)

// restoreShareGroup starts the timers of a replayed group. Each session is given in full.
func (s *Shard) restoreShareGroup(g *group) {
	for _, id := range g.share.MemberIDs() {
		s.addShareSession(g, id)
	}
	s.scheduleShareAssignment(g)
	s.scheduleStateJob(g.share)
}

// updateShareTimers follows a change that has just been applied.
func (s *Shard) updateShareTimers(g *group, c *sharegroupcore.Change) {
	sg := g.share
	switch id, isMember := c.Member(); {
	case c.IsGroupEpoch():
		s.scheduleShareAssignment(g)
		s.scheduleStateJob(sg) // every change of its partitions comes with a new epoch
	case isMember && sg.Has(id) && sg.sessions[id] == nil:
		s.addShareSession(g, id)
	case isMember && !sg.Has(id) && sg.sessions[id] != nil:
		s.removeShareSession(sg, id)
	}
}

func (s *Shard) addShareSession(g *group, id string) {
	session := &shard.Timer{Fire: func() { s.expireShareMember(g, id) }}
	g.share.sessions[id] = session
	s.SetTimer(session, s.shareTimings(g).SessionTimeout)
}

func (s *Shard) removeShareSession(sg *shareGroup, id string) {
	s.StopTimer(sg.sessions[id])
	delete(sg.sessions, id)
	sg.deletions++
	if sg.deletions > minRepackDeletions+len(sg.sessions) {
		sg.deletions = 0
		sg.sessions = repack(sg.sessions)
	}
}

func (s *Shard) expireShareMember(g *group, id string) {
	s.SetTimer(g.share.sessions[id], removalRetry) // applying the removal stops it
	s.Submit(&write{Entity: g, Changes: shareChanges(g.share.Remove(s.shareEnv(), id)), Done: func(err error) {
		if err == nil && g.share != nil {
			s.transitions = append(s.transitions, Transition{g.summary(), g.share.Len(), id + " expired"})
		}
	}})
}

func (s *Shard) untilShareAssignment(g *group) time.Duration {
	return max(g.share.lastMove.Add(s.shareTimings(g).AssignmentInterval).Sub(s.Now()), 0)
}

func (s *Shard) scheduleShareAssignment(g *group) {
	s.SetTimer(&g.share.assignmentTimer, s.untilShareAssignment(g))
}

// assignShareGroup stores what has happened to the group's topics. If nothing has, it stores new
// targets where they are needed. The assignor is ours and its cost is linear, so it needs no job.
func (s *Shard) assignShareGroup(g *group) {
	sg, env := g.share, s.shareEnv()
	sg.noticed = weak.Make(env.Topics)
	changes, err := sg.NoticeTopics(env)
	if overLimit := s.checkShareLimits(g.id, sg.Group, changes); overLimit != nil {
		changes, err = nil, overLimit
	}
	assigns := len(changes) == 0 && sg.NeedsAssignment()
	if assigns {
		var moved bool
		changes, moved = sg.Assign(env)
		if overLimit := s.checkShareLimits(g.id, sg.Group, changes); overLimit != nil {
			changes, err = nil, overLimit
		}
		if moved {
			sg.lastMove = s.Now()
		}
	}
	s.noteShareFailure(g, asLimit(err))
	if len(changes) == 0 {
		return
	}
	s.Submit(&write{Entity: g, Changes: shareChanges(changes), Divisible: assigns, Done: func(err error) {
		if err != nil && g.share == sg {
			s.noteShareFailure(g, err)
		}
	}})
}

// noteShareFailure takes the outcome of assignShareGroup, and has it tried again unless that is nil.
func (s *Shard) noteShareFailure(g *group, err error) {
	sg := g.share
	if err != nil && sg.failure == nil {
		s.transitions = append(s.transitions, Transition{g.summary(), sg.Len(), "its partitions cannot all be assigned: " + err.Error()})
	}
	sg.failure = err
	if err != nil && !sg.assignmentTimer.Running() {
		s.SetTimer(&sg.assignmentTimer, assignmentRetry)
	}
}

// shareHeartbeatInterval brings a member back early while its partitions may be about to change.
// The longer their state has taken already, the longer it waits.
func (s *Shard) shareHeartbeatInterval(g *group, memberID string) time.Duration {
	usual, sg := s.shareTimings(g).HeartbeatInterval, g.share
	var wait time.Duration
	switch {
	case sg == nil, sg.failure != nil:
		return usual
	case sg.IsBehind(memberID):
	case sg.assignmentTimer.Running():
		wait = s.untilShareAssignment(g)
	case sg.stateTimer.Running() && sg.stateFailure == nil:
	case !sg.stateSince.IsZero():
		wait = s.Now().Sub(sg.stateSince)
	default:
		return usual
	}
	return min(wait+minHeartbeatInterval, usual)
}

// check tests the group's invariants, and returns how many of its timers run.
func (sg *shareGroup) check() (running int, err error) {
	for id, session := range sg.sessions {
		if !sg.Has(id) || !session.Running() {
			return 0, fmt.Errorf("member %q has left or cannot expire", id)
		}
	}
	running = len(sg.sessions)
	for _, t := range []*shard.Timer{&sg.assignmentTimer, &sg.stateTimer} {
		if t.Running() {
			running++
		}
	}
	switch {
	case len(sg.sessions) != sg.Len():
		return 0, fmt.Errorf("%d members have sessions, of %d", len(sg.sessions), sg.Len())
	case sg.isAdministered() && sg.Len() > 0:
		return 0, errors.New("it has members while an administrator changes its state")
	}
	return running, sg.Check()
}
