package coordinator

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// A ConfirmingJournal is a [Journal] that another coordinator can take over without this one
// hearing of it, as a replicated one is. The coordinator then gives no answer, not even to a
// read, until the journal has confirmed that it is still the writer. Implementing it is optional.
type ConfirmingJournal interface {
	Journal
	// Confirm returns nil only if no other coordinator had taken over when it was called.
	// It returns early if its context ends. Calls do not overlap each other, but may
	// overlap those of Replay and Append. Requests that wait together share one.
	Confirm(ctx context.Context) error
}

// A confirmer makes a partition's calls of Confirm, one at a time. A call that is under way
// may have begun before a request arrived, so a request waits for the next.
type confirmer struct {
	journal ConfirmingJournal
	timeout time.Duration
	// wake tells the goroutine that next is no longer nil.
	wake chan struct{}
	// stopped is closed when the partition is unloaded.
	stopped <-chan struct{}

	mu   sync.Mutex
	next *confirmCall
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
	return fmt.Errorf("%w: its journal did not confirm it: %w", ErrNotCoordinator, err)
}

func (c *confirmer) timedOut() error {
	return fmt.Errorf("%w: it could not confirm within %v that it is still the coordinator", ErrUnavailable, c.timeout)
}

// A confirmation is a request's share in a call. The zero value has nothing to wait for.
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
		c.wake <- struct{}{} // has room: run empties it before it clears next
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
		return ErrNotCoordinator
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sharedConfirmations is the key of a context's confirmations, by partition.
type sharedConfirmations struct{}

// ShareConfirmation returns a context for the calls that answer one request about many groups.
// Where each would wait for a [ConfirmingJournal] in turn, they all share one confirmation of
// each partition, which begins now. Their answers are then at least as new as this call rather
// than their own, so do not keep the context for a later request.
func (c *Coordinator) ShareConfirmation(ctx context.Context) context.Context {
	if ctx.Value(sharedConfirmations{}) != nil {
		return ctx
	}
	begun := map[*partition]confirmation{}
	for _, p := range c.partitions() {
		begun[p] = p.confirmer.begin()
	}
	return context.WithValue(ctx, sharedConfirmations{}, begun)
}

// confirm returns nil once the partition is known to have been ours when the request arrived.
func (p *partition) confirm(ctx context.Context) error {
	shared, _ := ctx.Value(sharedConfirmations{}).(map[*partition]confirmation)
	if begun, ok := shared[p]; ok {
		return begun.wait(ctx)
	}
	return p.confirmer.begin().wait(ctx)
}
