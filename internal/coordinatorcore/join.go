package coordinatorcore

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
)

const (
	// newMemberTimeout bounds the wait of a first join. Its caller cannot heartbeat yet, so we cannot
	// tell whether it has given up and joined again under another id.
	newMemberTimeout = 5 * time.Minute
	// sparePendingMembers is by how many a group's pending member ids may exceed its size limit.
	sparePendingMembers = 1000
	// maxReasonBytes bounds the text that a client can put in our log.
	maxReasonBytes = 255
)

// Join replies once the member is in a generation.
func (s *Shard) Join(req JoinRequest, reply func(JoinResult, error)) {
	if err := s.checkJoin(req); err != nil {
		reply(JoinResult{}, err)
		return
	}
	if req.MemberID != "" && s.groups[req.Group] == nil {
		reply(JoinResult{}, ErrUnknownMember)
		return
	}
	if g := s.groups[req.Group]; g != nil && g.share != nil {
		reply(JoinResult{}, fmt.Errorf("%w: %w", ErrInconsistentProtocol, errShareGroup))
		return
	}
	if g := s.groups[req.Group]; g != nil && g.consumer != nil {
		s.joinConsumerGroup(g, req, reply)
		return
	}
	if err := s.checkJoinLimits(req); err != nil {
		if g := s.groups[req.Group]; g != nil && s.removePendingMember(g, req.MemberID) {
			s.maybeCompleteJoin(g)
		}
		reply(JoinResult{}, err)
		return
	}
	req.Protocols = distinctCopy(req.Protocols)
	req.RebalanceTimeout = min(positiveOr(req.RebalanceTimeout, req.SessionTimeout), s.opts.MaxRebalanceTimeout)

	switch g := s.ensureGroup(req.Group); {
	case !s.hasRoomFor(g, req):
		s.rejectMember(g, req.MemberID)
		reply(JoinResult{}, fmt.Errorf("%w: the limit is %d members", ErrGroupFull, s.opts.MaxGroupSize))
	case !g.acceptsProtocols(req):
		reply(JoinResult{}, ErrInconsistentProtocol)
	case req.MemberID == "" && req.InstanceID != "":
		s.joinStaticMember(g, req, reply)
	case req.MemberID == "" && req.RequireMemberID:
		reply(s.addPendingMember(g, req), ErrMemberIDRequired)
	case req.MemberID == "":
		s.joinNewMember(g, s.newMemberID(req), req, reply)
	case req.InstanceID == "" && s.removePendingMember(g, req.MemberID):
		s.joinNewMember(g, req.MemberID, req, reply)
	default:
		s.rejoin(g, req, reply)
	}
}

func (s *Shard) checkJoin(req JoinRequest) error {
	if err := checkGroupID(req.Group); err != nil {
		return err
	}
	if lo, hi := s.opts.MinSessionTimeout, s.opts.MaxSessionTimeout; req.SessionTimeout < lo || req.SessionTimeout > hi {
		return fmt.Errorf("%w: %v is not between %v and %v", ErrInvalidSessionTimeout, req.SessionTimeout, lo, hi)
	}
	longest := max(len(req.InstanceID), len(req.ClientID), len(req.ClientHost), len(req.ProtocolType))
	for _, p := range req.Protocols {
		longest = max(longest, len(p.Name))
	}
	if longest > maxStringBytes {
		return fmt.Errorf("%w: a name has %d bytes, and the limit is %d", ErrInvalidRequest, longest, maxStringBytes)
	}
	return nil
}

// checkGroupID checks the group id of a member's request. Commits do not use it for empty ids: as
// in Kafka, offsets may be kept under the empty id.
func checkGroupID(id string) error {
	if id == "" || len(id) > maxStringBytes {
		return fmt.Errorf("%w: it has %d bytes, and needs 1 to %d", ErrInvalidGroupID, len(id), maxStringBytes)
	}
	return nil
}

// distinctCopy returns a deep copy of the first protocol of each name.
func distinctCopy(protocols []Protocol) []Protocol {
	var distinct []Protocol
	seen := make(map[string]bool)
	for _, p := range protocols {
		if !seen[p.Name] {
			seen[p.Name] = true
			distinct = append(distinct, Protocol{p.Name, slices.Clone(p.Metadata)})
		}
	}
	return distinct
}

