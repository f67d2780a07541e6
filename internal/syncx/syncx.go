// Package syncx has the few helpers for channels, timers and contexts that several packages need.
// All of them wait on channels, so they work under testing/synctest.
package syncx

import (
	"context"
	"time"
)

// Signal wakes whoever waits on a channel with room for one value. It never blocks, and signals
// that are sent before the first is received count as one.
func Signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// ClearSignal takes back a signal that nobody has received.
func ClearSignal(ch <-chan struct{}) {
	select {
	case <-ch:
	default:
	}
}

// Sleep waits for d, or until ctx ends. It reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	return sleep(ctx, d, nil)
}

func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Backoff gives the pauses between retries. The first is Min, and each is twice the last, up to Max.
type Backoff struct {
	Min, Max time.Duration
	last     time.Duration
}

// Next returns the next pause.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, b.Min), b.Max)
	return b.last
}

// Reset is for after a success: the next pause is Min again.
func (b *Backoff) Reset() { b.last = 0 }

// Wait sleeps for the next pause, or until wake is ready, which may be nil.
// It reports whether ctx is still alive.
func (b *Backoff) Wait(ctx context.Context, wake <-chan struct{}) bool {
	return sleep(ctx, b.Next(), wake)
}

// JoinContext returns a context with ctx's values that ends when either ctx or other does,
// and with the same cause.
func JoinContext(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other)) // AfterFunc would do so only later, on another goroutine
	}
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}
