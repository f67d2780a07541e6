package replica

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// signal wakes whoever waits on a channel with room for one, and never blocks.
func signal(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// unsignal takes back a signal that nobody has received.
func unsignal(ch <-chan struct{}) {
	select {
	case <-ch:
	default:
	}
}

// sleep waits for d, and reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-ctx.Done():
		return false
	}
}

// backoff is the pause before trying again. The zero value follows a success.
type backoff time.Duration

func (b *backoff) next() time.Duration {
	const shortest, longest = 20 * time.Millisecond, time.Second
	*b = backoff(min(max(2*time.Duration(*b), shortest), longest))
	return time.Duration(*b)
}

// inParallel calls f for each item, several at a time so that they share the
// disk's flushes.
func inParallel[T any](items []T, f func(T)) {
	const workers = 16
	var next atomic.Int64
	var running sync.WaitGroup
	for range min(workers, len(items)) {
		running.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
				f(items[i])
			}
		})
	}
	running.Wait()
}
