package controller

import (
	"context"
	"sync"
)

// A broadcast wakes all who wait for the next change. The zero value is ready.
type broadcast struct {
	mu   sync.Mutex
	next chan struct{}
}

// changed returns a channel that the next notifyAll closes. Call it before reading the state that
// it guards, so that no change is missed.
func (b *broadcast) changed() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = make(chan struct{})
	}
	return b.next
}

func (b *broadcast) notifyAll() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != nil {
		close(b.next)
		b.next = nil
	}
}

// waitUntil waits for done to return true, and calls it again after each notifyAll.
func (b *broadcast) waitUntil(ctx context.Context, done func() bool) error {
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
