package log

import "context"

// chanMutex is a mutex that may be held for long. It is a channel so that a wait for it can be
// given up, and so that testing/synctest sees the wait.
type chanMutex chan struct{}

func newChanMutex() chanMutex { return make(chanMutex, 1) }

func (m chanMutex) Lock() { m <- struct{}{} }

func (m chanMutex) Unlock() { <-m }

// TryLock takes the lock if it is free, and reports whether it did.
func (m chanMutex) TryLock() bool {
	select {
	case m <- struct{}{}:
		return true
	default:
		return false
	}
}

// LockContext takes the lock, unless ctx ends first.
func (m chanMutex) LockContext(ctx context.Context) error {
	select {
	case m <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
