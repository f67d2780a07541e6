package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
)

// holderWaitSessions is how many session timeouts a broker waits for another process's registration
// of its id to expire. One is too few, since a store renews every session when it elects a leader.
const holderSessions = 3

// idInUseError means that another process has registered the broker id. It may be a second broker
// that is alive. It may also be a leftover of this broker: from before its disk was replaced, or in
// the snapshot from which the store was restored. Only waiting for the session to expire tells
// which.
type heldError struct {
	id        brokerkit.BrokerID
	addr      string
	directory string
}

func (e *heldError) Error() string {
	return fmt.Sprintf("%v: the broker at %q is registered as %d with %s", ErrDuplicateID, e.addr, e.id, e.directory)
}

func (e *heldError) Unwrap() error { return ErrDuplicateID }

func (e *heldError) cutShort(ctx context.Context) error {
	return fmt.Errorf("%w, and the wait for its session to expire was cut short: %w", e, context.Cause(ctx))
}

// registerFirst makes the node's first registration. Unlike registerAgain, it gives up on a store
// that keeps failing.
func (m *member) registerFirst(ctx context.Context) (*life, error) {
	return m.outlastHolder(ctx, func() (reg *life, err error) {
		err = persist(ctx, func() (err error) {
			reg, err = m.register(ctx)
			return err
		})
		return reg, err
	})
}

// registerAgain retries through an outage of any length. It returns nil if the node stops.
func (m *member) registerAgain() *life {
	backoff := newBackoff()
	for try := 1; ; try++ {
		reg, err := m.outlastHolder(m.alive, func() (*life, error) { return m.register(m.alive) })
		switch {
		case err == nil:
			return reg
		case m.alive.Err() != nil:
			return nil
		case refusesForGood(err):
			m.stop(fmt.Errorf("controller: register broker %d again: %w", m.cfg.ID, err))
		case try == 1:
			m.log.Warn("cannot register; leaders keep serving meanwhile", "error", err)
		}
		m.routes.note(err)
		if !backoff.Wait(m.alive, nil) {
			return nil
		}
	}
}

// retryWhileIDInUse calls register again for as long as another process holds the id. It gives up
// once a dead holder's session must have expired.
func (m *member) outlastHolder(ctx context.Context, register func() (*life, error)) (*life, error) {
	var (
		held  *heldError
		until time.Time
		limit = holderSessions * m.sessionTimeout
	)
	backoff := newBackoff()
	for {
		reg, err := register()
		switch {
		case err != nil && held != nil && ctx.Err() != nil:
			return nil, held.cutShort(ctx)
		case !errors.As(err, &held):
			return reg, err
		case until.IsZero():
			until = time.Now().Add(limit)
			m.log.Warn("this broker's id is registered by another process; waiting for that session to expire",
				"id", held.id, "registered_addr", held.addr, "registered_with", held.directory, "at_most", limit)
		case !time.Now().Before(until):
			return nil, fmt.Errorf("%w, and is still alive after %v: give each broker its own id", held, limit)
		}
		if !backoff.Wait(ctx, nil) {
			return nil, held.cutShort(ctx)
		}
	}
}
