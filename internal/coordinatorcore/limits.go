package coordinatorcore

import (
	"cmp"
	"fmt"
)

// A headroom is how far past the limits a request may take the usage, in quarters of the limit.
// Existing groups get more than new ones, and existing members more again, so that a flood of new
// groups or members does not stop those that are already working.
type headroom int64

const (
	forNewGroup headroom = iota
	forGroup             // a new member or offset in a group that exists
	forMember            // growth of a member or an offset that exists
)

// uuidBytes is the length of the dash and UUID that end a member id.
const uuidBytes = 37

// checkLimits returns [ErrLimit] if adding more would exceed a limit. A limit to which more adds
// nothing is not checked.
func (s *Shard) checkLimits(room headroom, more Usage) error {
	return s.checkLimitsWithPending(room, Usage{}, more)
}

// checkLimitsWithPending is checkLimits that also counts usage that has been accepted but not yet
// applied.
func (s *Shard) checkLimitsWithPending(room headroom, pending, more Usage) error {
	held := s.usage.Plus(s.otherUsage).Plus(pending)
	limits := s.opts.Limits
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

// checkJoinLimits checks what a join would add: a new group, a new member, or growth of a member.
func (s *Shard) checkJoinLimits(req JoinRequest) error {
	who := Member{ID: req.MemberID, InstanceID: req.InstanceID, ClientID: req.ClientID, ClientHost: req.ClientHost}
	more := Usage{Members: 1}
	if req.MemberID == "" {
		who.ID = cmp.Or(req.InstanceID, req.ClientID)
		more.Bytes = uuidBytes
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
		return nil // Join refuses it as an unknown member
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

// A commitUsage checks the offsets of one commit against the limits. It keeps their running total,
// because the shard's usage includes them only once the journal has accepted them.
type commitUsage struct {
	shard    *Shard
	newGroup bool
	pending  Usage
	// refusal is the first error. Later offsets share it, since there may be very many.
	refusal error
}

// add checks one offset, and says whether the group already has one committed for its partition.
func (u *commitUsage) add(more Usage, replaces bool) error {
	room := forMember
	switch {
	case more.Offsets == 0 && more.Bytes <= 0:
		return nil
	case u.refusal != nil:
		return u.refusal
	case u.newGroup:
		room = forNewGroup
	case !replaces:
		room = forGroup
	}
	u.refusal = u.shard.checkLimitsWithPending(room, u.pending, more)
	if u.refusal == nil {
		u.pending = u.pending.Plus(more)
	}
	return u.refusal
}
