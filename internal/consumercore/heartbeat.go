package consumercore

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

// Heartbeat decides on a request that [Heartbeat.Check] has accepted. The reply may be sent once
// the changes are committed. A refusal has no changes.
func (g *Group) Heartbeat(env Env, req *Heartbeat) (Reply, []Change, error) {
	if req.Epoch < JoinEpoch {
		return g.leave(env, req)
	}
	m, err := g.findForHeartbeat(req)
	if err != nil {
		return Reply{}, nil, err
	}
	sub := m.subscription.updatedBy(req)
	if sub.pattern != "" && g.patterns[sub.pattern] == nil {
		if err := checkPattern(sub.pattern); err != nil {
			return Reply{}, nil, err
		}
	}

	d := decision{group: g, env: env}
	next, targetIsCurrent := d.updateMember(m, req.MemberID, sub, req.Owned)

	reply := Reply{MemberID: req.MemberID, Epoch: next.epoch}
	reply.AwaitsTarget = len(next.assigned) == 0 && (!targetIsCurrent || g.awaitsFirstMatch(sub.pattern))
	if next.state == unreleased {
		reply.AwaitingRelease = max(g.awaitingRelease, 1)
	}
	mayHaveMissedReply := req.isFull() || req.Epoch != m.assignment.epoch
	if mayHaveMissedReply || next != m.assignment && !slices.Equal(next.assigned, m.assignment.assigned) {
		reply.Assigned = withoutEpochs(next.assigned)
	}
	return reply, d.changes, nil
}

// updateMember gives m an id and a subscription, either of which may be the one that it has, and
// takes its next step towards its target.
func (d *decision) updateMember(m *member, id string, sub *subscription, owned []Partition) (next *assignment, targetIsCurrent bool) {
	g := d.group
	d.inputChanged = !m.hasRecords()
	replaces := m.id != id
	if replaces {
		d.deleteMember(m.id)
	}
	if replaces || sub != m.subscription {
		d.add(Change{kind: subscriptionKey, name: id, subscription: sub})
		d.replaceSubscription(m.subscription, sub)
	}
	if replaces && m.target != nil {
		d.add(Change{kind: targetKey, name: id, target: m.target})
	}
	targetIsCurrent = d.raiseEpochIfNeeded() == g.targetEpoch

	next = m.assignment
	if !targetIsCurrent || !g.isReconciled(m) {
		next = g.reconcile(m, g.subscribedBy(sub, d.env.Topics), owned)
	}
	if replaces || next != m.assignment {
		d.add(Change{kind: assignmentKey, name: id, assignment: next})
	}
	return next, targetIsCurrent
}

// findForHeartbeat returns the member whose state a request continues. For a join that may be a
// new member, or a static member's predecessor.
func (g *Group) findForHeartbeat(req *Heartbeat) (*member, error) {
	if req.Epoch == JoinEpoch {
		return g.findForJoin(req)
	}
	m, err := g.find(req.MemberID, req.InstanceID)
	if err != nil {
		return nil, err
	}
	a := m.assignment
	// The reply that raised the epoch may have been lost.
	missedReply := req.Epoch == a.previousEpoch && req.Epoch < a.epoch && a.includesAll(req.Owned)
	if req.Epoch != a.epoch && !missedReply {
		return nil, fmt.Errorf("%w: it is %d, not %d, so give up all partitions and join again", ErrFencedEpoch, a.epoch, req.Epoch)
	}
	return m, nil
}

func (g *Group) findForJoin(req *Heartbeat) (*member, error) {
	m, holder := g.members[req.MemberID], g.staticMembers[req.InstanceID]
	switch {
	case m != nil && (req.InstanceID == "" || m == holder):
		return m, nil // it was fenced, or the reply to its join was lost
	case m != nil:
		return nil, fmt.Errorf("%w: a member cannot change its instance id", ErrInvalidRequest)
	case holder == nil:
		return newMember(req.MemberID), nil
	case holder.assignment.epoch == StaticLeaveEpoch:
		return holder, nil
	case holder.subscription.classic != nil:
		return holder, nil // a classic static member never says that it leaves
	}
	return nil, ErrUnreleasedInstance
}

// find returns the member that a request other than a join comes from.
func (g *Group) find(memberID, instanceID string) (*member, error) {
	return FindMember(g.members, g.staticMembers, memberID, instanceID)
}

