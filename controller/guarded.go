package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// guardedStore wraps the user's store, and turns a panic or a result of the wrong length into an
// error. Callers treat it like an outage: the call may have taken effect.
type guardedStore struct {
	store Store
}

func (s guardedStore) Get(ctx context.Context, keys ...string) (entries []Entry, err error) {
	defer guard.Recover(&err, "Store.Get")
	entries, err = s.store.Get(ctx, keys...)
	if err == nil && len(entries) != len(keys) {
		return nil, fmt.Errorf("the store gave %d entries for %d keys", len(entries), len(keys))
	}
	return entries, err
}

func (s guardedStore) List(ctx context.Context, key string) (_ []Entry, err error) {
	defer guard.Recover(&err, "Store.List")
	return s.store.List(ctx, key)
}

func (s guardedStore) Commit(ctx context.Context, txn Txn) (versions []Version, err error) {
	defer guard.Recover(&err, "Store.Commit")
	versions, err = s.store.Commit(ctx, txn)
	if err == nil && len(versions) != len(txn.Then) {
		return nil, fmt.Errorf("the store gave %d versions for %d writes", len(versions), len(txn.Then))
	}
	return versions, err
}

func (s guardedStore) Watch(ctx context.Context, key string, changed func(WatchEvent)) (err error) {
	defer guard.Recover(&err, "Store.Watch")
	return s.store.Watch(ctx, key, changed)
}

func (s guardedStore) OpenSession(ctx context.Context, timeout time.Duration) (_ Session, err error) {
	defer guard.Recover(&err, "Store.OpenSession")
	session, err := s.store.OpenSession(ctx, timeout)
	if err != nil {
		return nil, err
	}
	return guardSession(session)
}

// Limits has no error with which to report a panic, so a node calls it only once, in [New].
func (s guardedStore) Limits() Limits { return s.store.Limits() }

// guardedSession wraps the user's session. It reads ID and Done once, since they cannot return an
// error.
type guardedSession struct {
	session Session
	id      SessionID
	done    <-chan struct{}
}

// guardSession wraps a session. If the session panics, it is closed.
func guardSession(session Session) (Session, error) {
	s := &guardedSession{session: session}
	err := guard.Call("Session", func() error {
		s.id = session.ID()
		s.done = session.Done()
		return nil
	})
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *guardedSession) ID() SessionID { return s.id }

func (s *guardedSession) Done() <-chan struct{} { return s.done }

func (s *guardedSession) Close() (err error) {
	defer guard.Recover(&err, "Session.Close")
	return s.session.Close()
}

// guardedReplicas is the user's [Replicas] and the observers that are told of each update after
// them.
type guardedReplicas struct {
	replicas  Replicas
	observers []Observer
}

// apply passes an update to the replicas and then to each observer. A panic in any of them is an
// error, since their state is then unknown.
func (o guardedReplicas) apply(ctx context.Context, update brokerkit.Update) error {
	if err := guard.Call("Replicas.Apply", func() error { return o.replicas.Apply(ctx, update) }); err != nil {
		return err
	}
	return guard.Call("Observer.Applied", func() error {
		for _, observer := range o.observers {
			observer.Applied(ctx, update)
		}
		return nil
	})
}

// logPanic reports whether err is a hook's panic, which it logs with its stack.
func logPanic(log *slog.Logger, err error) bool {
	panicked := errors.Is(err, guard.ErrPanic)
	if panicked {
		log.Error("a hook of the controller panicked", "error", err)
	}
	return panicked
}
