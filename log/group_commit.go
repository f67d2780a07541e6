package log

import (
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/record"
)

// maxGroupedBatch is the largest batch that is worth copying to save a write.
const maxGroupedBatch = 32 << 10

// appendRequest is one call of [Log.Append].
type appendRequest struct {
	batch record.Batch
	// The result: an error, or the sync to wait for, which may be nil.
	sync *pendingSync
	err  error
}

var appendRequests = sync.Pool{New: func() any { return new(appendRequest) }}

func (req *appendRequest) release() {
	if cap(req.batch) <= maxPooledBuffer {
		*req = appendRequest{batch: req.batch[:0]}
		appendRequests.Put(req)
	}
}

// commitGroup is the durable appends that share a write and a sync. Its first member does the
// work for all, once every member of the group before has woken. Goroutines that append
// in a loop have joined by then, so one sync covers them all, and no timer is involved.
type commitGroup struct {
	// Log.mu guards members while the group is Log.gathering.
	members []*appendRequest
	// done is closed when each member has its result, and dispersed when each has seen that.
	done, allReturned chan struct{}
	returned          atomic.Int64
}

// groupState is where appends find their commit group. Log.mu guards it.
type groupState struct {
	// openGroup is the group that an append joins. If it is nil, the append starts one.
	openGroup *commitGroup
	// prevGroupDone is the allReturned of the latest group, which the next leader waits for.
	prevGroupDone chan struct{}
}

// appendInGroup returns once a batch is on disk, or has an error.
func (a *appender) appendInGroup(req *appendRequest) {
	l := a.log
	l.mu.Lock()
	g := l.mu.openGroup
	prevDone := l.mu.prevGroupDone
	leads := g == nil
	if leads {
		g = &commitGroup{done: make(chan struct{}), allReturned: make(chan struct{})}
		l.mu.openGroup = g
		l.mu.prevGroupDone = g.allReturned
	}
	g.members = append(g.members, req)
	l.mu.Unlock()

	if leads {
		if prevDone != nil {
			<-prevDone
		}
		l.mu.Lock()
		l.mu.openGroup = nil
		l.mu.Unlock()
		a.commit(g.members...)
		close(g.done)
	}
	<-g.done
	if g.returned.Add(1) == int64(len(g.members)) {
		close(g.allReturned)
	}
}

// commit writes batches in order, and waits for the syncs that the policy asks of them.
func (a *appender) commit(members ...*appendRequest) {
	l := a.log
	a.mu.Lock()
	for rest := members; len(rest) > 0; {
		n := a.writeTogether(rest)
		if n == 0 { // so that each has the result that it would have had alone
			rest[0].sync, rest[0].err = a.assignOffsetsAndWrite(rest[0].batch, l.LastEpoch())
			n = 1
		}
		rest = rest[n:]
	}
	a.mu.Unlock()

	var awaited *pendingSync
	var err error
	for _, req := range members {
		if req.err != nil || req.sync == nil {
			continue
		}
		if req.sync != awaited {
			awaited = req.sync
			err = l.pool.syncer.await(l, req.sync)
		}
		req.err = err
	}
}

// writeTogether writes, with one call, the leading batches that fit the active segment,
// and returns how many. That is none if only one fits, or after an error. Writing must be held.
func (a *appender) writeTogether(members []*appendRequest) (n int) {
	l := a.log
	if len(members) == 1 {
		return 0
	}
	buffer := buffers.Get().(*[]byte)
	defer releaseBuffer(buffer)
	opts := l.options()
	joined := (*buffer)[:0]
	l.mu.Lock()
	active := l.mu.active()
	size := l.mu.size
	epoch := l.mu.epochs.Last()
	l.mu.Unlock()
	next := active.Next
	for _, req := range members {
		length := int64(len(joined) + len(req.batch))
		if length > maxPooledBuffer/2 || opts.MaxBytes > 0 && length > opts.MaxBytes-size || !hasOffsets(next, req.batch) {
			break
		}
		req.batch.SetBaseOffset(next)
		req.batch.SetLeaderEpoch(epoch)
		joined = append(joined, req.batch...)
		next = req.batch.LastOffset() + 1
	}
	*buffer = joined

	l.mu.Lock()
	joined = joined[:active.fittingBytes(joined, opts)]
	writes := len(joined) > len(members[0].batch) && !a.hasPartialWrite && l.writableLocked() == nil
	dirty := l.syncer.reuseDirtyLocked(active, writes)
	l.mu.Unlock()
	if !writes {
		return 0
	}
	if dirty == nil {
		var err error
		if dirty, err = l.pool.syncer.openDirty(active); err != nil {
			return 0
		}
	}
	pending, err := a.writeToSegment(active, dirty, joined)
	if err != nil {
		_ = a.rollBackFailedWrite(err) // The error is final, so each member gets it.
		return 0
	}
	for ; len(joined) > 0; n++ {
		members[n].sync = pending
		joined = joined[len(members[n].batch):]
	}
	return n
}

// rollBackFailedWrite follows a failed write that may have left a whole batch: one of several, or one
// that padding completes. Unless its removal is durable, the log cannot say that it
// refused the batch, and fails.
func (a *appender) rollBackFailedWrite(cause error) error {
	if a.hasPartialWrite {
		_ = a.log.fail(cause) // which the sync returns
	}
	return a.log.syncer.syncSegments()
}
