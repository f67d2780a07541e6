package consumercore

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// A ClassicGroup is what a group keeps when it changes its kind.
type ClassicGroup struct {
	Generation int32
	Members    []AssignedMember
}

// An AssignedMember is a classic member and its encoded assignment, which may be empty.
type AssignedMember struct {
	ClassicMember
	Assignment []byte
}

// Upgrade returns the group that continues a classic one, or why there can be none. Every member is
// at the generation's epoch, and its target is what it may be consuming.
//
// The hash of the topics is left unknown, so that the first heartbeat raises the epoch. The classic
// plan may be unfinished, or older than the subscriptions.
func Upgrade(classic ClassicGroup, topics *Topics) (*Group, error) {
	subscriptions := make([]*subscription, len(classic.Members))
	claims := make([]claim, len(classic.Members))
	owners := make(map[Partition]int) // the values index the members
	for i, m := range classic.Members {
		var err error
		subscriptions[i], claims[i], err = readClassicMember(m.ClassicMember, topics)
		if err == nil {
			err = addAssigned(owners, i, m.Assignment, topics)
		}
		if err != nil {
			return nil, fmt.Errorf("member %.255q: %w", m.ID, err)
		}
	}
	addClaimed(owners, claims)
	targets := make([][]Partition, len(classic.Members))
	for p, i := range owners {
		targets[i] = append(targets[i], p)
	}

	g := NewGroupAt(classic.Generation)
	epoch := g.epoch
	for i, m := range classic.Members {
		slices.SortFunc(targets[i], Partition.Compare)
		assigned := slicex.Map(targets[i], func(p Partition) assignedPartition { return assignedPartition{p, epoch} })
		g.Apply(&Change{kind: subscriptionKey, name: m.ID, subscription: subscriptions[i]})
		g.Apply(&Change{kind: targetKey, name: m.ID, target: orEmptyList(targets[i])})
		g.Apply(&Change{kind: assignmentKey, name: m.ID, assignment: &assignment{epoch: epoch, previousEpoch: epoch, assigned: assigned}})
	}
	return g, nil
}

// NewGroupAt returns a group without members that continues from a classic group's generation.
func NewGroupAt(generation int32) *Group {
	g := NewGroup()
	epoch := max(generation, initialEpoch)
	g.Apply(&Change{kind: groupEpochKey, epoch: epoch})
	g.Apply(&Change{kind: targetEpochKey, epoch: epoch})
	return g
}

// addAssigned makes a member the owner of the partitions in its encoded assignment.
func addAssigned(owners map[Partition]int, member int, encoded []byte, topics *Topics) error {
	share, err := assignor.DecodeAssignment(encoded)
	if err != nil {
		return err
	}
	if len(share.UserData) > 0 {
		return errors.New("its assignment has user data, which would be lost")
	}
	partitions, err := topics.identify(share.Partitions)
	if err != nil {
		return err
	}
	for _, p := range partitions {
		if _, taken := owners[p]; taken {
			return fmt.Errorf("it shares %s-%d with another member", topics.Name(p.Topic), p.Number)
		}
		owners[p] = member
	}
	return nil
}

// addClaimed gives each partition that is assigned to nobody to the member that last said it owned
// it. A cooperative member goes on consuming during a rebalance, and also what a plan has withheld,
// until it learns of that.
func addClaimed(owners map[Partition]int, claims []claim) {
	newestFirst := make([]int, len(claims))
	for i := range newestFirst {
		newestFirst[i] = i
	}
	slices.SortStableFunc(newestFirst, func(a, b int) int { return cmp.Compare(claims[b].generation, claims[a].generation) })
	for _, i := range newestFirst {
		for _, p := range claims[i].owned {
			if _, taken := owners[p]; !taken {
				owners[p] = i
			}
		}
	}
}

// HasOnlyClassicMembers reports whether the group has members, and all use the classic protocol.
func (g *Group) HasOnlyClassicMembers() bool {
	return len(g.members) > 0 && g.classicMembers == len(g.members)
}

// AllHaveTargetEpoch reports whether no member is behind the target epoch.
func (g *Group) AllHaveTargetEpoch() bool {
	for _, m := range g.members {
		if m.assignment.epoch < g.targetEpoch {
			return false
		}
	}
	return true
}

// Downgrade returns the classic group that continues one with only classic members, and the changes
// that delete all of this one. Each member has one protocol, which is the same for all, and is
// assigned all that it may be consuming. That is no plan, so the group must rebalance.
func (g *Group) Downgrade(topics *Topics) (ClassicGroup, []Change, error) {
	ids := g.MemberIDs()
	offered := g.members[ids[0]].subscription.classic.protocols
	common := slices.IndexFunc(offered, g.isCommon)
	if common < 0 {
		return ClassicGroup{}, nil, ErrInconsistentProtocol
	}
	classic := ClassicGroup{Generation: g.targetEpoch}
	d := decision{group: g}
	for _, id := range ids {
		m, err := g.members[id].downgrade(offered[common].Name, topics)
		if err != nil {
			return ClassicGroup{}, nil, err
		}
		classic.Members = append(classic.Members, m)
		d.deleteMember(id)
	}
	return classic, append(d.changes, g.Tombstones()...), nil
}

func (m *member) downgrade(protocol string, topics *Topics) (AssignedMember, error) {
	sub := m.subscription
	i := slices.IndexFunc(sub.classic.protocols, func(p ClassicProtocol) bool { return p.Name == protocol })
	if i < 0 {
		return AssignedMember{}, ErrInconsistentProtocol // another member's record lists it twice
	}
	owned := withoutEpochs(slices.Concat(m.assignment.assigned, m.assignment.revoking))
	slices.SortFunc(owned, Partition.Compare)
	encoded, err := encodeClassicAssignment(topics, owned, sub.classic.protocols[i].Metadata)
	return AssignedMember{Assignment: encoded, ClassicMember: ClassicMember{
		ID: m.id, InstanceID: sub.instanceID, ClientID: sub.clientID, ClientHost: sub.clientHost,
		SessionTimeout: sub.classic.sessionTimeout, RebalanceTimeout: sub.rebalanceTimeout,
		Protocols: sub.classic.protocols[i : i+1],
	}}, err
}
