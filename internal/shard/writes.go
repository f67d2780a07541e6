package shard

import (
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/log/record"
)

const (
	// RecordOverhead is about how many bytes a batch spends on a record besides its key and value.
	RecordOverhead = 16
	// maxUncommitted bounds the appends, and the replies, that wait on one journal.
	maxUncommitted = 1 << 16
	// maxDivisibleBytes bounds the keys in one append of a divisible write. It is well inside
	// any usual limit on a batch, so that no entity is too large to delete.
	maxDivisibleBytes = 64 << 10
)

// A Write is changes to one entity, and what to do once they are committed.
type Write[E Entity, C any] struct {
	// Entity is nil for one that does not exist. There must then be no changes.
	Entity E
	// Changes go in one append. A write with none waits for the entity's earlier writes.
	Changes []C
	// Divisible lets a long list of deletions go in several appends. Every prefix of
	// Changes must then leave a valid state.
	Divisible bool
	// Done is called exactly once: with nil when the write is committed, or else with
	// [ErrUnavailable], [ErrTooLarge] or the error given to [Runtime.Abandon].
	Done func(error)
}

// Submit queues a write. It is appended, or fails, before the current event ends.
func (r *Runtime[E, C]) Submit(w *Write[E, C]) { r.queue = append(r.queue, w) }

// NextWrite returns the records to append next, or nil. The driver must report
// the outcome to Appended before anything else.
func (r *Runtime[E, C]) NextWrite() []record.Record {
	if r.rewrites.pending() && !r.rewrites.refused {
		return r.nextRewrite()
	}
	for len(r.queue) > 0 {
		w := r.queue[0]
		switch {
		case len(w.Changes) == 0 && r.IsCommitted(w.Entity):
			popFront(&r.queue).Done(nil)
		case len(r.waiters) >= maxUncommitted || r.appended-r.committed >= maxUncommitted:
			popFront(&r.queue).Done(fmt.Errorf("%w: too much is waiting for the journal", ErrUnavailable))
		case len(w.Changes) == 0:
			r.awaitCommit(popFront(&r.queue).Done)
		case r.rewrites.pending():
			return r.nextRewrite()
		default:
			recs := r.encode(w)
			r.offered = len(recs)
			return recs
		}
	}
	return nil
}

// encode returns the records of w's next append.
func (r *Runtime[E, C]) encode(w *Write[E, C]) []record.Record {
	var recs []record.Record
	size := 0
	for _, c := range w.Changes {
		rec := r.cfg.Encode(w.Entity, c)
		rec.Time = r.now
		recs = append(recs, rec)
		size += len(rec.Key) + RecordOverhead
		if w.Divisible && size >= maxDivisibleBytes {
			break
		}
	}
	return recs
}

// Appended takes the journal's answer to what NextWrite returned. It applies the changes if
// the journal accepted them, and otherwise fails their write.
func (r *Runtime[E, C]) Appended(err error) {
	if r.rewrites.offered {
		blocksWrite := r.rewriteAppended(err)
		if !blocksWrite {
			return
		}
	}
	if err != nil {
		kind := ErrUnavailable
		if errors.Is(err, record.ErrTooLarge) {
			kind = ErrTooLarge
		}
		popFront(&r.queue).Done(fmt.Errorf("%w: %w", kind, err))
		return
	}
	w := r.queue[0]
	r.appended++
	*w.Entity.appendNumber() = r.appended
	for _, c := range w.Changes[:r.offered] {
		r.cfg.Apply(w.Entity, c)
	}
	w.Changes = w.Changes[r.offered:]
	if len(w.Changes) == 0 {
		r.awaitCommit(popFront(&r.queue).Done)
	}
}

// EntityDeleted must be called by [Config.Apply] when a change removes its entity. Reads of
// absent entities then wait until that change is committed.
func (r *Runtime[E, C]) EntityDeleted() { r.lastDeletion = r.appended }

// IsCommitted reports whether the journal has committed every append that changed e.
// An entity that is nil, or has had no append, may be so only because a predecessor has just
// been deleted. For it, the question is whether the last deletion is committed.
func (r *Runtime[E, C]) IsCommitted(e E) bool {
	var absent E
	if e != absent {
		if last := *e.appendNumber(); last != 0 {
			return last <= r.committed
		}
	}
	return r.lastDeletion <= r.committed
}

// popFront removes and returns the first element of a queue.
func popFront[T any](queue *[]T) T {
	var zero T
	first := (*queue)[0]
	(*queue)[0] = zero
	*queue = (*queue)[1:]
	return first
}
