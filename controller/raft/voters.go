package raft

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A Member is a voter as the leader sees it. One that has a new disk is listed twice
// for a moment, under its old Raft id and its new one.
type Member struct {
	Voter
	// RaftID is new each time the voter starts with an empty directory.
	RaftID string
	Leader bool
	// Joining is set while it copies the log, and has no vote yet.
	Joining bool
	// Reachable is set if it answered the leader just now.
	Reachable bool
}

// Voters returns the present voters, in order of id.
func (s *Store) Voters(ctx context.Context) ([]Member, error) {
	r, err := s.callAdmin(ctx, request{Op: opMembers})
	if err != nil {
		return nil, fmt.Errorf("raft: list the voters: %w", err)
	}
	slices.SortStableFunc(r.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return r.Members, nil
}

// callAdmin allows for the leader's probes of the voters, and for its handing over.
func (s *Store) callAdmin(ctx context.Context, req request) (*reply, error) {
	return s.client.call(ctx, req, 3*s.cfg.requestTimeout())
}

// AddVoter makes v a voter, and returns once it has copied the log and has its vote.
// It must be running, opened with itself among its Config.Voters. If ctx ends first,
// v may still join.
//
// If there is a voter with that id, v takes its place: that is how a voter moves to
// another address, with its directory or without. Otherwise it must not be the id of a
// broker that is retiring or retired: see [controller.CheckNewVoter].
func (s *Store) AddVoter(ctx context.Context, v Voter) error {
	err := s.checkMayVote(ctx, v)
	if err == nil {
		_, err = s.callAdmin(ctx, request{Op: opAdd, Voter: v})
	}
	for ; err == nil; syncx.Sleep(ctx, s.cfg.retryPause()) {
		var found []Member
		found, err = s.membersWithID(ctx, v.ID)
		switch {
		case err != nil && ctx.Err() != nil:
			err = fmt.Errorf("it is still joining: %w", ctx.Err())
		case err != nil:
		case !slices.ContainsFunc(found, func(m Member) bool { return m.Voter == v }):
			err = errors.New("it was removed meanwhile")
		case len(found) == 1 && !found[0].Joining:
			return nil
		}
	}
	return fmt.Errorf("raft: add the voter %v: %w", v, err)
}

func (s *Store) checkMayVote(ctx context.Context, v Voter) error {
	if err := checkVoters(v); err != nil {
		return err
	}
	refusal := controller.CheckNewVoter(ctx, s, v.ID)
	if !errors.Is(refusal, controller.ErrInvalidRequest) {
		return refusal
	}
	// A voter that is retiring may have to move, to keep the quorum.
	if found, err := s.membersWithID(ctx, v.ID); err != nil || len(found) > 0 {
		return err
	}
	return refusal
}

// RemoveVoter takes a voter's vote away, whether or not it is running. One that is
// goes on as a client. It refuses if too few of the others are reachable to carry on.
func (s *Store) RemoveVoter(ctx context.Context, id brokerkit.BrokerID) error {
	found, err := s.membersWithID(ctx, id)
	if err == nil && len(found) == 0 {
		err = errors.New("there is none with that id")
	}
	if err == nil {
		_, err = s.callAdmin(ctx, request{Op: opRemove, Voter: Voter{ID: id}})
	}
	if err != nil {
		return fmt.Errorf("raft: remove voter %d: %w", id, err)
	}
	return nil
}

var _ controller.VotingStore = (*Store)(nil)

// RetireVoter is [Store.RemoveVoter], but also succeeds if the broker is no voter. The controller
// calls it as the last step of [controller.Node.RetireBroker].
func (s *Store) RetireVoter(ctx context.Context, id brokerkit.BrokerID) error {
	if found, err := s.membersWithID(ctx, id); err == nil && len(found) == 0 {
		return nil
	}
	return s.RemoveVoter(ctx, id)
}

func (s *Store) membersWithID(ctx context.Context, id brokerkit.BrokerID) ([]Member, error) {
	r, err := s.callAdmin(ctx, request{Op: opMembers})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(r.Members, func(m Member) bool { return m.ID != id }), nil
}
