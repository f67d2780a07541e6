package brokertest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

// electionKey is the ephemeral key whose owner is the controller.
const electionKey = "/controller"

var (
	errUnreachable           = errors.New("brokertest: the store is unreachable")
	errOtherControllerForced = errors.New("brokertest: another broker is to be the controller")
)

// A storeLink is the cluster's store as one process of a broker sees it. Its calls fail while the link to
// the store is cut, and once the process is dead.
type storeLink struct {
	cluster *cluster
	process *process
}

func (s *storeLink) upLocked() bool {
	return !s.process.dead && !s.cluster.cuts[linkOf(Store, s.process.node.id)]
}

// check returns an error while the link is down, and a channel that tells when to ask again.
func (s *storeLink) check() (changed <-chan struct{}, err error) {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	if !s.upLocked() {
		err = errUnreachable
	}
	return s.cluster.changed, err
}

func (s *storeLink) Limits() controller.Limits { return s.cluster.store.Limits() }

func (s *storeLink) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	if _, err := s.check(); err != nil {
		return nil, err
	}
	return s.cluster.store.Get(ctx, keys...)
}

func (s *storeLink) List(ctx context.Context, key string) ([]controller.Entry, error) {
	if _, err := s.check(); err != nil {
		return nil, err
	}
	return s.cluster.store.List(ctx, key)
}

func (s *storeLink) Commit(ctx context.Context, txn controller.Txn) ([]controller.Version, error) {
	c := s.cluster
	c.mu.Lock()
	defer c.mu.Unlock() // so that nothing is written once a crash or a cut has returned
	claims := func(w controller.Write) bool { return w.Key == electionKey && !w.Delete }
	switch {
	case !s.upLocked():
		return nil, errUnreachable
	case c.forcedController != 0 && c.forcedController != s.process.node.id && slices.ContainsFunc(txn.Then, claims):
		return nil, errOtherControllerForced
	}
	return c.store.Commit(ctx, txn)
}

// Watch delays each event until the link is up.
func (s *storeLink) Watch(ctx context.Context, key string, changed func(controller.WatchEvent)) error {
	return s.cluster.store.Watch(ctx, key, func(event controller.WatchEvent) {
		for again, err := s.check(); err != nil; again, err = s.check() {
			select {
			case <-again:
			case <-ctx.Done():
				return
			}
		}
		changed(event)
	})
}

func (s *storeLink) OpenSession(ctx context.Context, timeout time.Duration) (controller.Session, error) {
	s.cluster.mu.Lock()
	defer s.cluster.mu.Unlock()
	if !s.upLocked() {
		return nil, errUnreachable
	}
	inner, err := s.cluster.store.OpenSession(ctx, timeout)
	if err != nil {
		return nil, err
	}
	opened := &session{Session: inner, link: s, timeout: timeout}
	opened.end = sync.OnceFunc(func() {
		s.cluster.mu.Lock()
		defer s.cluster.mu.Unlock()
		opened.stopTimerLocked()
		delete(s.process.node.sessions, opened)
		_ = inner.Close() // In memory, it cannot fail.
	})
	s.process.node.sessions[opened] = struct{}{}
	return opened, nil
}

// A session is a store session that expires once its link has been down for its timeout.
type session struct {
	controller.Session
	link    *storeLink
	timeout time.Duration
	expiry  *time.Timer // set while the link is down
	end     func()
}

// updateExpiryLocked starts the session's expiry timer if its link is down, and stops it if the link is
// up.
func (s *session) updateExpiryLocked() {
	if s.link.upLocked() {
		s.stopTimerLocked()
	} else if s.expiry == nil {
		s.expiry = time.AfterFunc(s.timeout, s.end)
	}
}

func (s *session) stopTimerLocked() {
	if s.expiry != nil {
		s.expiry.Stop()
		s.expiry = nil
	}
}

// Close leaves the session to expire if the store cannot be told.
func (s *session) Close() error {
	if _, err := s.link.check(); err == nil {
		s.end()
	}
	return nil
}

func (c *cluster) endSessions(n *node) {
	c.mu.Lock()
	sessions := slices.Collect(maps.Keys(n.sessions))
	c.mu.Unlock()
	for _, s := range sessions {
		s.end()
	}
}
