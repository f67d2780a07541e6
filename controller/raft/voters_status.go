package raft

import (
	"context"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// ListVoters implements [controller.VoterLister].
func (s *Store) ListVoters(ctx context.Context) ([]controller.VoterStatus, error) {
	members, err := s.Voters(ctx)
	return slicex.Map(members, func(m Member) controller.VoterStatus {
		return controller.VoterStatus{ID: m.ID, Addr: m.Addr, Leader: m.Leader, Joining: m.Joining, Reachable: m.Reachable}
	}), err
}
