package sim

import (
	"errors"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// These are a consumer's requests in the classic protocol. It cannot tell which kind its group is.

func (m *consumer) joinClassic() {
	if m.kind == eager {
		m.giveUpAll()
	}
	owned := map[string][]int32{topic: m.consuming.numbers()}
	metadata, err := assignor.EncodeSubscription(assignor.Member{Topics: []string{topic}, Owned: owned, Generation: m.Generation})
	if err != nil {
		m.w.failf("encoding a subscription: %w", err)
	}
	req := coordinatorcore.JoinRequest{
		Group: m.Group, MemberID: m.MemberID, InstanceID: m.InstanceID, ClientID: "c",
		SessionTimeout: memberSession, RebalanceTimeout: rebalanceTimeout,
		ProtocolType: "consumer", Protocols: []coordinatorcore.Protocol{{Name: "p", Metadata: metadata}},
		RequireMemberID: m.slot.modern, CanSkipAssignment: true,
	}
	askInOrder(m, rebalanceTimeout+requestTimeout, func(c *coordinator, reply func(coordinatorcore.JoinResult, error)) {
		m.w.consumers.oracle.joinArrived(m)
		c.groups.Join(req, reply)
	}, func(result coordinatorcore.JoinResult, _ answer, err error) {
		if errors.Is(err, coordinatorcore.ErrMemberIDRequired) {
			m.MemberID = result.MemberID
		}
		if !m.handleError(err) {
			return
		}
		m.Membership = result.Membership
		if result.Leader == "" {
			m.w.note(string(m.kind)+" member in a consumer group", "%s, epoch %d", m.MemberID, m.Generation)
		}
		m.syncClassic(m.planIfLeader(result))
	}, m.joinClassic)
}

// planIfLeader withholds a partition that it moves, until its owner has given it up and joined again.
func (m *consumer) planIfLeader(joined coordinatorcore.JoinResult) map[string][]byte {
	w := m.w
	if joined.Leader != m.MemberID {
		m.leadsIn = 0
		return nil
	}
	// A generation keeps its first plan.
	if m.leadsIn != joined.Generation && !joined.SkipAssignment {
		m.plannedPartitions = w.consumers.partitions
	}
	m.leadsIn = joined.Generation

	var claimants [maxGroupPartitions][]string
	for _, other := range joined.Members {
		said, err := assignor.DecodeSubscription(other.Metadata)
		if err != nil {
			w.failf("the subscription of %s: %w", other.ID, err)
		}
		for _, partition := range said.Owned[topic] {
			claimants[partition] = append(claimants[partition], other.ID)
		}
	}
	var plan assignor.Plan
	for partition, ids := range claimants[:w.consumers.partitions] {
		switch {
		case len(ids) == 0:
			plan.Add(pick(w, joined.Members...).ID, topic, int32(partition))
		case len(ids) > 1 || !w.faultsOff && w.chance(0.2):
			w.note("partition withheld", "%d from %v", partition, ids)
		default:
			plan.Add(ids[0], topic, int32(partition))
		}
	}
	encoded, err := assignor.EncodePlan(plan)
	if err != nil {
		w.failf("encoding a plan: %w", err)
	}
	return encoded
}

// hasOutdatedPlan reports whether the member leads a classic group whose topic has grown.
func (m *consumer) hasOutdatedPlan() bool {
	return m.leadsIn != 0 && m.plannedPartitions != m.w.consumers.partitions
}

func (m *consumer) syncClassic(plan map[string][]byte) {
	req := coordinatorcore.SyncRequest{Membership: m.Membership, ProtocolType: "consumer", Protocol: "p", Plan: plan}
	askInOrder(m, commitTimeout+requestTimeout, func(c *coordinator, reply func(coordinatorcore.SyncResult, error)) {
		c.groups.Sync(req, reply)
	}, func(result coordinatorcore.SyncResult, a answer, err error) {
		if !m.handleError(err) {
			return
		}
		share, err := assignor.DecodeAssignment(result.Assignment)
		if err != nil {
			m.w.failf("the assignment of %s: %w", m.MemberID, err)
		}
		m.assigned = setOf(share.Partitions[topic]...)
		m.accept(a)
	}, pick(m.w, m.joinClassic, func() { m.syncClassic(plan) }))
}

func (m *consumer) heartbeatClassic() {
	who := m.Membership
	askInOrder(m, requestTimeout, func(c *coordinator, reply func(struct{}, error)) {
		reply(struct{}{}, c.groups.Heartbeat(who))
	}, func(_ struct{}, a answer, err error) {
		if m.handleError(err) {
			m.accept(a)
		}
	}, m.heartbeatClassic)
}
