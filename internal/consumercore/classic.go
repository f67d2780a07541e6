package consumercore

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Classic members
//
// A member of the classic protocol follows the steps of reconcile.go with other requests. Each of
// its joins is one step, in which its subscription says what it still owns. It is never the leader,
// and waits for no other member. Its generation is its member epoch, its sync fetches what the
// join has assigned, and its heartbeat tells it when to join again.
//
// An eager member gives up all its partitions before each join, and a cooperative one only those
// that its last sync left out. Both are covered by what they say they own.

// A ClassicProtocol is a client-side strategy's name, and the member's encoded subscription.
type ClassicProtocol struct {
	Name     string
	Metadata []byte
}

// A ClassicMember is what a member of the classic protocol says of itself when it joins.
// The group keeps the protocols, so they must not be modified.
type ClassicMember struct {
	ID, InstanceID                   string
	ClientID, ClientHost             string
	SessionTimeout, RebalanceTimeout time.Duration
	// Protocols has distinct names, the preferred one first.
	Protocols []ClassicProtocol
}

// classicMetadata is the part of a subscription that only a classic member has.
type classicMetadata struct {
	sessionTimeout time.Duration
	protocols      []ClassicProtocol
}

// preferred returns the protocol that the member is told to use. Only a record can lack one.
func (c *classicMetadata) preferred() ClassicProtocol {
	if len(c.protocols) == 0 {
		return ClassicProtocol{}
	}
	return c.protocols[0]
}

func (c *classicMetadata) equal(other *classicMetadata) bool {
	if c == nil || other == nil {
		return c == other
	}
	return c.sessionTimeout == other.sessionTimeout && slices.EqualFunc(c.protocols, other.protocols, func(a, b ClassicProtocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

// indexClassic is the part of [Group.indexSubscription] for a classic member.
func (g *Group) indexClassic(c *classicMetadata, n int) {
	g.classicMembers += n
	for _, p := range c.protocols {
		g.deletions += addCount(g.classicProtocols, p.Name, n)
	}
}

func (g *Group) isCommon(p ClassicProtocol) bool {
	return g.classicProtocols[p.Name] == g.classicMembers
}

// AcceptsProtocols reports whether every classic member supports one of the given protocols. The
// group needs such a protocol in order to become a classic group again.
func (g *Group) AcceptsProtocols(protocols []ClassicProtocol) bool {
	return slices.ContainsFunc(protocols, g.isCommon)
}

// ClassicTimeouts returns the timeouts that a member asked for, if it uses the classic protocol.
func (g *Group) ClassicTimeouts(memberID string) (session, rebalance time.Duration, isClassic bool) {
	m := g.members[memberID]
	if m == nil || m.subscription.classic == nil {
		return 0, 0, false
	}
	return m.subscription.classic.sessionTimeout, m.subscription.rebalanceTimeout, true
}

// JoinClassic decides on a classic member's join, and returns its generation. If isNew is set, the
// id has never been used, and a static member takes the place of any that has its instance id.
func (g *Group) JoinClassic(env Env, req ClassicMember, isNew bool) (generation int32, changes []Change, err error) {
	m, err := g.findForClassicJoin(req, isNew)
	if err != nil {
		return 0, nil, err
	}
	req.InstanceID = cmp.Or(req.InstanceID, m.subscription.instanceID)
	sub, claim, err := readClassicMember(req, env.Topics)
	if err != nil {
		return 0, nil, fmt.Errorf("%w: %w", ErrInconsistentProtocol, err)
	}
	if slices.Equal(sub.topics, m.subscription.topics) && sub.equalButForTopics(m.subscription) {
		sub = m.subscription
	}
	if isNew {
		claim.owned = []Partition{}
	}
	d := decision{group: g, env: env}
	next, _ := d.updateMember(m, req.ID, sub, claim.owned)
	return next.epoch, d.changes, nil
}

// findForClassicJoin returns the member whose state a join continues. One that has been removed is
// refused, or it would go on consuming and committing for partitions that others now have.
func (g *Group) findForClassicJoin(req ClassicMember, isNew bool) (*member, error) {
	switch holder := g.staticMembers[req.InstanceID]; {
	case isNew && holder != nil:
		return holder, nil
	case isNew:
		return newMember(req.ID), nil
	}
	return g.findClassic(req.ID, req.InstanceID)
}

func (g *Group) findClassic(memberID, instanceID string) (*member, error) {
	m, err := g.find(memberID, instanceID)
	if err == nil && m.subscription.classic == nil {
		return nil, fmt.Errorf("%w: that member uses the consumer protocol", ErrUnknownMember)
	}
	return m, err
}

func (g *Group) findClassicInGeneration(memberID, instanceID string, generation int32) (*member, error) {
	m, err := g.findClassic(memberID, instanceID)
	if err == nil && generation != m.assignment.epoch {
		return nil, ErrIllegalGeneration
	}
	return m, err
}

// SyncClassic returns a classic member's protocol and encoded assignment. The reply may be sent once
// the group's records are committed. The protocol that the request names may be empty.
func (g *Group) SyncClassic(topics *Topics, memberID, instanceID string, generation int32, protocol string) (string, []byte, error) {
	m, err := g.findClassicInGeneration(memberID, instanceID, generation)
	if err != nil {
		return "", nil, err
	}
	preferred := m.subscription.classic.preferred()
	switch a := m.assignment; {
	case protocol != "" && protocol != preferred.Name:
		return "", nil, ErrInconsistentProtocol
	case a.epoch < g.targetEpoch && a.state != unrevoked: // otherwise it needs this reply to learn what to give up
		return "", nil, ErrRebalancing
	}
	encoded, err := encodeClassicAssignment(topics, withoutEpochs(m.assignment.assigned), preferred.Metadata)
	return preferred.Name, encoded, err
}

// HeartbeatClassic returns [ErrRebalancing] if a classic member has a step to take. It goes by the
// target epoch and not the group epoch, so that nobody stops while an assignor is slow or failing.
func (g *Group) HeartbeatClassic(topics *Topics, memberID, instanceID string, generation int32) error {
	m, err := g.findClassicInGeneration(memberID, instanceID, generation)
	if err != nil {
		return err
	}
	a := m.assignment
	if a.epoch < g.targetEpoch || a.state == unrevoked || a.state == unreleased && !g.awaitsRelease(m, topics) {
		return ErrRebalancing
	}
	return nil
}

// awaitsRelease reports whether another member still owns part of m's target. Waiting for all of it
// spares an eager member a stop for each part.
func (g *Group) awaitsRelease(m *member, topics *Topics) bool {
	subscribed := g.subscribedBy(m.subscription, topics)
	return slices.ContainsFunc(m.target, func(p Partition) bool {
		_, has := m.assignment.ownedSince(p)
		return !has && g.owners[p] > 0 && subscribed(p.Topic)
	})
}
