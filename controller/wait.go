package controller

import (
	"context"
	"sync"
	"time"
)

const (
	minPause = 5 * time.Millisecond
	maxPause = 500 * time.Millisecond
	// storeTimeout bounds one exchange with the store, however large.
	storeTimeout = time.Minute
)

// backoff is the last pause between tries, or zero.
type backoff time.Duration

// wait pauses for longer than last time, unless wake is ready first. It reports
// whether ctx is still alive.
func (b *backoff) wait(ctx context.Context, wake <-chan struct{}) bool {
	*b = backoff(min(max(2*time.Duration(*b), minPause), maxPause))
	select {
	case <-time.After(time.Duration(*b)):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// signal fills a channel that has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// A broadcast wakes all who wait for the next change. The zero value is ready.
type broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

// changed returns a channel that the next announcement closes. Take it before
// looking at what it stands for.
func (b *broadcast) changed() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

func (b *broadcast) announce() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// until waits for done to hold, asking again after each announcement.
func (b *broadcast) until(ctx context.Context, done func() bool) error {
	for {
		changed := b.changed()
		if done() {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
