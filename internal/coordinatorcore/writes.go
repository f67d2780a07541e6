package coordinatorcore

import (
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/log/record"
)

const (
	// maxUncommitted bounds the appends and the requests that wait on one journal.
	maxUncommitted = 1 << 16
	// maxDeletionBytes bounds one append of deletions, well inside any usual
	// limit on a batch, so that no group is too large to delete.
	maxDeletionBytes = 64 << 10
	// recordOverhead is about what a batch spends on a record besides its key.
	recordOverhead = 16
)

// A write is changes to one group, and what to do once they are committed.
//
//	write ──▶ NextWrite ──▶ Appended ──▶ Committed
//	decided    encoded       applied      answered
//
// Since a change is applied only when the journal has taken it, a refusal leaves
// nothing to undo. A write without changes waits for the group's earlier ones.
type write struct {
	group   *group // nil for one that does not exist
	changes []change
	// divisible says that the changes may go in several appends, every prefix
	// being a valid state.
	divisible bool
	done      func(error)
}

// writes tracks what is on its way to the journal. Appends count from 1.
type writes struct {
	queue     []*write // emptied before each event ends
	offered   int      // how many changes of queue[0] NextWrite returned
	appended  uint64
	committed uint64
	// lastDrop is the append that last deleted a group. Until it commits, a
	// group's absence may be undone.
	lastDrop uint64

	waiters []waiter // in order of both append and deadline
	timeout timer    // runs while there are waiters
}

type waiter struct {
	appended uint64
	deadline time.Time
	done     func(error)
}

// answer returns a write's done function, which replies with result on success.
func answer[T any](reply func(T, error), result T) func(error) {
	return func(err error) {
		if err != nil {
			var none T
			result = none
		}
		reply(result, err)
	}
}

// refuse is answer for a refusal that rests on what the journal has yet to commit.
func refuse[T any](reply func(T, error), refusal error) func(error) {
	return func(err error) {
		if err == nil {
			err = refusal
		}
		var none T
		reply(none, err)
	}
}

func (s *Shard) write(w *write) { s.writes.queue = append(s.writes.queue, w) }

func (s *Shard) store(g *group, sn *snapshot, done func(error)) {
	s.write(&write{group: g, changes: []change{{kind: putGroup, snapshot: sn}}, done: done})
}

// NextWrite returns the records to append next, or nil. The driver must report
// the outcome to Appended before anything else.
func (s *Shard) NextWrite() []record.Record {
	ws := &s.writes
	if len(s.rewrites.appends) > 0 && !s.rewrites.refused {
		return s.nextRewrite()
	}
	for len(ws.queue) > 0 {
		w := ws.queue[0]
		switch {
		case len(w.changes) == 0 && s.isCommitted(w.group):
			shift(&ws.queue).done(nil)
		case len(ws.waiters) >= maxUncommitted || ws.appended-ws.committed >= maxUncommitted:
			shift(&ws.queue).done(fmt.Errorf("%w: too much is waiting for the journal", ErrUnavailable))
		case len(w.changes) == 0:
			s.await(shift(&ws.queue).done)
		case len(s.rewrites.appends) > 0:
			return s.nextRewrite()
		default:
			recs := w.encode(s.now)
			ws.offered = len(recs)
			return recs
		}
	}
	return nil
}

func (w *write) encode(now time.Time) []record.Record {
	var recs []record.Record
	size := 0
	for _, c := range w.changes {
		rec := c.encode(w.group.id)
		rec.Time = now
		recs = append(recs, rec)
		if size += len(rec.Key) + recordOverhead; w.divisible && size >= maxDeletionBytes {
			break
		}
	}
	return recs
}

// Appended takes the journal's answer to what NextWrite returned.
func (s *Shard) Appended(err error) {
	ws := &s.writes
	if s.rewrites.offered {
		blocksWrite := s.rewritten(err)
		if !blocksWrite {
			return
		}
	}
	if err != nil {
		kind := ErrUnavailable
		if errors.Is(err, record.ErrTooLarge) {
			kind = ErrTooLarge
		}
		shift(&ws.queue).done(fmt.Errorf("%w: %w", kind, err))
		return
	}
	w := ws.queue[0]
	ws.appended++
	w.group.lastWrite = ws.appended
	for _, c := range w.changes[:ws.offered] {
		s.apply(w.group, c)
	}
	if w.changes = w.changes[ws.offered:]; len(w.changes) == 0 {
		s.await(shift(&ws.queue).done)
	}
}

// Committed says that the oldest append in flight has been committed.
func (s *Shard) Committed() {
	s.writes.committed++
	s.release(nil, func(w waiter) bool { return w.appended <= s.writes.committed })
}

// timeOutWaiters gives up on requests, not on their appends, which may yet commit.
func (s *Shard) timeOutWaiters() {
	err := fmt.Errorf("%w: the journal did not commit within %v", ErrUnavailable, s.opts.CommitTimeout)
	s.release(err, func(w waiter) bool { return !w.deadline.After(s.now) })
}

func (s *Shard) isCommitted(g *group) bool {
	if g == nil || g.lastWrite == 0 {
		return s.writes.lastDrop <= s.writes.committed
	}
	return g.lastWrite <= s.writes.committed
}

// await calls done once everything appended so far is committed.
func (s *Shard) await(done func(error)) {
	ws := &s.writes
	ws.waiters = append(ws.waiters, waiter{ws.appended, s.now.Add(s.opts.CommitTimeout), done})
	if len(ws.waiters) == 1 {
		s.timers.set(&ws.timeout, ws.waiters[0].deadline)
	}
}

func (s *Shard) release(err error, due func(waiter) bool) {
	ws := &s.writes
	for len(ws.waiters) > 0 && due(ws.waiters[0]) {
		shift(&ws.waiters).done(err)
	}
	if len(ws.waiters) == 0 {
		s.timers.stop(&ws.timeout)
	} else {
		s.timers.set(&ws.timeout, ws.waiters[0].deadline)
	}
}

// shift removes and returns the first element of a queue.
func shift[T any](queue *[]T) T {
	var zero T
	first := (*queue)[0]
	(*queue)[0], *queue = zero, (*queue)[1:]
	return first
}
