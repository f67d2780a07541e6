package log

import (
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/record"
)

// maxGroupedBatch is the largest batch that is worth copying to save a write.
const maxGroupedBatch = 32 << 10

// appending is one call of [Log.Append].
type appending struct {
	batch record.Batch
	// The result: an error, or the sync to wait for, which may be nil.
	owed *round
	err  error
}

var appendings = sync.Pool{New: func() any { return new(appending) }}

func (a *appending) release() {
	if cap(a.batch) <= maxPooledBuffer {
		*a = appending{batch: a.batch[:0]}
		appendings.Put(a)
	}
}

// group is the durable appends that share a write and a sync. Its first member does the
// work for all, once every member of the group before has woken. Goroutines that append
// in a loop have joined by then, so one sync covers them all, and no timer is involved.
type group struct {
	// Log.mu guards members while the group is Log.gathering.
	members []*appending
	// done is closed when each member has its result, and dispersed when each has seen that.
	done, dispersed chan struct{}
	woken           atomic.Int64
}

// appendInGroup returns once a batch is on disk, or has an error.
func (l *Log) appendInGroup(a *appending) {
	l.mu.Lock()
	g, earlier := l.gathering, l.dispersed
	leads := g == nil
	if leads {
		g = &group{done: make(chan struct{}), dispersed: make(chan struct{})}
		l.gathering, l.dispersed = g, g.dispersed
	}
	g.members = append(g.members, a)
	l.mu.Unlock()

	if leads {
		if earlier != nil {
			<-earlier
		}
		l.mu.Lock()
		l.gathering = nil
		l.mu.Unlock()
		l.commit(g.members...)
		close(g.done)
	}
	<-g.done
	if g.woken.Add(1) == int64(len(g.members)) {
		close(g.dispersed)
	}
}

// commit writes batches in order, and waits for the syncs that the policy asks of them.
func (l *Log) commit(members ...*appending) {
	l.writing.Lock()
	for rest := members; len(rest) > 0; {
		n := l.writeTogether(rest)
		if n == 0 { // so that each has the result that it would have had alone
			rest[0].owed, rest[0].err = l.stampAndWrite(rest[0].batch, l.LastEpoch())
			n = 1
		}
		rest = rest[n:]
	}
	l.writing.Unlock()

	var awaited *round
	var err error
	for _, a := range members {
		if a.err != nil || a.owed == nil {
			continue
		}
		if a.owed != awaited {
			awaited, err = a.owed, l.await(a.owed)
		}
		a.err = err
	}
}

// writeTogether writes, with one call, the leading batches that fit the active segment,
// and returns how many. That is none if only one fits, or after an error. Writing must be held.
func (l *Log) writeTogether(members []*appending) (n int) {
	if len(members) == 1 {
		return 0
	}
	buffer := buffers.Get().(*[]byte)
	defer releaseBuffer(buffer)
	opts, joined := l.options(), (*buffer)[:0]
	l.mu.Lock()
	active, size, epoch := l.active(), l.size, l.epochs.last()
	l.mu.Unlock()
	next := active.Next
	for _, a := range members {
		length := int64(len(joined) + len(a.batch))
		if length > maxPooledBuffer/2 || opts.MaxBytes > 0 && length > opts.MaxBytes-size || !hasOffsets(next, a.batch) {
			break
		}
		a.batch.SetBaseOffset(next)
		a.batch.SetLeaderEpoch(epoch)
		joined, next = append(joined, a.batch...), a.batch.LastOffset()+1
	}
	*buffer = joined

	l.mu.Lock()
	joined = joined[:active.room(joined, opts)]
	writes := len(joined) > len(members[0].batch) && !l.fragment && l.writableLocked() == nil
	dirty := l.reuseDirtyLocked(active, writes)
	l.mu.Unlock()
	if !writes {
		return 0
	}
	if dirty == nil {
		var err error
		if dirty, err = l.pool.openDirty(active); err != nil {
			return 0
		}
	}
	owed, err := l.writeTo(active, dirty, joined)
	if err != nil {
		_ = l.disown(err) // The error is final, so each member gets it.
		return 0
	}
	for ; len(joined) > 0; n++ {
		members[n].owed, joined = owed, joined[len(members[n].batch):]
	}
	return n
}

// disown follows a failed write that may have left a whole batch: one of several, or one
// that padding completes. Unless its removal is durable, the log cannot say that it
// refused the batch, and fails.
func (l *Log) disown(cause error) error {
	if l.fragment {
		_ = l.fail(cause) // which the sync returns
	}
	return l.syncNow()
}
