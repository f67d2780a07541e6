package raft

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/controller"
)

// ListVoters implements [controller.VoterLister].
func (s *Store) ListVoters(ctx context.Context) ([]controller.VoterStatus, error) {
	r, err := s.callAdmin(ctx, request{Op: opMembers})
	if err != nil {
		return nil, fmt.Errorf("raft: list the voters: %w", err)
	}
	voters := make([]controller.VoterStatus, len(r.Members))
	for i, m := range r.Members {
		voters[i] = controller.VoterStatus{ID: m.ID, Addr: m.Addr, Leader: m.Leader, Joining: m.Joining, Reachable: m.Reachable, Identity: m.RaftID}
		if m.Reachable && i < len(r.Lasts) {
			voters[i].Entries = int64(r.Lasts[i].Index)
			voters[i].Term = int64(r.Lasts[i].Term)
		}
	}
	slices.SortStableFunc(voters, func(a, b controller.VoterStatus) int { return cmp.Compare(a.ID, b.ID) })
	return voters, nil
}
