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

// guardedStore is a user's store as our goroutines call it. A panic, or a result of the
// wrong shape, is an error like an outage's: the call may have taken effect.
type guardedStore struct {
	store Store
}

func (s guardedStore) Get(ctx context.Context, keys ...string) (entries []Entry, err error) {
	defer guard.Recover(&err, "Store.Get")
	if entries, err = s.store.Get(ctx, keys...); err == nil && len(entries) != len(keys) {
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
	if versions, err = s.store.Commit(ctx, txn); err == nil && len(versions) != len(txn.Then) {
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

// Limits cannot fail, so a node asks once, in [New].
func (s guardedStore) Limits() Limits { return s.store.Limits() }

type guardedSession struct {
	session Session
	id      SessionID
	done    <-chan struct{}
}

// guardSession closes a session that it cannot use.
func guardSession(session Session) (Session, error) {
	s := &guardedSession{session: session}
	if err := guard.Call("Session", func() error { s.id, s.done = session.ID(), session.Done(); return nil }); err != nil {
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

// observed is replicas and those who hear of their updates.
type observed struct {
	replicas  Replicas
	observers []Observer
}

// apply fails on a panic in either, after which what they hold is unknown.
func (o observed) apply(ctx context.Context, update brokerkit.Update) error {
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
