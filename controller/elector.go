package controller

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// An Elector chooses which broker tries to be the controller. It gives the
// cluster only its liveness: each winner raises the controller epoch in the
// [Store], which fences the one before, so two winners at once do no harm.
type Elector interface {
	// Run waits until this broker wins, then calls lead once, with a context that
	// ends when leadership is lost or ctx ends. When lead returns, Run gives
	// leadership up and returns lead's error. It may also fail without having won.
	// The caller campaigns again by calling Run again.
	Run(ctx context.Context, lead func(ctx context.Context) error) error
}

// ElectorFunc makes an [Elector] of a function.
type ElectorFunc func(ctx context.Context, lead func(ctx context.Context) error) error

// Run calls f.
func (f ElectorFunc) Run(ctx context.Context, lead func(ctx context.Context) error) error {
	return f(ctx, lead)
}

const (
	electionKey = controllercore.ControllerKey
	// electionRetry is how long a candidate pauses after an error from the store.
	electionRetry = 250 * time.Millisecond
	// resignTimeout bounds giving the key up. If that fails, the key goes with its session.
	resignTimeout = 2 * time.Second
)

// NewElector returns the elector that a broker uses unless it is given another.
// Candidates race to create the ephemeral key /controller; the losers watch it
// and race again when it goes. The winner leads until its session ends or the
// key is no longer its own, so deleting the key by hand forces an election.
//
// Once session has ended, Run returns [ErrSessionLost].
func NewElector(store Store, session Session, id brokerkit.BrokerID) Elector {
	return &keyElector{store: guardedStore{store}, session: session.ID(), lost: session.Done(), id: id}
}

// keyElector is the elector that [NewElector] returns.
type keyElector struct {
	store   Store
	session SessionID
	lost    <-chan struct{}
	id      brokerkit.BrokerID
}

func (e *keyElector) Run(parent context.Context, lead func(context.Context) error) error {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(nil)

	changed := make(chan struct{}, 1)
	running.Go(func() {
		cancel(e.store.Watch(ctx, electionKey, func(WatchEvent) { syncx.Signal(changed) }))
	})
	running.Go(func() {
		select {
		case <-e.lost:
			cancel(ErrSessionLost)
		case <-ctx.Done():
		}
	})

	// A claim whose reply was lost may have been made, so resign even without a win.
	claimed := false
	defer func() {
		if claimed {
			cancel(nil)
			e.resign(parent)
		}
	}()
	if err := e.watchKeyUntil(ctx, changed, func(holder Entry) (bool, error) {
		// A key with no session was written by hand and would never expire, so it is claimed too.
		if holder.Session != 0 {
			return holder.Session == e.session, nil
		}
		claimed = true
		err := e.claim(ctx, holder.Version)
		if errors.Is(err, ErrConflict) {
			claimed = false
		}
		return err == nil, err
	}); err != nil {
		return err
	}
	claimed = true

	running.Go(func() {
		err := e.watchKeyUntil(ctx, changed, func(holder Entry) (bool, error) { return holder.Session != e.session, nil })
		cancel(cmp.Or(err, errors.New("controller: "+electionKey+" is no longer this broker's")))
	})
	return lead(ctx)
}

// watchKeyUntil reads the election key now, and again after each change or failure, until done
// returns true for it.
func (e *keyElector) watchKeyUntil(ctx context.Context, changed <-chan struct{}, done func(Entry) (bool, error)) error {
	for ctx.Err() == nil {
		entries, err := e.store.Get(ctx, electionKey)
		if err == nil {
			var ok bool
			ok, err = done(entries[0])
			if ok {
				return nil
			}
		}
		var retry <-chan time.Time
		if errors.Is(err, ErrSessionLost) || errors.Is(err, ErrStoreClosed) || errors.Is(err, guard.ErrPanic) {
			return err
		}
		if err != nil {
			retry = time.After(electionRetry)
		}
		select {
		case <-changed:
		case <-retry:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// claim writes the election key, on condition that it still has the given version.
func (e *keyElector) claim(ctx context.Context, over Version) error {
	value := controllercore.EncodeController(e.id, time.Now())
	_, err := e.store.Commit(ctx, Txn{
		If:      []Condition{{Key: electionKey, Version: over}},
		Then:    []Write{{Key: electionKey, Value: value, Ephemeral: true}},
		Session: e.session,
	})
	return err
}

// resign deletes the key if it is ours. Should that fail, the next Run finds
// the key and leads again.
func (e *keyElector) resign(ctx context.Context) {
	select {
	case <-e.lost:
		return
	default:
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), resignTimeout)
	defer cancel()
	entries, err := e.store.Get(ctx, electionKey)
	if err != nil || entries[0].Session != e.session {
		return
	}
	_, _ = e.store.Commit(ctx, Txn{
		If:   []Condition{{Key: electionKey, Version: entries[0].Version}},
		Then: []Write{{Key: electionKey, Delete: true}},
	})
}
