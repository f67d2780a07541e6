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
	// maxDivisibleBytes is the size at which an append of a divisible write ends. It is well inside
	// any usual limit on a batch, so that no entity is too large to write or delete.
	maxDivisibleBytes = 64 << 10
)

// A Write is changes to one entity, and what to do once they are committed.
type Write[E Entity, C any] struct {
	// Entity is nil for one that does not exist. There must then be no changes.
	Entity E
	// Changes go in one append. A write with none waits for the entity's earlier writes.
	Changes []C
	// Divisible lets a long list of changes go in several appends. Every prefix of
	// Changes must then leave a valid state.
	Divisible bool
	// Producer, unless nil, makes the changes part of that producer's transaction.
	Producer *Producer
	// Marker, unless nil, is appended in place of changes. It belongs to no entity.
	Marker *Marker
	// Done is called exactly once: with nil when the write is committed, or else with
	// [ErrUnavailable], [ErrTooLarge], [ErrFenced], [ErrNoTransactions] or the error given
	// to [Runtime.Abandon].
	Done func(error)
}

func (w *Write[E, C]) isRead() bool { return len(w.Changes) == 0 && w.Marker == nil }

// Submit queues a write. It is appended, or fails, before the current event ends.
func (r *Runtime[E, C]) Submit(w *Write[E, C]) { r.queue = append(r.queue, w) }

// NextWrite returns the batch to append next, or nil. The driver must report the outcome to
// Appended before anything else. The struct is then reused, but its records are not.
func (r *Runtime[E, C]) NextWrite() *Batch {
	if r.rewrites.pending() && !r.rewrites.refused {
		return r.offer(Batch{Records: r.nextRewrite()})
	}
	for len(r.queue) > 0 {
		w := r.queue[0]
		switch {
		case w.isRead() && r.IsCommitted(w.Entity):
			popFront(&r.queue).Done(nil)
		case len(r.waiters) >= maxUncommitted || r.appended-r.committed >= maxUncommitted:
			popFront(&r.queue).Done(fmt.Errorf("%w: too much is waiting for the journal", ErrUnavailable))
		case w.isRead():
			r.awaitCommit(popFront(&r.queue).Done)
		case r.rewrites.pending():
			return r.offer(Batch{Records: r.nextRewrite()})
		default:
			return r.offer(Batch{Records: r.encode(w), Producer: w.Producer, Marker: w.Marker})
		}
	}
	return nil
}

func (r *Runtime[E, C]) offer(b Batch) *Batch {
	r.offered = b
	return &r.offered
}

// encode returns the records of w's next append.
func (r *Runtime[E, C]) encode(w *Write[E, C]) []record.Record {
	var recs []record.Record
	size := 0
	for _, c := range w.Changes {
		rec := r.cfg.Encode(w.Entity, c)
		rec.Time = r.now
		recs = append(recs, rec)
		size += len(rec.Key) + len(rec.Value) + RecordOverhead
		if w.Divisible && size >= maxDivisibleBytes {
			break
		}
	}
	return recs
}

// Appended takes the journal's answer to what NextWrite returned. It applies the changes if
// the journal accepted them, and otherwise fails their write.
func (r *Runtime[E, C]) Appended(err error) {
	offered := len(r.offered.Records)
	r.offered = Batch{}
	if r.rewrites.offered {
		blocksWrite := r.rewriteAppended(err)
		if !blocksWrite {
			return
		}
	}
	if err != nil {
		popFront(&r.queue).Done(classifyRefusal(err))
		return
	}
	w := r.queue[0]
	r.appended++
	if w.Marker != nil {
		r.cfg.ApplyMarker(w.Marker.Marker)
	} else {
		r.EntityChanged(w.Entity)
	}
	for _, c := range w.Changes[:offered] {
		r.cfg.Apply(w.Entity, c)
	}
	w.Changes = w.Changes[offered:]
	if len(w.Changes) == 0 {
		r.awaitCommit(popFront(&r.queue).Done)
	}
}

// classifyRefusal returns the error for a write that the journal has refused.
func classifyRefusal(err error) error {
	switch {
	case errors.Is(err, ErrFenced), errors.Is(err, ErrNoTransactions):
		return err
	case errors.Is(err, record.ErrTooLarge):
		return fmt.Errorf("%w: %w", ErrTooLarge, err)
	}
	return fmt.Errorf("%w: %w", ErrUnavailable, err)
}

// EntityChanged says that the latest append has changed e. Reads of e then wait until that append
// is committed. The runtime does this itself for the entity of a [Write].
func (r *Runtime[E, C]) EntityChanged(e E) { *e.appendNumber() = r.appended }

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