// FindMember returns the member that a request comes from, in a group of either kind. The maps are
// by member id and by instance id.
func FindMember[M any](members, staticMembers map[string]*M, memberID, instanceID string) (*M, error) {
	m := members[memberID]
	if instanceID != "" {
		switch holder := staticMembers[instanceID]; {
		case holder == nil:
			return nil, ErrUnknownMember
		case holder != m:
			return nil, ErrFencedInstance
		}
	}
	if m == nil {
		return nil, ErrUnknownMember
	}
	return m, nil
}

func (g *Group) leave(env Env, req *Heartbeat) (Reply, []Change, error) {
	m, err := g.find(req.MemberID, req.InstanceID)
	if err != nil {
		return Reply{}, nil, err
	}
	reply := Reply{MemberID: m.id, Epoch: req.Epoch}
	if req.Epoch == LeaveEpoch {
		return reply, g.Remove(env, m.id), nil
	}
	// The member has stopped consuming, so what it was revoking is free. The rest keep their epochs,
	// since its successor may have the same member id.
	a := m.assignment
	left := &assignment{epoch: StaticLeaveEpoch, previousEpoch: a.previousEpoch, state: a.state, assigned: a.assigned}
	return reply, []Change{{kind: assignmentKey, name: m.id, assignment: left}}, nil
}

// updatedBy returns the subscription after a request, which is s itself if nothing changes.
// A join inherits only the instance id.
func (s *subscription) updatedBy(req *Heartbeat) *subscription {
	next := *s
	if req.Epoch == JoinEpoch {
		next = subscription{instanceID: cmp.Or(req.InstanceID, s.instanceID)}
	}
	next.clientID, next.clientHost, next.classic = req.ClientID, req.ClientHost, nil
	next.rack = cmp.Or(req.Rack, next.rack)
	next.assignor = cmp.Or(req.Assignor, next.assignor)
	if req.RebalanceTimeout > 0 {
		next.rebalanceTimeout = asStoredTimeout(req.RebalanceTimeout)
	}
	if req.Topics != nil {
		next.setTopics(req.Topics)
	}
	if req.Pattern != nil {
		next.pattern = *req.Pattern
	}
	keepsTopics := req.Topics == nil && req.Epoch != JoinEpoch || slices.Equal(next.topics, s.topics)
	if keepsTopics && next.equalButForTopics(s) {
		return s
	}
	return new(next)
}

// asStoredTimeout returns d as a replay would find it.
func asStoredTimeout(d time.Duration) time.Duration {
	return time.Duration(min(max(d.Milliseconds(), 1), math.MaxInt32)) * time.Millisecond
}

func (s *subscription) equalButForTopics(other *subscription) bool {
	return s.instanceID == other.instanceID && s.rack == other.rack &&
		s.clientID == other.clientID && s.clientHost == other.clientHost &&
		s.pattern == other.pattern && s.assignor == other.assignor &&
		s.rebalanceTimeout == other.rebalanceTimeout && s.classic.equal(other.classic)
}

// CheckCommit says whether a member may commit offsets for the given partitions, which it asks
// for only if it needs them. A commit can arrive late, and must not undo those of a later owner.
//
//   - An older epoch than the member's is good for the partitions that it has had since then, as a
//     heartbeat can overtake a commit (KIP-1251).
//   - Its present epoch is good for any partition if that is the group's epoch too, as in Kafka.
//   - Otherwise it may have lost a partition and kept its epoch: by unsubscribing, while it gives up
//     others, or by being removed and joining again. So its present epoch is good only for its own
//     partitions, and for those without an owner if nobody can have had them in a later epoch.
func (g *Group) CheckCommit(memberID string, epoch int32, partitions func() []Partition) error {
	m := g.members[memberID]
	if m == nil {
		return ErrUnknownMember
	}
	a, refusal := m.assignment, ErrStaleEpoch
	if m.subscription.classic != nil {
		refusal = ErrIllegalGeneration
	}
	if epoch <= JoinEpoch || epoch > a.epoch {
		return fmt.Errorf("%w: it is %d, and the member's is %d", refusal, epoch, a.epoch)
	}
	if epoch == a.epoch && epoch >= g.epoch {
		return nil
	}
	for _, p := range partitions() {
		since, has := a.ownedSince(p)
		if !has && epoch == a.epoch && g.owners[p] == 0 && g.releasedEpoch <= epoch {
			continue
		}
		if !has || since > epoch {
			return fmt.Errorf("%w: the member has not had %v since epoch %d", refusal, p, epoch)
		}
	}
	return nil
}
