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
	deadline, ok = p.pausedUntil, !p.pausedUntil.IsZero()
	for i := range p.spans {
		var at time.Time
		switch s := &p.spans[i]; s.status {
		case acquired:
			at = s.lock.expires
		case waiting:
			at = time.UnixMilli(s.retryAtMs)
		default:
			continue
		}
		if !ok || at.Before(deadline) {
			deadline, ok = at, true
		}
	}
	return deadline, ok
}

// Expire releases the records whose locks have run out, and ends the backoffs that are over.
func (p *Partition) Expire(now time.Time) {
	if !p.pausedUntil.After(now) {
		p.pausedUntil = time.Time{}
	}
	p.endBackoffs(now)
	p.releaseLocks(func(s *span) bool { return !s.lock.expires.After(now) })
}

// ReleaseMember releases the records that have been delivered to a member, except those that await a
// late acknowledgement.
func (p *Partition) ReleaseMember(member string) {
	p.releaseLocks(func(s *span) bool { return s.lock.member == member && !p.awaitsLateAck(s.deliveries) })
}

func (p *Partition) releaseLocks(ends func(*span) bool) {
	for i := range p.spans {
		if s := &p.spans[i]; s.status == acquired && ends(s) {
			p.counts.Expired += s.len()
			p.release(s)
		}
	}
	p.normalize()
}
