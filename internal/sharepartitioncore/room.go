package sharepartitioncore

// Limits on what is unfinished
//
// Memory and the stored state grow with spans, and not with the offsets in them. So records that back off
// are limited by their runs: any number of neighbours that failed together count as one. A record that is
// held counts as a run of its own, since its member may answer for it alone. Nothing but an acquisition
// can therefore add runs, and no acknowledgement is ever refused for want of room.

const (
	// maxActive limits the records in flight that do not back off, with those that complete a batch.
	maxActive = 1 << 14
	// MaxRuns is where first deliveries stop.
	MaxRuns = 1 << 17
	// retryRuns is how many more there may be, so that retries can then still split their runs. With a
	// finished span after each, they must all fit in [sharestatecore.MaxRanges].
	retryRuns = 1 << 12
)

// Full reports whether new records wait because of [MaxRuns].
func (p *Partition) Full() bool { return p.load.runs >= MaxRuns }

// roomForNew returns how many more offsets may have their first delivery, under a limit on those that are active.
func (p *Partition) roomForNew(limit int64) int64 {
	if !p.pausedUntil.IsZero() {
		return 0
	}
	return min(min(limit, maxActive)-p.load.active(), MaxRuns-p.load.runs)
}

// roomIn returns how many offsets of a span may be acquired. The limit is for first deliveries.
func (p *Partition) roomIn(s *span, limit int64) int64 {
	switch {
	case s.status != available:
		return 0
	case s.deliveries == 0:
		return p.roomForNew(limit)
	}
	room := MaxRuns + retryRuns - p.load.runs
	if s.len() == 1 { // it adds no run
		room = 1
	}
	if s.retryAtMs != 0 {
		room = min(room, maxActive-p.load.active())
	}
	return room
}

// mayHaveRoom is false for a chunk from which nothing can be acquired.
func (p *Partition) mayHaveRoom(c *chunk) bool {
	switch {
	case c.hasReleased:
		return true
	case c.oldestDueMs != 0 && p.load.active() < maxActive:
		return true
	case c.hasUndelivered:
		return p.roomForNew(p.opts.MaxInFlight) > 0
	}
	return c == &p.spans.chunks[len(p.spans.chunks)-1]
}

// firstWithRoom returns the first span that ends after an offset and from which some may be acquired, or nil.
func (p *Partition) firstWithRoom(offset int64) *span {
	for s := range p.spans.read(offset, p.mayHaveRoom) {
		if p.roomIn(s, p.opts.MaxInFlight) > 0 {
			return s
		}
	}
	return nil
}

// loadOfTaking returns what it adds to reserve n offsets of a span.
func loadOfTaking(s span, n int64) load {
	if s.deliveries == 0 {
		return load{inFlight: n, runs: n}
	}
	added := load{runs: n}
	if n == s.len() {
		added.runs--
	}
	if s.retryAtMs != 0 {
		added.backedOff = -n
	}
	return added
}
