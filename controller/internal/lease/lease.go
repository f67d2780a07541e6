// Package lease keeps a session on a remote server alive, and decides by the local clock when it is
// lost. A client that is cut off hears nothing of its expiry until it reaches a server again, and
// by then another broker may have taken over its work.
//
// The server counts a session's timeout from when a renewal arrives. This package counts it from
// when that renewal was sent, which is earlier. So with the same timeout, the client gives the
// session up first.
package lease

import (
	"context"
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Keep calls renew several times in each timeout. It returns when ctx ends, when
// renew returns [controller.ErrSessionLost], or a timeout after the start of the
// last renewal that succeeded. The session was granted no earlier than granted.
func Keep(ctx context.Context, granted time.Time, timeout time.Duration, renew func(context.Context) error) {
	renewInterval := timeout / 6
	retryInterval := timeout / 50
	deadline := granted.Add(timeout)
	pause := renewInterval
	for syncx.Sleep(ctx, min(pause, time.Until(deadline))) {
		start := time.Now()
		if !start.Before(deadline) {
			return
		}
		// An attempt ends early enough that another server can still be asked.
		attempt, cancel := context.WithTimeout(ctx, min(timeout/2, deadline.Sub(start)))
		err := renew(attempt)
		cancel()
		switch {
		case err == nil:
			deadline = start.Add(timeout)
			pause = renewInterval
		case errors.Is(err, controller.ErrSessionLost):
			return
		default:
			pause = retryInterval
		}
	}
}
