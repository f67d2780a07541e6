package raft

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
)

// endTimeout bounds closing a session.
const endTimeout = 2 * time.Second

// session is a session in the log, and the goroutine that renews it until done.
type session struct {
	store *Store
	id    controller.SessionID
	stop  context.CancelFunc
	done  chan struct{}

	closeOnce sync.Once
}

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

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions == nil {
		return nil, controller.ErrStoreClosed
	}
	life, stop := context.WithCancel(s.client.alive)
	opened := &session{store: s, id: controller.SessionID(r.Outcome.Index), stop: stop, done: make(chan struct{})}
	s.sessions[opened.id] = opened
	go func() {
		defer close(opened.done)
		lease.Keep(life, asked, timeout, opened.renew)
	}()
	return opened, nil
}

// live reports whether id is a session of this store that has not ended.
func (s *Store) live(id controller.SessionID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	session, ok := s.sessions[id]
	if !ok {
		return false
	}
	select {
	case <-session.done:
		return false
	default:
		return true
	}
}

func (s *Store) closeSessions() {
	s.mu.Lock()
	open := s.sessions
	s.sessions = nil
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, session := range open {
		closing.Go(func() { _ = session.Close() })
	}
	closing.Wait()
}

func (s *session) renew(ctx context.Context) error {
	r, err := s.store.client.call(ctx, request{Op: opRenew, Session: s.id}, 0)
	if err == nil && r.Outcome.SessionLost {
		return controller.ErrSessionLost
	}
	return err
}

func (s *session) ID() controller.SessionID { return s.id }

func (s *session) Done() <-chan struct{} { return s.done }

func (s *session) Close() error {
	s.closeOnce.Do(func() {
		s.stop()
		<-s.done
		s.store.mu.Lock()
		delete(s.store.sessions, s.id)
		s.store.mu.Unlock()

		ctx, cancel := context.WithTimeout(context.Background(), endTimeout)
		defer cancel()
		_, _ = s.store.client.call(ctx, request{Op: opEnd, Session: s.id}, 0) // failing that, it expires
	})
	return nil
}
