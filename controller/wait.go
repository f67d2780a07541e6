package controller

import (
	"context"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	minPause = 5 * time.Millisecond
	maxPause = 500 * time.Millisecond
	// storeTimeout bounds one exchange with the store, however large.
	storeTimeout = time.Minute
)

// newBackoff returns the pauses between this package's retries.
func newBackoff() *syncx.Backoff { return &syncx.Backoff{Min: minPause, Max: maxPause} }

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
