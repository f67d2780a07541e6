package raft

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// maxLearnerLag is how many entries a learner may lack when it is given its vote.
const maxLearnerLag = 64

// A probeResult is a member, and the status of whatever answered at its address, if anything did.
type probeResult struct {
	raftMember
	status status
}

// answeredAsItself reports whether the answer came from the member's own Raft id, and not from a new disk.
func (s probeResult) answeredAsItself() bool { return s.status.RaftID == s.raftID }

// probeMembers probes every member at once.
func (l *leadership) probeMembers() []probeResult {
	found := slicex.Map(l.members(), func(s raftMember) probeResult { return probeResult{raftMember: s} })
	var probing sync.WaitGroup
	for i := range found {
		if found[i].raftID == l.disk.RaftID {
			found[i].status = l.status()
			continue
		}
		probing.Go(func() { found[i].status, _ = l.probe(found[i].Addr) })
	}
	probing.Wait()
	return found
}

// reconcileMembership finishes the changes of voters that this or an earlier leader began.
// It keeps no state of its own: it compares Raft's configuration with what answers at each address.
func (l *leadership) reconcileMembership() {
	for pause := l.cfg.retryPause(); syncx.Sleep(l.ctx, pause); {
		found := l.probeMembers()
		if l.candidacies.Load() == 0 {
			l.transferLeadership(found, func(s status) bool { return s.Candidate })
		}
		ctx, cancel := context.WithTimeout(l.ctx, l.cfg.quorumWait())
		stepped, err := l.stepMembership(ctx, found)
		cancel()
		if err != nil && l.ctx.Err() == nil {
			l.warnings.warn("raft: cannot change the voters", "error", err)
		}
		pause = l.cfg.ElectionTimeout
		if stepped && err == nil {
			pause = l.cfg.retryPause()
		}
	}
}

// stepMembership makes one change of members, if one is due. A voter that has lost its disk comes
// back with a new Raft id, and is replaced in steps: the new id is added as a learner, it catches up,
// the old id is removed, and the new one gets the vote. The same goes for a disk that it had before.
func (l *leadership) stepMembership(ctx context.Context, found []probeResult) (stepped bool, err error) {
	unlock, err := l.lockMembership(ctx)
	if err != nil {
		return false, err
	}
	defer unlock()
	all := l.members()
	if !slices.EqualFunc(all, found, func(s raftMember, f probeResult) bool { return s == f.raftMember }) {
		return false, nil
	}
	for _, s := range found {
		sameID := all.of(s.ID)
		latest := sameID[len(sameID)-1]
		_, known := all.find(s.status.RaftID)
		switch {
		case s.raftMember != latest && (s.learner || !latest.learner):
			return true, l.removeMember(ctx, s.raftMember)
		case s.raftMember != latest:
		case s.learner && !s.answeredAsItself() && known && sameID[0].raftID == s.status.RaftID && sameID[0].Addr == s.Addr:
			return true, l.removeMember(ctx, s.raftMember) // the old disk is back, and is still a member
		case s.status.Older:
		case s.learner && s.answeredAsItself() && s.status.LastIndex > 0 && s.status.LastIndex+maxLearnerLag >= l.raft.LastIndex():
			return true, l.promote(ctx, s.raftMember, found)
		case !known && s.status.RaftID != "" && s.status.ID == s.ID && s.status.Group == "":
			l.cfg.Logger.Warn("raft: a voter has lost its disk, and rejoins under a new Raft id", "voter", s.String())
			return true, l.putMember(ctx, raftMember{Voter: s.Voter, raftID: s.status.RaftID, learner: true})
		case !known && s.status.ID == s.ID && s.status.Group == l.disk.groupID():
			l.cfg.Logger.Warn("raft: a voter is back on a disk that it had before, and rejoins", "voter", s.String())
			return true, l.putMember(ctx, raftMember{Voter: s.Voter, raftID: s.status.RaftID, learner: true})
		}
	}
	return false, nil
}

// promote takes the next step towards a vote for a learner. The voter's old Raft id, if it is
// gone, is removed first: while both have votes, this one voter's failure counts as two.
func (l *leadership) promote(ctx context.Context, learner raftMember, found []probeResult) error {
	for _, s := range found {
		if s.ID == learner.ID && s.raftMember != learner && !s.answeredAsItself() {
			return l.removeMember(ctx, s.raftMember)
		}
	}
	learner.learner = false
	return l.putMember(ctx, learner)
}

