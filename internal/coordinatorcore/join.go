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
	// newMemberTimeout bounds a first join. Its caller cannot heartbeat, and may
	// long since have given up and joined again under another id.
	newMemberTimeout = 5 * time.Minute
	// spareInvitations is how far unused member ids may outnumber a full group.
	spareInvitations = 1000
	// maxReasonBytes bounds what a client can have logged.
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
	if err := s.affordJoin(req); err != nil {
		if g := s.groups[req.Group]; g != nil && s.uninvite(g, req.MemberID) {
			s.finishJoinIfReady(g)
		}
		reply(JoinResult{}, err)
		return
	}
	req.Protocols = distinctCopy(req.Protocols)
	req.RebalanceTimeout = min(positiveOr(req.RebalanceTimeout, req.SessionTimeout), s.opts.MaxRebalanceTimeout)

	switch g := s.ensureGroup(req.Group); {
	case !s.hasRoom(g, req):
		s.turnAway(g, req.MemberID)
		reply(JoinResult{}, fmt.Errorf("%w: the limit is %d members", ErrGroupFull, s.opts.MaxGroupSize))
	case !g.accepts(req):
		reply(JoinResult{}, ErrInconsistentProtocol)
	case req.MemberID == "" && req.InstanceID != "":
		s.joinStatic(g, req, reply)
	case req.MemberID == "" && req.RequireMemberID:
		reply(s.invite(g, req), ErrMemberIDRequired)
	case req.MemberID == "":
		s.joinNew(g, s.newMemberID(req), req, reply)
	case req.InstanceID == "" && s.uninvite(g, req.MemberID):
		s.joinNew(g, req.MemberID, req, reply)
	default:
		s.joinAgain(g, req, reply)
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

// checkGroupID is for the calls of members. As in Kafka, offsets may be kept
// under the empty id.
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

// hasRoom applies the size limit. During a rebalance it counts those that have
// joined, so that a group loaded under a lower limit sheds its slowest members.
func (s *Shard) hasRoom(g *group, req JoinRequest) bool {
	m := g.members[req.MemberID]
	if req.MemberID == "" {
		m = g.static[req.InstanceID]
		if len(g.invited)-spareInvitations >= s.opts.MaxGroupSize {
			return false
		}
	}
	if g.state == PreparingRebalance {
		return m != nil && m.onJoin != nil || g.joining < s.opts.MaxGroupSize
	}
	return m != nil || len(g.members) < s.opts.MaxGroupSize
}

// turnAway stops a rebalance from waiting for someone who has no place in it.
func (s *Shard) turnAway(g *group, id string) {
	if m := g.members[id]; m != nil {
		s.remove(g, m)
	}
	s.uninvite(g, id)
	s.finishJoinIfReady(g)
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

// invite gives out a member id. A rebalance waits until it is used or expires.
func (s *Shard) invite(g *group, req JoinRequest) JoinResult {
	id := s.newMemberID(req)
	g.invited[id] = &shard.Timer{Fire: func() { s.turnAway(g, id) }}
	s.SetTimer(g.invited[id], req.SessionTimeout)
	s.held = s.held.Plus(invitation(id))
	return JoinResult{Membership: Membership{Group: g.id, MemberID: id, Generation: NoGeneration}}
}

// uninvite reports whether the id was waiting to be used. It no longer is.
func (s *Shard) uninvite(g *group, id string) bool {
	expiry := g.invited[id]
	if expiry == nil {
		return false
	}
	s.StopTimer(expiry)
	delete(g.invited, id)
	s.held = s.held.Minus(invitation(id))
	g.deleted(1)
	return true
}

// admit adds a member that has yet to join.
func (s *Shard) admit(g *group, id string, req JoinRequest) *member {
	m := &member{id: id, instanceID: req.InstanceID, clientID: req.ClientID, clientHost: req.ClientHost}
	m.session.Fire = func() { s.sessionTimedOut(g, m) }
	g.protocolType = req.ProtocolType
	g.reprice()
	g.add(m)
	g.update(m, req)
	return m
}

func (s *Shard) joinNew(g *group, id string, req JoinRequest, reply func(JoinResult, error)) {
	m := s.admit(g, id, req)
	m.isNew = true
	s.SetTimer(&m.session, newMemberTimeout)
	g.awaitJoin(m, reply)
	s.rebalance(g, because(m, "joined", req))
}

func (s *Shard) joinAgain(g *group, req JoinRequest, reply func(JoinResult, error)) {
	m, err := g.find(req.MemberID, req.InstanceID)
	if err != nil {
		reply(JoinResult{}, err)
		return
	}
	// A member that asks for nothing new has probably missed its answer. The
	// leader of a stable group is the exception: joining is how it calls a
	// rebalance when a topic has gained partitions.
	if m.offers(req.Protocols) && (g.state == CompletingRebalance || g.state == Stable && m != g.leader) {
		reply(g.joinResult(m), nil)
		return
	}
	g.update(m, req)
	g.awaitJoin(m, reply)
	s.rebalance(g, because(m, "joined again", req))
}

func because(m *member, did string, req JoinRequest) string {
	if req.Reason == "" {
		return m.id + " " + did
	}
	return m.id + " " + did + ": " + truncate(req.Reason, maxReasonBytes)
}
