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
const holderWaitSessions = 3

// idInUseError means that another process has registered the broker id. It may be a second broker
// that is alive. It may also be a leftover of this broker: from before its disk was replaced, or in
// the snapshot from which the store was restored. Only waiting for the session to expire tells
// which.
type idInUseError struct {
	id        brokerkit.BrokerID
	addr      string
	directory string
}

func (e *idInUseError) Error() string {
	return fmt.Sprintf("%v: the broker at %q is registered as %d with %s", ErrDuplicateID, e.addr, e.id, e.directory)
}

func (e *idInUseError) Unwrap() error { return ErrDuplicateID }

func (e *idInUseError) interrupted(ctx context.Context) error {
	return fmt.Errorf("%w, and the wait for its session to expire was cut short: %w", e, context.Cause(ctx))
}

// registerFirst makes the node's first registration. Unlike registerAgain, it gives up on a store
// that keeps failing.
func (m *member) registerFirst(ctx context.Context) (*registration, error) {
	return m.retryWhileIDInUse(ctx, func() (reg *registration, err error) {
		err = retryBriefly(ctx, func() (err error) {
			reg, err = m.register(ctx)
			return err
		})
		return reg, err
	})
}

// registerAgain retries through an outage of any length. It returns nil if the node stops.
func (m *member) registerAgain() *registration {
	backoff := newBackoff()
	for try := 1; ; try++ {
		reg, err := m.retryWhileIDInUse(m.ctx, func() (*registration, error) { return m.register(m.ctx) })
		switch {
		case err == nil:
			return reg
		case m.ctx.Err() != nil:
			return nil
		case isPermanent(err):
			m.stop(fmt.Errorf("controller: register broker %d again: %w", m.cfg.ID, err))
		case try == 1:
			m.log.Warn("cannot register; leaders keep serving meanwhile", "error", err)
		}
		m.routes.recordFailure(err)
		if !backoff.Wait(m.ctx, nil) {
			return nil
		}
	}
}

// retryWhileIDInUse calls register again for as long as another process holds the id. It gives up
// once a dead holder's session must have expired.
func (m *member) retryWhileIDInUse(ctx context.Context, register func() (*registration, error)) (*registration, error) {
	var (
		held       *idInUseError
		lastAnswer time.Time
		until      time.Time
		limit      = holderWaitSessions * m.sessionTimeout
	)
	backoff := newBackoff()
	backoff.Max = min(backoff.Max, m.sessionTimeout/8)
	for {
		reg, err := register()
		now := time.Now()
		switch {
		case err != nil && held != nil && ctx.Err() != nil:
			return nil, held.interrupted(ctx)
		case !errors.As(err, &held):
			return reg, err
		case until.IsZero():
			until = now.Add(limit)
			m.log.Warn("this broker's id is registered by another process; waiting for that session to expire",
				"id", held.id, "registered_addr", held.addr, "registered_with", held.directory, "at_most", limit)
		case now.Sub(lastAnswer) > backoff.Max+m.sessionTimeout/4:
			// The store was away, or this process was paused, and with it perhaps its Raft voter. No
			// session need have expired meanwhile, and each may have its whole timeout again.
			until = now.Add(limit)
		case !now.Before(until):
			return nil, fmt.Errorf("%w, and is still alive after %v: give each broker its own id", held, limit)
		}
		lastAnswer = now
		if !backoff.Wait(ctx, nil) {
			return nil, held.interrupted(ctx)
		}
	}
}
