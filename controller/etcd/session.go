package etcd

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/lease"
)

// revokeTimeout bounds closing a session.
const revokeTimeout = 2 * time.Second

// session is a lease, and the goroutine that renews it until done.
type session struct {
	store *Store
	lease clientv3.LeaseID
	stop  context.CancelFunc
	done  chan struct{}

	revoked atomic.Bool
}

// OpenSession implements [controller.Store]. The timeout is rounded up to whole
// seconds, and the server raises it to its minimum, by default two.
func (s *Store) OpenSession(ctx context.Context, timeout time.Duration) (controller.Session, error) {
	if timeout <= 0 {
		return nil, fmt.Errorf("etcd: session timeout %v is not positive", timeout)
	}
	asked := time.Now()
	var grant *clientv3.LeaseGrantResponse
	err := s.request(ctx, "grant a lease", func(ctx context.Context) (err error) {
		grant, err = s.client.Grant(ctx, int64((timeout-1)/time.Second)+1)
		return err
	})
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions == nil {
		return nil, controller.ErrStoreClosed
	}
	life, stop := context.WithCancel(s.alive)
	opened := &session{store: s, lease: grant.ID, stop: stop, done: make(chan struct{})}
	s.sessions[opened.ID()] = opened
	go func() {
		defer close(opened.done)
		lease.Keep(life, asked, time.Duration(grant.TTL)*time.Second, opened.renew)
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

func (s *session) renew(ctx context.Context) error {
	_, err := s.store.client.KeepAliveOnce(clientv3.WithRequireLeader(ctx), s.lease)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return controller.ErrSessionLost
	}
	return err
}

func (s *session) ID() controller.SessionID { return controller.SessionID(s.lease) }

func (s *session) Done() <-chan struct{} { return s.done }

func (s *session) Close() error {
	s.stop()
	<-s.done
	s.store.mu.Lock()
	delete(s.store.sessions, s.ID())
	s.store.mu.Unlock()

	if !s.revoked.Swap(true) {
		ctx, cancel := context.WithTimeout(context.Background(), revokeTimeout)
		defer cancel()
		_, _ = s.store.client.Revoke(ctx, s.lease) // failing that, it expires
	}
	return nil
}
