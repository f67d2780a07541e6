package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
)

// holderSessions is how many session timeouts a broker waits for another directory's
// registration to expire. One is too few: a store that elects a leader renews every session.
const holderSessions = 3

// heldError means that another process has registered the id. That is either a second broker,
// or this one in a life that has ended: before its disk was replaced, or in a snapshot from
// which the store was restored. Only waiting tells which.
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

// registerFirst begins the node's first life.
func (m *member) registerFirst(ctx context.Context) (*life, error) {
	return m.outlastHolder(ctx, func() (l *life, err error) {
		err = persist(ctx, func() (err error) {
			l, err = m.register(ctx)
			return err
		})
		return l, err
	})
}

// outlastHolder calls register until the session of a dead holder of the id must have expired.
func (m *member) outlastHolder(ctx context.Context, register func() (*life, error)) (*life, error) {
	var (
		held  *heldError
		until time.Time
		limit = holderSessions * m.sessionTimeout
	)
	backoff := newBackoff()
	for {
		l, err := register()
		switch {
		case err != nil && held != nil && ctx.Err() != nil:
			return nil, held.cutShort(ctx)
		case !errors.As(err, &held):
			return l, err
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
