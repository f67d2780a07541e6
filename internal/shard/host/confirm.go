package host

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/shard"
)

// Confirming leadership
//
// Goal: no reply comes from a coordinator that had been replaced before the request arrived.
//
// The journal's Confirm proves that, but only for the moment at which it was called, and it may
// cost a round trip to other brokers. So calls are batched. Each partition makes one at a time.
// A request cannot use the call in progress, which may have begun before the request arrived.
// It joins the next one, which all the requests that arrive in the meantime share.

// A ConfirmingJournal is a [Journal] that another coordinator can take over unnoticed. The public
// coordinator.ConfirmingJournal has the same methods, and states their contract.
type ConfirmingJournal interface {
	Journal
	Confirm(ctx context.Context) error
}

// A confirmer makes a partition's calls of Confirm, one at a time.
type confirmer struct {
	journal           ConfirmingJournal
	timeout           time.Duration
	errNotCoordinator error
	// wake tells the goroutine that next is no longer nil.
	wake chan struct{}
	// stopped is closed when the partition is unloaded.
	stopped <-chan struct{}

	mu   sync.Mutex
	next *confirmCall // the call that new requests join; nil until one asks
}

// A confirmCall is one call of Confirm. Its err is set before done is closed.
type confirmCall struct {
	done chan struct{}
	err  error
}

// run makes the calls until ctx ends.
func (c *confirmer) run(ctx context.Context) {
	for {
		select {
		case <-c.wake:
		case <-ctx.Done():
			return
		}
		c.mu.Lock()
		call := c.next
		c.next = nil
		c.mu.Unlock()
		call.err = c.confirm(ctx)
		close(call.done)
	}
}

func (c *confirmer) confirm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	err := guard.Call("Journal.Confirm", func() error { return c.journal.Confirm(ctx) })
	switch {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return c.timedOut()
	}
	return fmt.Errorf("%w: its journal did not confirm it: %w", c.errNotCoordinator, err)
}

func (c *confirmer) timedOut() error {
	return fmt.Errorf("%w: it could not confirm within %v that it is still the coordinator", shard.ErrUnavailable, c.timeout)
}

// A confirmation is one request's wait for a call. The zero value has nothing to wait for.
type confirmation struct {
	confirmer *confirmer
	call      *confirmCall
	deadline  time.Time
}

// begin asks for a call that starts after now. A nil confirmer needs none.
func (c *confirmer) begin() confirmation {
	if c == nil {
		return confirmation{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next == nil {
		c.next = &confirmCall{done: make(chan struct{})}
		c.wake <- struct{}{} // never blocks: run empties the channel before it clears next
	}
	return confirmation{c, c.next, time.Now().Add(c.timeout)}
}

func (c confirmation) wait(ctx context.Context) error {
	if c.call == nil {
		return nil
	}
	select {
	case <-c.call.done: // even if the deadline has passed since
		return c.call.err
	default:
	}
	timer := time.NewTimer(time.Until(c.deadline))
	defer timer.Stop()
	select {
	case <-c.call.done:
		return c.call.err
	case <-timer.C:
		return c.confirmer.timedOut()
	case <-c.confirmer.stopped:
		return c.confirmer.errNotCoordinator
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sharedConfirmationsKey is the context key of the confirmations that ShareConfirmation began.
type sharedConfirmationsKey[M Machine] struct{}

// ShareConfirmation begins a confirmation of every partition, and returns a context with which
// calls use those in place of their own. It is for the calls that answer one client request.
func (h *Host[M]) ShareConfirmation(ctx context.Context) context.Context {
	if ctx.Value(sharedConfirmationsKey[M]{}) != nil {
		return ctx
	}
	begun := map[*partition[M]]confirmation{}
	for _, p := range h.partitions() {
		begun[p] = p.confirmer.begin()
	}
	return context.WithValue(ctx, sharedConfirmationsKey[M]{}, begun)
}

// Confirm returns nil once this host is confirmed as the coordinator of key, even if the
// partition is still being replayed.
func (h *Host[M]) Confirm(ctx context.Context, key string) error {
	p, err := h.partitionOf(key)
	if err != nil {
		return err
	}
	return p.confirm(ctx)
}

// confirm returns nil once the partition is known to have been ours when the request arrived.
func (p *partition[M]) confirm(ctx context.Context) error {
	shared, _ := ctx.Value(sharedConfirmationsKey[M]{}).(map[*partition[M]]confirmation)
	if begun, ok := shared[p]; ok {
		return begun.wait(ctx)
	}
	return p.confirmer.begin().wait(ctx)
}
