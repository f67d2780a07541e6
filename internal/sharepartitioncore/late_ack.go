package sharepartitioncore

import "time"

// Late acknowledgements
//
// Goal: a record that kills its member is given up, and one whose last attempt is only interrupted, by a
// change of leader or a broken connection, is not.
//
// A leader cannot tell the two apart, but a member that is still alive can say so. With
// [Options.LateAcks], the lock of a last attempt therefore outlasts its session and its leader: a closed
// session keeps it until it runs out, and a successor inherits it for a whole lock duration. Meanwhile the
// member sends the attempt's outcome, or a refund, from another session. If none comes, the lock runs out
// like any other, and the record is given up.

// maxUnreceivedRefunds ends the deliveries of a record that no answer can carry to its member.
const maxUnreceivedRefunds = 8

// awaitsLateAck reports whether a lock on records with so many deliveries outlasts its session.
func (p *Partition) awaitsLateAck(deliveries int16) bool {
	return p.opts.LateAcks && deliveries >= p.opts.DeliveryLimit
}

// inheritLocks locks the records that were on their last attempt under an earlier leader.
func (p *Partition) inheritLocks(now time.Time) {
	inherited := &lock{inherited: true, expires: now.Add(p.opts.LockDuration)}
	p.spans.edit(anyChunk, func(s *span) {
		if s.status == available && p.awaitsLateAck(s.deliveries) {
			s.status = acquired
			s.lock = inherited
		}
	})
}

// takesLate reports whether a late acknowledgement applies to a span that is acquired.
func (p *Partition) takesLate(s *span, ack *Ack) bool {
	switch {
	case !p.opts.LateAcks:
		return false
	case s.lock.inherited:
		return !ack.Unreceived
	case ack.Unreceived && s.refunds >= maxUnreceivedRefunds:
		return false
	}
	return s.lock.member == ack.FormerMember
}
