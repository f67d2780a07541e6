package replica

import (
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Normally a follower fetches again while its disk syncs, and reports each sync in a progress
// request. When replies are small and the disk is quick, that doubles the messages and gains
// nothing. So after a small reply the follower defers its next fetch until the sync ends, and one
// message both reports progress and fetches.
const (
	maxSmallReplyBytes = 8 << 10
	maxQuickSync       = time.Millisecond
)

// deferredFetch tracks the sync of the latest small reply. The fetcher's lock guards it.
type deferredFetch struct {
	// p is the partition whose sync is awaited, or nil, and since is when that began.
	p     *Partition
	since time.Time
	// slow is set if the last such sync took over maxQuickSync; fetches are then not deferred,
	// though syncs are still timed. waiting is set while a fetch is deferred for this one.
	slow, waiting bool
}

// noteSync times a partition's sync, and reports whether a deferred fetch is waiting to tell the
// leader of it.
func (d *deferredFetch) noteSync(p *Partition) bool {
	if p != d.p {
		return false
	}
	d.p = nil
	d.slow = time.Since(d.since) > maxQuickSync
	return d.waiting
}

// smallReplyPartition returns the only partition that a reply has records for, if they are few.
// Otherwise it returns nil.
func (f *fetcher) smallReplyPartition(responses []partitionResponse) (p *Partition) {
	for _, a := range responses {
		if len(a.batches) > maxSmallReplyBytes || len(a.batches) > 0 && p != nil {
			return nil
		} else if len(a.batches) > 0 {
			p = f.requested[a.id].p
		}
	}
	return p
}

// deferFetch waits for a partition's sync. It waits no longer than linger, so that a stalled sync
// does not hold up the other partitions.
func (f *fetcher) deferFetch(p *Partition) {
	syncx.ClearSignal(f.wake) // a role change that sent it has also set interruptFetch
	now := time.Now()
	p.mu.Lock() // so that the sync cannot be reported before it is noted below
	unsynced := p.log != nil && p.log.SafeOffset() < p.log.EndOffset()
	f.mu.Lock()
	waiting := unsynced && !f.deferred.slow && !f.interruptFetch
	if unsynced {
		f.deferred.p = p
		f.deferred.since = now
		f.deferred.waiting = waiting
	}
	f.mu.Unlock()
	p.mu.Unlock()
	if !waiting {
		return
	}
	f.deferTimeout.start(now)
	select {
	case <-f.wake:
	case <-f.m.ctx.Done():
	}
	f.deferTimeout.take()
	f.mu.Lock()
	f.deferred.waiting = false
	f.mu.Unlock()
}
