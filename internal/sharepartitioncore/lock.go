package sharepartitioncore

import "time"

// A lock is a member's hold on records. Each acquisition and each renewal has its own, so the expiry
// of one cannot touch another's records.
type lock struct {
	member  string
	expires time.Time
}

// NextDeadline returns when Expire next has something to do.
func (p *Partition) NextDeadline() (deadline time.Time, ok bool) {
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
	p.endBackoffs(now)
	p.releaseLocks(func(l *lock) bool { return !l.expires.After(now) })
}

// ReleaseMember releases the records that have been delivered to a member.
func (p *Partition) ReleaseMember(member string) {
	p.releaseLocks(func(l *lock) bool { return l.member == member })
}

func (p *Partition) releaseLocks(ends func(*lock) bool) {
	for i := range p.spans {
		if s := &p.spans[i]; s.status == acquired && ends(s.lock) {
			p.counts.Expired += s.len()
			p.release(s)
		}
	}
	p.normalize()
}
