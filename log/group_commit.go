package log

import (
	"sync"
	"sync/atomic"

	"github.com/brokerkit/brokerkit/log/record"
)

// Group commit.
//
// By default [Log.Append] returns only once its batch is on disk. A sync takes far longer than a
// write, and hardly longer for many batches than for one. So appends that arrive together form a
// commit group, which shares one write and one sync:
//
//  1. An append joins the open group. If there is none, it opens one and is that group's writer.
//  2. The writer waits until every member of the previous group has woken up to return. Its own
//     group stays open meanwhile, so goroutines that append in a loop come back and join it.
//  3. The writer closes the group. Under appender.mu it gives each batch its offsets, copies the
//     batches into one buffer, and writes that with one call.
//  4. The writer releases appender.mu and waits for the sync. If that is not one of the pool's
//     WAL, and the log has none queued or running, the writer runs it itself.
//  5. The writer wakes the members, and each returns its own result. The last to wake lets the
//     next writer go on from step 2.
//
// No timer is involved, so an append that comes alone is not delayed. Step 2 is what keeps groups
// large. Without it, the first goroutine to come back would begin a sync alone, and all the others
// would wait for that sync and then for their own.
//
// Invariants:
//
//   - Batches get their offsets in the order in which they joined.
//   - Each member gets the result that it would have had alone. A batch that does not fit in the
//     shared write is written by itself, and so is the first batch of a shared write that fails.
//   - A refused batch does not come back after a crash. A failed write can leave whole batches in
//     the file, so their removal is synced first. If that cannot be done, the log fails.
//
// Only batches up to maxGroupedBatch are grouped, and only if the policy syncs every record. Other
// appends, and a replica's ([Log.AppendAsLeader] and [Log.AppendAsFollower]), write alone.
// They still share syncs, because a sync
// covers all that was written before it began: see [pendingSync].

// maxGroupedBatch is the largest batch that is worth copying to save a write.
const maxGroupedBatch = 32 << 10

// appendRequest is one call of [Log.Append] or [Log.AppendIf].
type appendRequest struct {
	batch record.Batch
	// test is nil unless the append is conditional.
	test *conditionTest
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

// commitGroup is the appends that share a write and a sync.
type commitGroup struct {
	// Log.mu guards members while the group is open.
	members []*appendRequest
	// done is closed when every member has its result. allReturned is closed when every member has
	// woken, which returned counts.
	done, allReturned chan struct{}
	returned          atomic.Int64
}

// groupState is where appends find their commit group. Log.mu guards it.
type groupState struct {
	// openGroup is the group that an append joins. If it is nil, the append starts one.
	openGroup *commitGroup
	// prevAllReturned is the allReturned of the latest group, which the next writer waits for.
	prevAllReturned chan struct{}
}

// appendInGroup joins or opens a commit group, and returns once the batch is on disk or has an
// error. The caller holds no lock.
func (a *appender) appendInGroup(req *appendRequest) {
	l := a.log
	l.mu.Lock()
	g := l.mu.openGroup
	prevReturned := l.mu.prevAllReturned
	isWriter := g == nil
	if isWriter {
		g = &commitGroup{done: make(chan struct{}), allReturned: make(chan struct{})}
		l.mu.openGroup = g
		l.mu.prevAllReturned = g.allReturned
	}
	g.members = append(g.members, req)
	l.mu.Unlock()

	if isWriter {
		if prevReturned != nil {
			<-prevReturned
		}
		l.mu.Lock()
		l.mu.openGroup = nil
		l.mu.Unlock()
		a.writeAndAwaitSync(g.members...)
		close(g.done)
	}
	<-g.done
	if g.returned.Add(1) == int64(len(g.members)) {
		close(g.allReturned)
	}
}

// writeAndAwaitSync takes mu, writes batches in order, releases mu, and waits for the syncs that the policy
// asks for.
func (a *appender) writeAndAwaitSync(members ...*appendRequest) {
	l := a.log
	a.mu.Lock()
	a.awaited = true
	for rest := members; len(rest) > 0; {
		var admitted []*appendRequest
		admitted, rest = a.admit(rest)
		a.writeAll(admitted)
	}
	a.awaited = false
	a.mu.Unlock()
	if len(members) > 1 && members[0].test != nil {
		l.scheduleKeyMaintenance() // so that the next conditions find these keys indexed during the sync
	}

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

// writeAll writes batches in order, with as few calls as it can.
func (a *appender) writeAll(members []*appendRequest) {
	for len(members) > 0 {
		n := a.writeTogether(members)
		if n == 0 { // so that each has the result that it would have had alone
			members[0].sync, members[0].err = a.assignOffsetsAndWrite(members[0].batch, a.log.LastEpoch())
			n = 1
		}
		members = members[n:]
	}
}

// writeTogether writes, with one call, the leading batches that fit the active segment, and returns
// how many. It returns zero if only one fits, and after an error.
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
	writes := len(joined) > len(members[0].batch) && !a.needsTrim && l.writableLocked() == nil
	l.mu.Unlock()
	if !writes {
		return 0
	}
	file, err := active.file.Acquire()
	if err != nil {
		return 0
	}
	pending, err := a.writeToFile(activeFile{active, file}, joined)
	active.file.Release()
	if err != nil {
		// The members are tried again. If the rollback fails, so has the log, and each try reports that.
		_ = a.rollBackFailedWrite(err)
		return 0
	}
	for ; len(joined) > 0; n++ {
		members[n].sync = pending
		joined = joined[len(members[n].batch):]
	}
	return n
}

// rollBackFailedWrite follows a failed write that may have left a whole batch in the file: one of
// several, or one whose missing end is supplied by the zeros of padding. The log can say that it
// refused that batch only once its removal is synced. If it could not be removed, the log fails.
func (a *appender) rollBackFailedWrite(cause error) error {
	if a.needsTrim {
		_ = a.log.fail(cause) // the sync below returns this error
	}
	return a.log.syncer.syncSegments()
}
