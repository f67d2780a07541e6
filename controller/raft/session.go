package raft

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
	"github.com/brokerkit/brokerkit/controller/internal/ownaddr"
)

// OpenSession implements [controller.Store]. The timeout is granted as asked, and
// each new leader counts it afresh. The session of a voter or a broker ends sooner if its
// process dies: once its connections have closed, and its port has refused for an election timeout.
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
	defer s.announcer.announce(s.listenAddr(ctx))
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

// listenAddr returns an address that accepts connections while this process lives, or "".
func (s *Store) listenAddr(ctx context.Context) string {
	if s.voter != nil {
		return s.voter.self.Addr
	}
	return ownaddr.From(ctx)
}
