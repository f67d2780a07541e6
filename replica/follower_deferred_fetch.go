package replica

import (
	"time"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// A follower polls again while its disk works, and reports each sync in a call of its own.
// For a trickle of records on a quick disk, that doubles the messages and overlaps nothing.
// There it holds the next poll until the sync is done, and the poll is the report.
const (
	maxSmallReplyBytes = 8 << 10
	maxQuickSync       = time.Millisecond
)

// deferredFetch is a fetcher's view of the sync that its latest trickle needs. The fetcher's lock guards it.
type deferredFetch struct {
	p     *Partition
	since time.Time
	// slow is set if the last such sync was, and waiting while a poll is held for this one.
	slow, waiting bool
}

// noteSync reports whether a held poll is there to tell the leader.
func (h *deferredFetch) noteSync(p *Partition) bool {
	if p != h.p {
		return false
	}
	h.p, h.slow = nil, time.Since(h.since) > maxQuickSync
	return h.waiting
}

// smallReplyPartition returns the partition that a reply has a few records for, if it has no others.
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

// deferFetch waits for a partition's sync, but for no longer than news may linger.
func (f *fetcher) deferFetch(p *Partition) {
	syncx.ClearSignal(f.wake) // what it stood for is in outdated
	now := time.Now()
	p.mu.Lock() // or the sync could be noted in between
	unsynced := p.log != nil && p.log.SafeOffset() < p.log.EndOffset()
	f.mu.Lock()
	waiting := unsynced && !f.deferred.slow && !f.interruptFetch
	if unsynced {
		f.deferred.p, f.deferred.since, f.deferred.waiting = p, now, waiting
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
