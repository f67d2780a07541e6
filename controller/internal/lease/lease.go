// Package lease keeps a session on a remote server alive, and decides by its own
// clock when it is lost. A client that is cut off hears nothing of its expiry
// until it reaches a server again, which is too late.
package lease

import (
	"context"
	"errors"
	"time"

	"github.com/brokerkit/brokerkit/controller"
)

// Keep calls renew several times in each timeout. It returns when ctx ends, when
// renew returns [controller.ErrSessionLost], or a timeout after the start of the
// last renewal that succeeded. The session was granted no earlier than granted.
func Keep(ctx context.Context, granted time.Time, timeout time.Duration, renew func(context.Context) error) {
	deadline, pause := granted.Add(timeout), timeout/6
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(pause, time.Until(deadline))):
		}
		start := time.Now()
		if !start.Before(deadline) {
			return
		}
		// A try ends early enough that another server can still be asked.
		try, cancel := context.WithTimeout(ctx, min(timeout/2, deadline.Sub(start)))
		err := renew(try)
		cancel()
		switch {
		case err == nil:
			deadline, pause = start.Add(timeout), timeout/6
		case errors.Is(err, controller.ErrSessionLost):
			return
		default:
			pause = timeout / 50
		}
	}
}
