package replica

import "time"

// A follower polls again while its disk works, and reports each sync in a call of its own.
// For a trickle of records on a quick disk, that doubles the messages and overlaps nothing.
// There it holds the next poll until the sync is done, and the poll is the report.
const (
	maxHeldBytes = 8 << 10
	maxQuickSync = time.Millisecond
)

// hold is a fetcher's view of the sync that its latest trickle needs. The fetcher's lock guards it.
type hold struct {
	p     *Partition
	since time.Time
	// slow is set if the last such sync was, and waiting while a poll is held for this one.
	slow, waiting bool
}

// noteSync reports whether a held poll is there to tell the leader.
func (h *hold) noteSync(p *Partition) bool {
	if p != h.p {
		return false
	}
	h.p, h.slow = nil, time.Since(h.since) > maxQuickSync
	return h.waiting
}

// trickle returns the partition that a reply has a few records for, if it has no others.
func (f *fetcher) trickle(answers []answer) (p *Partition) {
	for _, a := range answers {
		if len(a.batches) > maxHeldBytes || len(a.batches) > 0 && p != nil {
			return nil
		} else if len(a.batches) > 0 {
			p = f.asked[a.id].p
		}
	}
	return p
}

// holdPoll waits for a partition's sync, but for no longer than news may linger.
func (f *fetcher) holdPoll(p *Partition) {
	unsignal(f.wake) // what it stood for is in outdated
	now := time.Now()
	p.mu.Lock() // or the sync could be noted in between
	unsynced := p.log != nil && p.log.SafeOffset() < p.log.EndOffset()
	f.mu.Lock()
	waiting := unsynced && !f.hold.slow && !f.outdated
	if unsynced {
		f.hold.p, f.hold.since, f.hold.waiting = p, now, waiting
	}
	f.mu.Unlock()
	p.mu.Unlock()
	if !waiting {
		return
	}
	f.overdue.note(now)
	select {
	case <-f.wake:
	case <-f.m.ctx.Done():
	}
	f.overdue.take()
	f.mu.Lock()
	f.hold.waiting = false
	f.mu.Unlock()
}
