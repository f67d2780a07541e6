package shard

import (
	"fmt"
	"time"
)

// A waiter is a reply that is held back until an append is committed.
type waiter struct {
	appendNumber uint64
	deadline     time.Time
	done         func(error)
}

// ReplyWith returns a [Write.Done] that replies with result, or with the write's error.
func ReplyWith[T any](reply func(T, error), result T) func(error) {
	return func(err error) {
		if err != nil {
			var none T
			result = none
		}
		reply(result, err)
	}
}

// RefuseWith returns a [Write.Done] that replies with refusal, or with the write's error.
// It is for a refusal, such as "not found", that may rest on uncommitted state.
func RefuseWith[T any](reply func(T, error), refusal error) func(error) {
	return func(err error) {
		if err == nil {
			err = refusal
		}
		var none T
		reply(none, err)
	}
}

// Committed says that the oldest uncommitted append has been committed.
func (r *Runtime[E, C]) Committed() {
	r.committed++
	r.releaseWaiters(nil, func(w waiter) bool { return w.appendNumber <= r.committed })
}

// awaitCommit calls done once everything appended so far is committed.
func (r *Runtime[E, C]) awaitCommit(done func(error)) {
	r.waiters = append(r.waiters, waiter{r.appended, r.now.Add(r.cfg.CommitTimeout), done})
	if len(r.waiters) == 1 {
		r.timers.set(&r.commitTimer, r.waiters[0].deadline)
	}
}

// timeOutWaiters fails the replies whose deadline has passed. Their appends may still commit.
func (r *Runtime[E, C]) timeOutWaiters() {
	err := fmt.Errorf("%w: the journal did not commit within %v", ErrUnavailable, r.cfg.CommitTimeout)
	r.releaseWaiters(err, func(w waiter) bool { return !w.deadline.After(r.now) })
}

// releaseWaiters gives err to the waiters, oldest first, for as long as they are due.
func (r *Runtime[E, C]) releaseWaiters(err error, due func(waiter) bool) {
	for len(r.waiters) > 0 && due(r.waiters[0]) {
		popFront(&r.waiters).done(err)
	}
	if len(r.waiters) == 0 {
		r.timers.stop(&r.commitTimer)
	} else {
		r.timers.set(&r.commitTimer, r.waiters[0].deadline)
	}
}
