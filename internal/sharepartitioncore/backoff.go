package sharepartitioncore

import "time"

// backoffSteps is how finely a backoff is timed. Its end is rounded up to such a fraction of its length,
// so that neighbours which fail at about the same time stay one span.
const backoffSteps = 16

// backoff returns how long a record waits after so many deliveries.
func (o Options) backoff(deliveries int16) time.Duration {
	wait := o.Backoff
	for n := int16(1); n < deliveries && wait < o.MaxBackoff; n++ {
		wait = min(2*wait, o.MaxBackoff)
	}
	return wait
}

// backOff makes a span that has just been released wait, if the group has a backoff.
func (p *Partition) backOff(s *span, now time.Time) {
	if p.opts.Backoff == 0 {
		return
	}
	waitMs := p.opts.backoff(s.deliveries).Milliseconds()
	step := max(1, waitMs/backoffSteps)
	next := s.state
	next.status = waiting
	next.retryAtMs = ((now.UnixMilli()+waitMs)/step + 1) * step
	next.dueAtMs = next.retryAtMs
	p.store(s, next)
}

// endBackoffs makes available the records that have waited long enough.
func (p *Partition) endBackoffs(now time.Time) {
	nowMs := now.UnixMilli()
	// A later time comes from settings that have changed, or from the clock of another leader.
	latest := nowMs + 2*max(p.opts.Backoff, p.opts.MaxBackoff).Milliseconds()
	changes := func(c *chunk) bool { return c.has(waiting) && (!c.deadline.After(now) || c.latestDueMs > latest) }
	p.spans.edit(changes, func(s *span) {
		if s.status != waiting {
			return
		}
		s.dueAtMs = min(s.dueAtMs, latest)
		if s.dueAtMs <= nowMs {
			s.status = available
		}
	})
}

// firstInTurn returns the offset at which an acquisition begins. Under a backoff, records may keep
// failing for ever, and the lowest offsets would then be the only ones delivered. So new records take
// turns with retries, and of those the one that has been due for longest comes first.
func (p *Partition) firstInTurn() int64 {
	if p.opts.Backoff == 0 {
		return 0
	}
	if p.retriesFirst {
		return p.longestDue()
	}
	return p.end()
}

// longestDue returns the first offset of the retry that has been due for longest, or else the end. If
// there is no room for that one, it returns the first that there is room for.
func (p *Partition) longestDue() int64 {
	hasRoom := p.roomForNew(p.opts.MaxInFlight) > 0
	var oldest *chunk
	var dueMs int64
	for i := range p.spans.chunks {
		c := &p.spans.chunks[i]
		if c.hasReleased || c.hasUndelivered && hasRoom {
			oldest, dueMs = c, 0
			break
		}
		if c.oldestDueMs != 0 && (oldest == nil || c.oldestDueMs < dueMs) {
			oldest, dueMs = c, c.oldestDueMs
		}
	}
	if oldest == nil {
		return p.end()
	}
	for i := range oldest.spans {
		if s := &oldest.spans[i]; s.dueAtMs == dueMs && p.roomIn(s, p.opts.MaxInFlight) > 0 {
			return s.from
		}
	}
	if s := p.firstWithRoom(0); s != nil {
		return s.from
	}
	return p.end()
}
