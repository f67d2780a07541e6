package fakecluster

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

// ErrCut is the error of a store call on a link that is cut.
var ErrCut = errors.New("the store is unreachable")

// A Link is one broker's connection to the store, which a test can cut.
type Link struct {
	controller.Store

	mu sync.Mutex
	// healed is nil unless the link is cut.
	healed     chan struct{}
	dropEvents bool
	sessions   []*session
	onCommit   func(txn controller.Txn, commit func() error) error
}

func newLink(store controller.Store) *Link { return &Link{Store: store} }

// Cut fails every call and holds back every watch, until [Link.Heal].
func (l *Link) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.healed == nil {
		l.healed = make(chan struct{})
	}
}

// Heal undoes [Link.Cut].
func (l *Link) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.healed != nil {
		close(l.healed)
		l.healed = nil
	}
}

// DropWatchEvents drops the events of every watch from now on.
func (l *Link) DropWatchEvents() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dropEvents = true
}

// OnCommit passes every later commit through f. Nil stops that.
func (l *Link) OnCommit(f func(txn controller.Txn, commit func() error) error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.onCommit = f
}

// LoseSessions tells the broker that its sessions have ended, while they stay alive in the store.
func (l *Link) LoseSessions() {
	for _, s := range l.opened() {
		s.lose()
	}
}

// ExpireSessions ends the broker's sessions in the store, without telling the broker.
func (l *Link) ExpireSessions() {
	for _, s := range l.opened() {
		s.unaware.Store(true)
		_ = s.Session.Close()
	}
}

func (l *Link) opened() []*session {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sessions
}

func (l *Link) isCut() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.healed != nil
}

// Get implements [controller.Store].
func (l *Link) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	if l.isCut() {
		return nil, ErrCut
	}
	return l.Store.Get(ctx, keys...)
}

// List implements [controller.Store].
func (l *Link) List(ctx context.Context, key string) ([]controller.Entry, error) {
	if l.isCut() {
		return nil, ErrCut
	}
	return l.Store.List(ctx, key)
}

// Commit implements [controller.Store].
func (l *Link) Commit(ctx context.Context, txn controller.Txn) (versions []controller.Version, err error) {
	commit := func() (err error) {
		if l.isCut() {
			return ErrCut
		}
		versions, err = l.Store.Commit(ctx, txn)
		return err
	}
	l.mu.Lock()
	hook := l.onCommit
	l.mu.Unlock()
	if hook == nil {
		err = commit()
	} else {
		err = hook(txn, commit)
	}
	return versions, err
}

// Watch implements [controller.Store]. What was held back is reported as a resync.
func (l *Link) Watch(ctx context.Context, key string, changed func(controller.WatchEvent)) error {
	return l.Store.Watch(ctx, key, func(event controller.WatchEvent) {
		l.mu.Lock()
		healed := l.healed
		dropEvents := l.dropEvents
		l.mu.Unlock()
		if healed != nil {
			select {
			case <-healed:
				event = controller.WatchEvent{Resync: true}
			case <-ctx.Done():
				return
			}
		}
		if !dropEvents {
			changed(event)
		}
	})
}

// OpenSession implements [controller.Store].
func (l *Link) OpenSession(ctx context.Context, timeout time.Duration) (controller.Session, error) {
	if l.isCut() {
		return nil, ErrCut
	}
	inner, err := l.Store.OpenSession(ctx, timeout)
	if err != nil {
		return nil, err
	}
	s := &session{Session: inner, link: l, done: make(chan struct{})}
	s.lose = sync.OnceFunc(func() { close(s.done) })
	go func() { // the test's end expires every session
		<-inner.Done()
		if !s.unaware.Load() {
			s.lose()
		}
	}()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sessions = append(l.sessions, s)
	return s, nil
}

type session struct {
	controller.Session
	link *Link
	done chan struct{}
	lose func()
	// unaware is set if the broker is not to learn that the session has ended.
	unaware atomic.Bool
}

func (s *session) Done() <-chan struct{} { return s.done }

func (s *session) Close() error {
	s.lose()
	if s.link.isCut() {
		return nil
	}
	return s.Session.Close()
}
