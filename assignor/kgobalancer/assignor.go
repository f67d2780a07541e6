package kgobalancer

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/assignor"
)

// Assignor returns b as an assignor, which makes the calls that a group of
// clients would: b writes each member's metadata, balances, and reads each
// member's assignment. A member's Rack and UserData, if set, replace those that
// b wrote.
//
// The partitions' racks reach b through [kgo.BalanceInfo], which describes a made-up cluster with
// one broker in each rack. A partition's leader is the broker in the first of its racks by name.
// franz-go's own balancers take racks only from a live client, so here they ignore them.
//
// One value of b plays every member, so it must not depend on what it remembers.
// A balancer from [New] does, and is unwrapped instead.
func Assignor(b kgo.GroupBalancer) assignor.Assignor {
	if ours, ok := b.(*balancer); ok {
		return ours.assignor
	}
	return &balancerAssignor{b}
}

// A balancerAssignor is a franz-go balancer as an assignor.
type balancerAssignor struct{ balancer kgo.GroupBalancer }

func (f *balancerAssignor) Name() string { return f.balancer.ProtocolName() }

func (f *balancerAssignor) Cooperative() bool { return f.balancer.IsCooperative() }

func (f *balancerAssignor) JoinData(_ context.Context, self assignor.Member) []byte {
	self = assignor.Group{Members: []assignor.Member{self}}.Sorted().Members[0]
	// Metadata in a format of the balancer's own has no user data to report.
	m, _ := assignor.DecodeSubscription(f.balancer.JoinGroupMetadata(self.Topics, self.Owned, self.Generation))
	return m.UserData
}

// Assigned passes the share to ParseSyncAssignment, which is how a client tells a balancer of it.
func (f *balancerAssignor) Assigned(_ context.Context, share assignor.Share) {
	if assignment, err := assignor.EncodeAssignment(share); err == nil {
		_, _ = f.balancer.ParseSyncAssignment(assignment) // an observer cannot fail the rebalance
	}
}

func (f *balancerAssignor) Assign(g assignor.Group) (assignor.Plan, error) {
	if err := g.Validate(); err != nil {
		return assignor.Plan{}, err
	}
	plan, err := f.assign(g.Sorted())
	if err != nil {
		return assignor.Plan{}, fmt.Errorf("kgobalancer: balancer %q: %w", f.Name(), err)
	}
	return plan, nil
}

func (f *balancerAssignor) assign(g assignor.Group) (plan assignor.Plan, err error) {
	if len(g.Members) == 0 {
		return plan, nil // a balancer may assume that there is at least a leader
	}
	joined := make([]kmsg.JoinGroupResponseMember, len(g.Members))
	for i, m := range g.Members {
		joined[i] = f.join(m)
		plan.Add(m.ID, "")
	}
	b, wanted, err := f.balancer.MemberBalancer(joined)
	if err != nil {
		return plan, err
	}
	partitions := make(map[string]int32, len(wanted))
	for _, t := range g.Topics {
		if _, ok := wanted[t.Name]; ok {
			partitions[t.Name] = t.Partitions
		}
	}
	if informed, ok := b.(kgo.GroupMemberBalancerInfo); ok {
		informed.SetBalanceInfo(balanceInfo(g, wanted))
	}

	var into kgo.IntoSyncAssignment
	if fallible, ok := b.(kgo.GroupMemberBalancerOrError); ok {
		into, err = fallible.BalanceOrError(partitions)
	} else {
		into = b.Balance(partitions)
	}
	if err != nil {
		return plan, err
	} else if into == nil {
		return plan, errors.New("neither a plan nor an error")
	}

	for _, a := range into.IntoSyncAssignment() {
		assigned, err := f.balancer.ParseSyncAssignment(a.MemberAssignment)
		if err != nil {
			return plan, fmt.Errorf("member %q: %w", a.MemberID, err)
		}
		for topic, list := range assigned {
			plan.Add(a.MemberID, topic, list...)
		}
		if share, err := assignor.DecodeAssignment(a.MemberAssignment); err == nil && len(share.UserData) > 0 {
			plan.SetUserData(a.MemberID, share.UserData)
		}
	}
	return plan, nil
}

func (f *balancerAssignor) join(m assignor.Member) kmsg.JoinGroupResponseMember {
	j := kmsg.NewJoinGroupResponseMember()
	j.MemberID = m.ID
	if m.InstanceID != "" {
		j.InstanceID = &m.InstanceID
	}
	j.ProtocolMetadata = f.balancer.JoinGroupMetadata(m.Topics, m.Owned, m.Generation)

	meta := kmsg.NewConsumerMemberMetadata()
	if (m.Rack != "" || m.UserData != nil) && meta.ReadFrom(j.ProtocolMetadata) == nil {
		if m.Rack != "" {
			meta.Rack = &m.Rack
			meta.Version = max(meta.Version, 3)
		}
		if m.UserData != nil {
			meta.UserData = m.UserData
		}
		j.ProtocolMetadata = meta.AppendTo(nil)
	}
	return j
}

// balanceInfo makes up the cluster and the generation that g implies.
func balanceInfo(g assignor.Group, wanted map[string]struct{}) kgo.BalanceInfo {
	brokers := make(map[int32]kgo.BrokerMetadata)
	ids := make(map[string]int32)
	brokerIn := func(rack string) int32 {
		id, ok := ids[rack]
		if !ok {
			id = int32(len(ids))
			ids[rack] = id
			brokers[id] = kgo.BrokerMetadata{NodeID: id, Rack: &rack}
		}
		return id
	}
	topics := make(map[string]kgo.TopicMetadata)
	for _, t := range g.Topics {
		if _, ok := wanted[t.Name]; !ok {
			continue
		}
		partitions := make([]kgo.PartitionMetadata, t.Partitions)
		for p := range partitions {
			partitions[p] = kgo.PartitionMetadata{Topic: t.Name, Partition: int32(p), Leader: -1}
		}
		for p, racks := range t.Racks {
			meta := &partitions[p]
			for _, rack := range racks {
				meta.Replicas = append(meta.Replicas, brokerIn(rack))
				meta.Leader = meta.Replicas[0]
				meta.ISR = meta.Replicas
			}
		}
		topics[t.Name] = kgo.TopicMetadata{Topic: t.Name, Partitions: partitions}
	}

	var generation int32
	for _, m := range g.Members {
		generation = max(generation, m.Generation)
	}
	return kgo.BalanceInfo{
		Generation: generation + 1,
		LeaderID:   g.Members[0].ID,
		Topics:     func() map[string]kgo.TopicMetadata { return topics },
		Brokers:    func() map[int32]kgo.BrokerMetadata { return brokers },
	}
}
