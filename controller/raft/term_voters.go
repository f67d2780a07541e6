package raft

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/brokerkit/brokerkit"
)

// caughtUp is how many entries a learner may lack when it is given its vote.
const caughtUp = 64

// A sighting is a seat, and what answered at its address, if anything.
type sighting struct {
	seat
	status status
}

// present reports whether it was the seat's holder that answered.
func (s sighting) present() bool { return s.status.RaftID == s.raftID }

// survey probes every seat at once.
func (t *term) survey() []sighting {
	found := convert(t.seats(), func(s seat) sighting { return sighting{seat: s} })
	var probing sync.WaitGroup
	for i := range found {
		if found[i].raftID == t.disk.RaftID {
			found[i].status = t.status()
			continue
		}
		probing.Go(func() { found[i].status, _ = t.probe(found[i].Addr) })
	}
	probing.Wait()
	return found
}

// tendVoters finishes the changes of voters that this or an earlier leader began.
// All that it goes by is in the configuration.
func (t *term) tendVoters() {
	for pause := t.cfg.retryPause(); sleep(t.leads, pause); {
		found := t.survey()
		if t.standing.Load() == 0 {
			t.handOver(found, func(s status) bool { return s.Standing })
		}
		ctx, cancel := context.WithTimeout(t.leads, t.cfg.quorumWait())
		stepped, err := t.tend(ctx, found)
		cancel()
		if err != nil && t.leads.Err() == nil {
			t.nag.warn("raft: cannot change the voters", "error", err)
		}
		if pause = t.cfg.ElectionTimeout; stepped && err == nil {
			pause = t.cfg.retryPause()
		}
	}
}

// tend takes the next step, if there is one. A voter that lost its disk is seated as a
// learner, and takes its former self's place once it has caught up. So does one that comes
// back on a disk that it had before.
func (t *term) tend(ctx context.Context, found []sighting) (stepped bool, err error) {
	unlock, err := t.lockSeats(ctx)
	if err != nil {
		return false, err
	}
	defer unlock()
	all := t.seats()
	if !slices.EqualFunc(all, found, func(s seat, f sighting) bool { return s == f.seat }) {
		return false, nil
	}
	for _, s := range found {
		twins := all.of(s.ID)
		latest := twins[len(twins)-1]
		_, known := all.find(s.status.RaftID)
		switch {
		case s.seat != latest && (s.learner || !latest.learner):
			return true, t.unseat(ctx, s.seat)
		case s.seat != latest:
		case s.learner && !s.present() && known && twins[0].raftID == s.status.RaftID && twins[0].Addr == s.Addr:
			return true, t.unseat(ctx, s.seat) // its former self is back, and still has its seat
		case s.status.Older:
		case s.learner && s.present() && s.status.LastIndex > 0 && s.status.LastIndex+caughtUp >= t.raft.LastIndex():
			return true, t.promote(ctx, s.seat, found)
		case !known && s.status.RaftID != "" && s.status.ID == s.ID && s.status.Group == "":
			t.cfg.Logger.Warn("raft: a voter has lost its disk, and rejoins under a new Raft id", "voter", s.String())
			return true, t.seat(ctx, seat{Voter: s.Voter, raftID: s.status.RaftID, learner: true})
		case !known && s.status.ID == s.ID && s.status.Group == t.disk.joined():
			t.cfg.Logger.Warn("raft: a voter is back on a disk that it had before, and rejoins", "voter", s.String())
			return true, t.seat(ctx, seat{Voter: s.Voter, raftID: s.status.RaftID, learner: true})
		}
	}
	return false, nil
}

// promote takes the next step towards a vote for a learner. A former self that is gone is
// removed first: while both have votes, this one voter's failure counts as two.
func (t *term) promote(ctx context.Context, learner seat, found []sighting) error {
	for _, s := range found {
		if s.ID == learner.ID && s.seat != learner && !s.present() {
			return t.unseat(ctx, s.seat)
		}
	}
	learner.learner = false
	return t.seat(ctx, learner)
}