// hasRoomFor applies the limit on a group's size. During the join phase it counts only the members
// that have joined, so that a group loaded under a lower limit loses those that are slowest to
// join.
func (s *Shard) hasRoomFor(g *group, req JoinRequest) bool {
	m := g.members[req.MemberID]
	if req.MemberID == "" {
		m = g.staticMembers[req.InstanceID]
		if len(g.pendingMembers)-sparePendingMembers >= s.opts.MaxGroupSize {
			return false
		}
	}
	if g.state == PreparingRebalance {
		return m != nil && m.joinReply != nil || g.joinsHeld < s.opts.MaxGroupSize
	}
	return m != nil || len(g.members) < s.opts.MaxGroupSize
}

// rejectMember removes a member or a pending member id, so that a rebalance stops waiting for it.
func (s *Shard) rejectMember(g *group, id string) {
	if m := g.members[id]; m != nil {
		s.removeMember(g, m)
	}
	s.removePendingMember(g, id)
	s.maybeCompleteJoin(g)
}

func (s *Shard) newMemberID(req JoinRequest) string {
	suffix := "-" + s.newUUID()
	return truncate(cmp.Or(req.InstanceID, req.ClientID), maxStringBytes-len(suffix)) + suffix
}

func truncate(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return strings.ToValidUTF8(s[:n], "")
}

// addPendingMember gives out a member id for the client to join with (KIP-394). A rebalance waits
// until the id is used or expires.
func (s *Shard) addPendingMember(g *group, req JoinRequest) JoinResult {
	id := s.newMemberID(req)
	g.pendingMembers[id] = &shard.Timer{Fire: func() { s.rejectMember(g, id) }}
	s.SetTimer(g.pendingMembers[id], req.SessionTimeout)
	s.usage = s.usage.Plus(pendingMemberUsage(id))
	return JoinResult{Membership: Membership{Group: g.id, MemberID: id, Generation: NoGeneration}}
}

// removePendingMember removes a pending member id, and reports whether there was one.
func (s *Shard) removePendingMember(g *group, id string) bool {
	expiry := g.pendingMembers[id]
	if expiry == nil {
		return false
	}
	s.StopTimer(expiry)
	delete(g.pendingMembers, id)
	s.usage = s.usage.Minus(pendingMemberUsage(id))
	g.countDeletions(1)
	return true
}

func (s *Shard) removePendingMembers(g *group) {
	for id := range g.pendingMembers {
		s.removePendingMember(g, id)
	}
}

// addMember adds a member to the group. The caller starts its session timer.
func (s *Shard) addMember(g *group, id string, req JoinRequest) *member {
	m := &member{id: id, instanceID: req.InstanceID, clientID: req.ClientID, clientHost: req.ClientHost}
	m.sessionTimer.Fire = func() { s.sessionTimedOut(g, m) }
	g.protocolType = req.ProtocolType
	g.recountBytes()
	g.add(m)
	g.update(m, req)
	return m
}

func (s *Shard) joinNewMember(g *group, id string, req JoinRequest, reply func(JoinResult, error)) {
	m := s.addMember(g, id, req)
	m.isNew = true
	s.SetTimer(&m.sessionTimer, newMemberTimeout)
	g.holdJoinReply(m, reply)
	s.rebalance(g, rebalanceReason(m, "joined", req))
}

// rejoin handles a join from a member that the group already has.
func (s *Shard) rejoin(g *group, req JoinRequest, reply func(JoinResult, error)) {
	m, err := g.find(req.MemberID, req.InstanceID)
	if err != nil {
		reply(JoinResult{}, err)
		return
	}
	// A member whose protocols are unchanged has probably missed the answer to its last join, so it
	// gets that again. The leader of a stable group is the exception: it joins again to start a
	// rebalance when a topic has gained partitions.
	if m.hasSameProtocols(req.Protocols) && (g.state == CompletingRebalance || g.state == Stable && m != g.leader) {
		reply(g.joinResult(m), nil)
		return
	}
	g.update(m, req)
	g.holdJoinReply(m, reply)
	s.rebalance(g, rebalanceReason(m, "joined again", req))
}

func rebalanceReason(m *member, did string, req JoinRequest) string {
	if req.Reason == "" {
		return m.id + " " + did
	}
	return m.id + " " + did + ": " + truncate(req.Reason, maxReasonBytes)
}
