package local

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

// A session here is only the owner of some ephemeral keys. It has no timer, since its holder and
// the store die together. Closing it deletes its keys, from memory alone, and tells the watchers.

// OpenSession implements [controller.Store]. The session never times out.
func (s *Store) OpenSession(ctx context.Context, timeout time.Duration) (controller.Session, error) {
	if timeout <= 0 {
		return nil, fmt.Errorf("local: session timeout %v is not positive", timeout)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkCall(ctx); err != nil {
		return nil, err
	}
	s.lastSession++
	opened := &session{store: s, id: s.lastSession, done: make(chan struct{})}
	s.sessions[opened.id] = opened
	return opened, nil
}

type session struct {
	store *Store
	id    controller.SessionID
	done  chan struct{}
}

func (s *session) ID() controller.SessionID { return s.id }

func (s *session) Done() <-chan struct{} { return s.done }

func (s *session) Close() error {
	store := s.store
	store.mu.Lock()
	defer store.mu.Unlock()
	if store.sessions[s.id] == nil {
		return nil
	}
	delete(store.sessions, s.id)
	close(s.done)
	var owned []controller.Entry
	store.visitDescendantsLocked("/", func(entry controller.Entry) {
		if entry.Session == s.id {
			owned = append(owned, controller.Entry{Key: entry.Key})
		}
	})
	store.applyLocked(owned)
	return nil
}
