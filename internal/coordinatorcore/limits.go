package coordinatorcore

import (
	"cmp"
	"fmt"
)

// A headroom is how many quarters past the limits a request may go. Those who have been
// here longer get more, so that a flood of newcomers does not stop them.
type headroom int64

const (
	forNewGroup headroom = iota
	forGroup             // a new member or offset in a group that exists
	forMember            // growth of a member or an offset that exists
)

// uuidBytes is the length of what a member id adds to its client's name.
const uuidBytes = 37

// checkLimits returns an error if more would pass a limit that it adds to.
func (s *Shard) checkLimits(room headroom, more Usage) error {
	return s.checkLimitsWithPending(room, Usage{}, more)
}

// checkLimitsWithPending is afford with some usage promised and not yet held.
func (s *Shard) checkLimitsWithPending(room headroom, pending, more Usage) error {
	held, limits := s.usage.Plus(s.otherUsage).Plus(pending), s.opts.Limits
	for _, c := range [...]struct {
		what              string
		held, more, limit int64
	}{
		{"groups", held.Groups, more.Groups, limits.Groups},
		{"members", held.Members, more.Members, limits.Members},
		{"offsets", held.Offsets, more.Offsets, limits.Offsets},
		{"bytes", held.Bytes, more.Bytes, limits.Bytes},
	} {
		if c.more > 0 && c.held+c.more-c.limit > c.limit/4*int64(room) {
			return fmt.Errorf("%w: the limit is %d %s, and this would add %d to %d", ErrLimit, c.limit, c.what, c.more, c.held)
		}
	}
	return nil
}

func (s *Shard) checkJoinLimits(req JoinRequest) error {
	who := Member{ID: req.MemberID, InstanceID: req.InstanceID, ClientID: req.ClientID, ClientHost: req.ClientHost}
	more := Usage{Members: 1}
	if req.MemberID == "" {
		who.ID, more.Bytes = cmp.Or(req.InstanceID, req.ClientID), uuidBytes
	}
	g := s.groups[req.Group]
	if g == nil {
		more.Bytes += estimateMemberBytes(who, req.Protocols) + int64(len(req.ProtocolType))
		return s.checkLimits(forNewGroup, more.Plus(groupUsage(req.Group)))
	}

	m := g.members[req.MemberID]
	switch {
	case m != nil:
		who = m.identity()
	case req.MemberID == "":
		m = g.staticMembers[req.InstanceID]
	case g.pendingMembers[req.MemberID] != nil:
		more = more.Minus(pendingMemberUsage(req.MemberID))
	default:
		return nil // it is refused as unknown
	}
	if m != nil {
		who.ID, who.Assignment = m.id, m.assignment
		return s.checkLimits(forMember, Usage{Bytes: estimateMemberBytes(who, req.Protocols) - m.countedBytes})
	}
	more.Bytes += estimateMemberBytes(who, req.Protocols) + int64(len(req.ProtocolType)-len(g.protocolType))
	return s.checkLimits(forGroup, more)
}

func (s *Shard) checkPlanLimits(g *group, plan map[string][]byte) error {
	var more Usage
	for _, m := range g.members {
		more.Bytes += m.estimateBytesWith(plan[m.id]) - m.countedBytes
	}
	return s.checkLimits(forMember, more)
}

// A commitUsage adds up the offsets of one commit, which are held only once the journal has them.
type commitUsage struct {
	shard    *Shard
	newGroup bool
	pending  Usage
	// refusal is shared by all that are refused, since there may be very many.
	refusal error
}

func (t *commitUsage) add(more Usage) error {
	room := forMember
	switch {
	case more.Offsets == 0 && more.Bytes <= 0:
		return nil
	case t.refusal != nil:
		return t.refusal
	case t.newGroup:
		room = forNewGroup
	case more.Offsets > 0:
		room = forGroup
	}
	if t.refusal = t.shard.checkLimitsWithPending(room, t.pending, more); t.refusal == nil {
		t.pending = t.pending.Plus(more)
	}
	return t.refusal
}
