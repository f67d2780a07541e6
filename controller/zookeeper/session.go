package zookeeper

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
)

// Sessions. Ephemeral znodes belong to the ZooKeeper session that created them, so each
// controller.Session has its own connection, and a commit that names it is sent there.
//
// The client's pings keep the session alive, but they do not show that it is: a server that is cut
// off from the ensemble's leader may still answer them. So package lease confirms the session with
// a sync, which goes through the leader, and ends it by the local clock if none succeeds for a
// timeout. A session that has ended is never resumed.

// The client takes whole milliseconds in 32 bits, and divides them to pace its pings.
const (
	minSessionTimeout = 100 * time.Millisecond
	maxSessionTimeout = math.MaxInt32 * time.Millisecond
)

// session is a connection, and the goroutine that confirms it until it ends.
type session struct {
	store   *Store
	id      controller.SessionID
	conn    *conn
	stopped chan struct{} // closed once conn has been closed
}

// OpenSession implements [controller.Store]. The server holds the timeout to
// between its minSessionTimeout and maxSessionTimeout, by default 2 and 20 ticks.
func (s *Store) OpenSession(ctx context.Context, timeout time.Duration) (controller.Session, error) {
	if timeout <= 0 {
		return nil, fmt.Errorf("zookeeper: session timeout %v is not positive", timeout)
	}
	if err := context.Cause(s.shared.alive); err != nil {
		return nil, err
	}
	timeout = min(max(timeout, minSessionTimeout), maxSessionTimeout)
	ctx, cancel := context.WithTimeout(ctx, reconnectWait)
	defer cancel()
	defer context.AfterFunc(s.shared.alive, cancel)()
	c, err := connect(ctx, s.cfg, timeout, nil)
	if err != nil {
		return nil, err
	}
	opened := &session{store: s, id: controller.SessionID(c.zk.SessionID()), conn: c, stopped: make(chan struct{})}
	go func() {
		defer close(opened.stopped)
		lease.Keep(c.alive, time.Now(), timeout, opened.confirm)
		c.close(controller.ErrSessionLost)
	}()

	s.mu.Lock()
	closed := s.sessions == nil
	if !closed {
		s.sessions[opened.id] = opened
	}
	s.mu.Unlock()
	if closed {
		_ = opened.Close()
		return nil, controller.ErrStoreClosed
	}
	return opened, nil
}

// connOf returns the connection on which to commit for a session, or for none.
func (s *Store) connOf(id controller.SessionID) (*conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session, ok := s.sessions[id]
	switch {
	case s.sessions == nil:
		return nil, controller.ErrStoreClosed
	case id == 0:
		return s.shared, nil
	case !ok:
		return nil, controller.ErrSessionLost
	}
	return session.conn, nil
}

// confirm makes a request that only the ensemble's leader can answer.
func (s *session) confirm(ctx context.Context) error {
	_, err := call(ctx, s.conn, "confirm the session", func(_ context.Context, c *zk.Conn) (struct{}, error) {
		return struct{}{}, syncWithLeader(c)
	})
	return err
}

func (s *session) ID() controller.SessionID { return s.id }

func (s *session) Done() <-chan struct{} { return s.conn.alive.Done() }

func (s *session) Close() error {
	s.conn.end(controller.ErrSessionLost)
	<-s.stopped
	s.store.mu.Lock()
	defer s.store.mu.Unlock()
	delete(s.store.sessions, s.id)
	return nil
}