func (l *leadership) lockMembership(ctx context.Context) (unlock func(), err error) {
	select {
	case l.membershipLock <- struct{}{}:
		return func() { <-l.membershipLock }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// putMember adds s to the configuration, or changes its address or gives it its vote.
func (l *leadership) putMember(ctx context.Context, s raftMember) error {
	add, server := l.raft.AddVoter, s.server()
	if s.learner {
		add = l.raft.AddNonvoter
	}
	add(server.ID, server.Address, 0, timeLeft(ctx))
	if err := l.confirmMembership(ctx, func(all raftMembers) bool { return slices.Contains(all, s) }); err != nil {
		return err
	}
	l.cfg.Logger.Info("raft: seated a voter", "voter", s.String(), "raft_id", s.raftID, "votes", !s.learner)
	return nil
}

// removeMember removes s. A leader leaves its own removal to its successor.
func (l *leadership) removeMember(ctx context.Context, s raftMember) error {
	if s.raftID == l.disk.RaftID {
		l.transferLeadership(l.probeMembers(), func(status) bool { return true })
		return errors.New("it is handing over, so that it can be removed")
	}
	l.raft.RemoveServer(s.server().ID, 0, timeLeft(ctx))
	if err := l.confirmMembership(ctx, func(all raftMembers) bool { return !slices.Contains(all, s) }); err != nil {
		return err
	}
	l.cfg.Logger.Info("raft: removed a voter", "voter", s.String(), "raft_id", s.raftID)
	return nil
}

// confirmMembership waits until a change of members is committed. It does not use the library's
// future, which cannot be abandoned (see [stateMachine]).
func (l *leadership) confirmMembership(ctx context.Context, changed func(raftMembers) bool) error {
	err := l.barrier(ctx)
	if err == nil && !changed(l.members()) {
		err = errors.New("the change was not taken up")
	}
	return err
}

// transferLeadership passes leadership to the wanted voter with the longest log, if there
// is one, and waits a bounded time for it to take over.
func (l *leadership) transferLeadership(found []probeResult, wanted func(status) bool) {
	var successor *probeResult
	for _, s := range found {
		if s.answeredAsItself() && !s.status.Older && !s.learner && s.raftID != l.disk.RaftID && wanted(s.status) &&
			(successor == nil || s.status.LastIndex > successor.status.LastIndex) {
			successor = &s
		}
	}
	if successor == nil || l.ctx.Err() != nil {
		return
	}
	l.raft.LeadershipTransferToServer(successor.server().ID, successor.server().Address)
	syncx.Sleep(l.ctx, l.cfg.requestTimeout())
}

func (l *leadership) listMembers(ctx context.Context) (members []Member, lasts []lastEntry, err error) {
	for _, s := range l.probeMembers() {
		reachable := s.answeredAsItself() && !s.status.Older
		members = append(members, Member{Voter: s.Voter, RaftID: s.raftID, Leader: s.raftID == l.disk.RaftID, Joining: s.learner, Reachable: reachable})
		lasts = append(lasts, lastEntry{Index: s.status.LastIndex, Term: s.status.LastTerm})
	}
	return members, lasts, l.barrier(ctx)
}

// add makes v a learner, or notes its new address. reconcileMembership does the rest.
func (l *leadership) add(ctx context.Context, v Voter) error {
	s, err := l.peers.probe(ctx, v.Addr)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return refusef("the leader cannot reach it, and it must be running, with itself among its voters: %w", err)
	case s.ID != v.ID:
		return refusef("it says that it is voter %d", s.ID)
	case s.Group != "" && s.Group != l.disk.groupID():
		return refusalError{errOtherGroup}
	}
	unlock, err := l.lockMembership(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	next, known := l.members().find(s.RaftID)
	if next.Voter == v {
		return l.barrier(ctx)
	}
	return l.putMember(ctx, raftMember{Voter: v, raftID: s.RaftID, learner: next.learner || !known})
}

func (l *leadership) remove(ctx context.Context, id brokerkit.BrokerID) error {
	unlock, err := l.lockMembership(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var voters, present int
	for _, s := range l.probeMembers() {
		if s.ID != id && !s.learner {
			voters++
			if s.answeredAsItself() && !s.status.Older {
				present++
			}
		}
	}
	// A leader that has been cut off sees nobody, and must not refuse for that.
	if err := l.barrier(ctx); err != nil {
		return err
	}
	if voters == 0 {
		return refusef("it is the only voter")
	}
	if 2*present <= voters {
		return refusef("only %d of the %d other voters can be reached, which would be no quorum", present, voters)
	}
	for _, s := range slices.Backward(l.members().of(id)) {
		if err := l.removeMember(ctx, s); err != nil {
			return fmt.Errorf("remove %v: %w", s, err)
		}
	}
	return nil
}
