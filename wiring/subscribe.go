package wiring

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/assignor"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// consumerProtocolType is the protocol type under which Kafka's tools can read a group's plan.
const consumerProtocolType = "consumer"

// Subscription asks for a share of the partitions of some topics.
type Subscription struct {
	Group string
	// Member needs only Topics at first. To join again, set ID, Generation and Owned
	// from the last [Assignment].
	Member assignor.Member
	// Strategy is [assignor.Range] if nil. All members of a group use the same.
	Strategy assignor.Assignor
	// SessionTimeout is how long the member may go without a heartbeat, and how long
	// a rebalance waits for it.
	SessionTimeout time.Duration
}

// Assignment is a member's share in one generation of its group.
type Assignment struct {
	// Membership is what to give to Heartbeat and Commit.
	coordinator.Membership
	assignor.Share
}

// Subscribe takes a member through a whole rebalance, for a broker whose clients do
// not make their own plans. It joins the group, runs the strategy if the member leads,
// and returns the member's share. A member whose id has expired gets a new one.
//
// Call it again when Heartbeat or Commit says to join again, and when a topic has
// gained partitions. Under a cooperative strategy, call it again too once the member
// has stopped consuming what its share no longer has.
func (g *Groups) Subscribe(ctx context.Context, sub Subscription) (Assignment, error) {
	if sub.Strategy == nil {
		sub.Strategy = assignor.Range()
	}
	for {
		joined, err := g.join(ctx, sub)
		var share assignor.Share
		if err == nil {
			sub.Member.ID = joined.MemberID
			share, err = g.sync(ctx, sub.Strategy, joined)
		}
		switch {
		case errors.Is(err, coordinator.ErrUnknownMember) && sub.Member.ID != "":
			sub.Member.ID, sub.Member.Owned = "", nil
		case errors.Is(err, coordinator.ErrRebalancing), errors.Is(err, coordinator.ErrIllegalGeneration):
		case err != nil:
			return Assignment{}, err
		default:
			if observer, ok := sub.Strategy.(assignor.Observer); ok {
				observer.Assigned(ctx, share)
			}
			return Assignment{joined.Membership, share}, nil
		}
	}
}

func (g *Groups) join(ctx context.Context, sub Subscription) (coordinator.JoinResult, error) {
	if joiner, ok := sub.Strategy.(assignor.Joiner); ok {
		sub.Member.UserData = joiner.JoinData(ctx, sub.Member)
	}
	metadata, err := assignor.EncodeSubscription(sub.Member)
	if err != nil {
		return coordinator.JoinResult{}, err
	}
	return g.Join(ctx, coordinator.JoinRequest{
		Group: sub.Group, MemberID: sub.Member.ID, InstanceID: sub.Member.InstanceID, SessionTimeout: sub.SessionTimeout,
		ProtocolType: consumerProtocolType, Protocols: []coordinator.Protocol{{Name: sub.Strategy.Name(), Metadata: metadata}},
	})
}

func (g *Groups) sync(ctx context.Context, strategy assignor.Assignor, joined coordinator.JoinResult) (assignor.Share, error) {
	req := coordinator.SyncRequest{Membership: joined.Membership}
	if joined.MemberID == joined.Leader {
		var err error
		if req.Plan, err = computePlan(strategy, joined.Members, g.node.Metadata()); err != nil {
			// Leave, or the others would wait for the plan until the leader's session ended.
			_, leaveErr := g.Leave(ctx, joined.Group, coordinator.Leaver{MemberID: joined.MemberID})
			return assignor.Share{}, errors.Join(fmt.Errorf("wiring: strategy %s: %w", strategy.Name(), err), leaveErr)
		}
	}
	synced, err := g.Sync(ctx, req)
	if err != nil {
		return assignor.Share{}, err
	}
	return assignor.DecodeAssignment(synced.Assignment)
}

// computePlan runs a strategy over a generation's members, and the topics that any of them wants.
func computePlan(strategy assignor.Assignor, members []coordinator.Member, cluster *controller.Metadata) (_ map[string][]byte, err error) {
	defer guard.Recover(&err, "Assign")
	var group assignor.Group
	racks := map[brokerkit.BrokerID]string{}
	for _, b := range cluster.Brokers {
		racks[b.ID] = b.Rack
	}
	listed := map[string]bool{}
	for _, m := range members {
		member, err := assignor.DecodeSubscription(m.Metadata)
		if err != nil {
			return nil, fmt.Errorf("member %s: %w", m.ID, err)
		}
		member.ID, member.InstanceID = m.ID, m.InstanceID
		group.Members = append(group.Members, member)
		for _, name := range member.Topics {
			if t, ok := cluster.Topic(name); ok && !listed[name] {
				listed[name] = true
				group.Topics = append(group.Topics, assignorTopic(t, racks))
			}
		}
	}
	result, err := strategy.Assign(group)
	if err != nil {
		return nil, err
	}
	return assignor.EncodePlan(result)
}
