package sharepartitioncore

import "time"

// A lock is a member's hold on records. Each acquisition and each renewal has its own, so the expiry
// of one cannot touch another's records.
type lock struct {
	member  string
	expires time.Time
	// inherited is set if an earlier leader gave it, to a member that is unknown.
	inherited bool
}

// NextDeadline returns when Expire next has something to do.
func (p *Partition) NextDeadline() (deadline time.Time, ok bool) {
	deadline = p.pausedUntil
	for i := range p.spans.chunks {
		deadline = earlier(deadline, p.spans.chunks[i].deadline)
	}
	return deadline, !deadline.IsZero()
}

// Expire releases the records whose locks have run out, and ends the backoffs that are over.
func (p *Partition) Expire(now time.Time) {
	if !p.pausedUntil.After(now) {
		p.pausedUntil = time.Time{}
	}
	p.endBackoffs(now)
	p.releaseLocks(
		func(c *chunk) bool { return c.has(acquired) && !c.deadline.After(now) },
		func(s *span) bool { return !s.lock.expires.After(now) },
	)
}

// ReleaseMember releases the records that have been delivered to a member, except those that await a
// late acknowledgement.
func (p *Partition) ReleaseMember(member string) {
	p.releaseLocks(chunksWith(acquired), func(s *span) bool { return s.lock.member == member && !p.awaitsLateAck(s.deliveries) })
}

func (p *Partition) releaseLocks(in func(*chunk) bool, ends func(*span) bool) {
	p.spans.edit(in, func(s *span) {
		if s.status == acquired && ends(s) {
			p.counts.Expired += s.len()
			p.release(s)
		}
	})
	p.normalize()
}
