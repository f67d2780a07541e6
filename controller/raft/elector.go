package raft

import (
	"context"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Elector returns an elector that makes the controller whichever broker leads Raft.
// A controller that falls silent is then replaced after an election timeout, where
// [controller.NewElector], which also works on this store, waits for its session to
// expire.
//
// Only a voter can win, so some voters must be brokers. A Raft leader that is not running
// this elector hands over to a voter that is.
func (s *Store) Elector() controller.Elector { return controller.ElectorFunc(s.runElection) }

func (s *Store) runElection(ctx context.Context, lead func(context.Context) error) error {
	if s.voter != nil {
		s.voter.candidacies.Add(1)
		defer s.voter.candidacies.Add(-1)
	}
	for ctx.Err() == nil {
		var changed <-chan struct{}
		if s.voter != nil {
			var l *leadership
			l, changed = s.voter.currentLeadership()
			if l != nil && l.ctx.Err() == nil && s.client.alive.Err() == nil {
				leading, cancel := syncx.JoinContext(ctx, l.ctx)
				defer cancel()
				return lead(leading)
			}
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-s.client.alive.Done():
			return context.Cause(s.client.alive)
		}
	}
	return ctx.Err()
}
