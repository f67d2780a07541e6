package replica

import (
	"context"
	"errors"
)

// waiter is a goroutine that waits for something to become true of a partition.
type waiter struct {
	// outcome is called under the partition's lock, after every event.
	outcome func() (done bool, err error)
	result  chan error
}

func (w *waiter) releaseLocked() bool {
	done, err := w.outcome()
	if done {
		w.result <- err
	}
	return done
}

// await waits until outcome reports that it is done, or ctx ends. outcome is called under the
// partition's lock.
func (p *Partition) await(ctx context.Context, outcome func() (bool, error)) error {
	p.mu.Lock()
	done, err := outcome()
	if !done {
		w := &waiter{outcome, make(chan error, 1)}
		p.waiters = append(p.waiters, w)
		p.mu.Unlock()
		select {
		case err = <-w.result:
			if err == nil {
				return nil
			}
			p.mu.Lock()
		case <-ctx.Done():
			p.mu.Lock()
			p.waiters = removeOne(p.waiters, w)
			err = ctx.Err()
		}
	}
	defer p.mu.Unlock()
	if errors.Is(err, ErrNotLeader) && p.storageErr != nil {
		err = storageError{p.storageErr}
	}
	return p.wrap(err)
}
