package raft

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
)

// OpenSession implements [controller.Store]. The timeout is granted as asked, and
// each new leader counts it afresh.
func (s *Store) OpenSession(ctx context.Context, timeout time.Duration) (controller.Session, error) {
	if timeout <= 0 {
		return nil, fmt.Errorf("raft: session timeout %v is not positive", timeout)
	}
	const what = "open a session"
	// The timeout runs from the asking, which should not include the search for a leader.
	if _, err := s.call(ctx, what, request{Op: opHello}); err != nil {
		return nil, err
	}
	asked := time.Now()
	r, err := s.call(ctx, what, request{Op: opOpen, Timeout: timeout})
	if err != nil {
		return nil, err
	}
	id := controller.SessionID(r.Outcome.Index)
	return s.sessions.Start(lease.Grant{
		ID: id, Asked: asked, Timeout: timeout,
		Renew: func(ctx context.Context) error {
			r, err := s.client.call(ctx, request{Op: opRenew, Session: id}, 0)
			if err == nil && r.Outcome.SessionLost || errors.Is(err, controller.ErrStoreClosed) {
				return controller.ErrSessionLost
			}
			return err
		},
		End: func(ctx context.Context) { _, _ = s.client.call(ctx, request{Op: opEnd, Session: id}, 0) },
	})
}
