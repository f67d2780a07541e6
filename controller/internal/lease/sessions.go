package lease

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

// EndTimeout bounds closing a session.
const EndTimeout = 2 * time.Second

// A Grant is a session that a server has just begun.
type Grant struct {
	ID controller.SessionID
	// Asked is when the request was sent, so the server began to count Timeout no earlier.
	Asked   time.Time
	Timeout time.Duration
	// Renew extends the session. It returns [controller.ErrSessionLost] if that has expired.
	Renew func(context.Context) error
	// End tells the server that the session is over. If it fails, the session expires.
	End func(context.Context)
}

// Sessions holds the open sessions of one store. The zero value is ready.
type Sessions struct {
	mu     sync.Mutex
	open   map[controller.SessionID]*session
	closed bool
}

// session is a grant, and the goroutine that renews it until done.
type session struct {
	id    controller.SessionID
	done  chan struct{}
	close func()
}

func (s *session) ID() controller.SessionID { return s.id }

func (s *session) Done() <-chan struct{} { return s.done }

func (s *session) Close() error {
	s.close()
	return nil
}

// Start keeps g alive until the session that it returns is closed or lost.
func (s *Sessions) Start(g Grant) (controller.Session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, controller.ErrStoreClosed
	}
	renewing, stop := context.WithCancel(context.Background())
	opened := &session{id: g.ID, done: make(chan struct{})}
	opened.close = sync.OnceFunc(func() {
		stop()
		<-opened.done
		ctx, cancel := context.WithTimeout(context.Background(), EndTimeout)
		defer cancel()
		g.End(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, g.ID)
	})
	if s.open == nil {
		s.open = map[controller.SessionID]*session{}
	}
	s.open[g.ID] = opened
	go func() {
		defer close(opened.done)
		Keep(renewing, g.Asked, g.Timeout, g.Renew)
	}()
	return opened, nil
}

// Live reports whether id is one of these sessions, and has not ended.
func (s *Sessions) Live(id controller.SessionID) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	session, ok := s.open[id]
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

// IDs returns the sessions that have not been closed.
func (s *Sessions) IDs() []controller.SessionID {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.open))
}

// Close closes every session at once, and refuses more.
func (s *Sessions) Close() {
	var closing sync.WaitGroup
	s.mu.Lock()
	s.closed = true
	for _, session := range s.open {
		closing.Go(session.close)
	}
	s.mu.Unlock()
	closing.Wait()
}