func (t *term) lockSeats(ctx context.Context) (unlock func(), err error) {
	select {
	case t.changing <- struct{}{}:
		return func() { <-t.changing }, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// seat adds s to the configuration, or changes its address or gives it its vote.
func (t *term) seat(ctx context.Context, s seat) error {
	add, server := t.raft.AddVoter, s.server()
	if s.learner {
		add = t.raft.AddNonvoter
	}
	add(server.ID, server.Address, 0, timeLeft(ctx))
	if err := t.confirmSeats(ctx, func(all seats) bool { return slices.Contains(all, s) }); err != nil {
		return err
	}
	t.cfg.Logger.Info("raft: seated a voter", "voter", s.String(), "raft_id", s.raftID, "votes", !s.learner)
	return nil
}

// unseat removes s. A leader leaves its own removal to its successor.
func (t *term) unseat(ctx context.Context, s seat) error {
	if s.raftID == t.disk.RaftID {
		t.handOver(t.survey(), func(status) bool { return true })
		return errors.New("it is handing over, so that it can be removed")
	}
	t.raft.RemoveServer(s.server().ID, 0, timeLeft(ctx))
	if err := t.confirmSeats(ctx, func(all seats) bool { return !slices.Contains(all, s) }); err != nil {
		return err
	}
	t.cfg.Logger.Info("raft: removed a voter", "voter", s.String(), "raft_id", s.raftID)
	return nil
}

// confirmSeats stands in for the future of a change, as [machine] explains.
func (t *term) confirmSeats(ctx context.Context, changed func(seats) bool) error {
	err := t.barrier(ctx)
	if err == nil && !changed(t.seats()) {
		err = errors.New("the change was not taken up")
	}
	return err
}

// handOver passes leadership to the fittest of the other voters that is wanted, if
// any is, and waits a bounded time for it to take over.
func (t *term) handOver(found []sighting, wanted func(status) bool) {
	var heir *sighting
	for _, s := range found {
		if s.present() && !s.status.Older && !s.learner && s.raftID != t.disk.RaftID && wanted(s.status) &&
			(heir == nil || s.status.LastIndex > heir.status.LastIndex) {
			heir = &s
		}
	}
	if heir == nil || t.leads.Err() != nil {
		return
	}
	t.raft.LeadershipTransferToServer(heir.server().ID, heir.server().Address)
	sleep(t.leads, t.cfg.patience())
}

func (t *term) members(ctx context.Context) ([]Member, error) {
	members := convert(t.survey(), func(s sighting) Member {
		return Member{Voter: s.Voter, RaftID: s.raftID, Leader: s.raftID == t.disk.RaftID, Joining: s.learner, Reachable: s.present() && !s.status.Older}
	})
	return members, t.barrier(ctx)
}

// add seats v as a learner, or notes its new address. tendVoters does the rest.
func (t *term) add(ctx context.Context, v Voter) error {
	s, err := t.peers.probe(ctx, v.Addr)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return refusef("the leader cannot reach it, and it must be running, with itself among its voters: %w", err)
	case s.ID != v.ID:
		return refusef("it says that it is voter %d", s.ID)
	case s.Group != "" && s.Group != t.disk.joined():
		return refusal{errOtherGroup}
	}
	unlock, err := t.lockSeats(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	next, known := t.seats().find(s.RaftID)
	if next.Voter == v {
		return t.barrier(ctx)
	}
	return t.seat(ctx, seat{Voter: v, raftID: s.RaftID, learner: next.learner || !known})
}

func (t *term) remove(ctx context.Context, id brokerkit.BrokerID) error {
	unlock, err := t.lockSeats(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	var voters, present int
	for _, s := range t.survey() {
		if s.ID != id && !s.learner {
			if voters++; s.present() && !s.status.Older {
				present++
			}
		}
	}
	// A leader that has been cut off sees nobody, and must not refuse for that.
	if err := t.barrier(ctx); err != nil {
		return err
	}
	if voters == 0 {
		return refusef("it is the only voter")
	}
	if 2*present <= voters {
		return refusef("only %d of the %d other voters can be reached, which would be no quorum", present, voters)
	}
	for _, s := range slices.Backward(t.seats().of(id)) {
		if err := t.unseat(ctx, s); err != nil {
			return fmt.Errorf("remove %v: %w", s, err)
		}
	}
	return nil
}
