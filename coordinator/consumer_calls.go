package coordinator

import (
	"context"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/consumercore"
	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/shard/host"
)

// These epochs of a [ConsumerHeartbeatRequest] have a meaning of their own.
const (
	// JoinEpoch joins the group, or joins it again with no partitions.
	JoinEpoch int32 = 0
	// LeaveEpoch leaves the group.
	LeaveEpoch int32 = -1
	// StaticLeaveEpoch keeps a static member's partitions for the next with its instance id, until
	// its session ends.
	StaticLeaveEpoch int32 = -2
)

// TopicIDPartition names a partition by its topic's id.
type TopicIDPartition struct {
	TopicID   brokerkit.TopicID
	Partition int32
}

// ConsumerHeartbeatRequest is the one request by which a member of a consumer group joins, stays,
// confirms its partitions and leaves.
type ConsumerHeartbeatRequest struct {
	Group string
	// MemberID is the member's own choice. If it is empty in a join, the coordinator makes one.
	MemberID string
	// Epoch is the one in the member's last result, or one of the constants.
	Epoch int32
	// InstanceID, unless empty, makes the member static.
	InstanceID           string
	ClientID, ClientHost string
	// MayDescribe, unless nil, keeps the topics that it refuses from matching Pattern. Members with
	// the same pattern share the outcome. It is called on another goroutine, perhaps after the
	// request has been answered.
	MayDescribe func(topic string) bool

	// In the fields below, the zero value means unchanged. A join, and the first request after an
	// error, need RebalanceTimeout, Topics or Pattern, and an Owned that is not nil.

	Rack string
	// Assignor names one of the strategies in [ConsumerOptions].
	Assignor string
	// RebalanceTimeout is how long the member may take to give partitions up before it is removed.
	RebalanceTimeout time.Duration
	Topics           []string
	// Pattern is RE2, and must match a topic's whole name. The empty string removes it.
	Pattern *string
	// Owned lists the partitions that the member is consuming. In a join it must be empty.
	Owned []TopicIDPartition
}

// ConsumerHeartbeatResult tells a member what to consume.
type ConsumerHeartbeatResult struct {
	MemberID string
	// Epoch is for the next heartbeat, and is the [Membership.Generation] of commits.
	Epoch int32
	// Interval is when to send the next heartbeat.
	Interval time.Duration
	// Assigned, unless nil, is all that the member may now consume. It must stop consuming any
	// other partition, and then send a heartbeat with Owned, so that another member can have it.
	Assigned []TopicIDPartition
}

// ConsumerDescription is what [Coordinator.DescribeConsumerGroup] tells of a group.
type ConsumerDescription struct {
	Group string
	State State
	// Epoch rises when the members or their topics change. TargetEpoch is the one for which the
	// members' targets were computed.
	Epoch, TargetEpoch int32
	Assignor           string
	// AssignmentError is why the group still has its old targets, if an assignment has failed.
	AssignmentError error
	// Members is sorted by id.
	Members []ConsumerMember
}

// ConsumerMember describes one member of a consumer group.
type ConsumerMember struct {
	ConsumerIdentity
	Epoch   int32
	Topics  []string
	Pattern string
	// Assigned is what it may consume, Revoking what it has yet to give up, and Target what it
	// will have in the end.
	Assigned, Revoking, Target []TopicIDPartition
	// Classic says that it uses the classic protocol.
	Classic bool
}

// ConsumerHeartbeat serves a member of a consumer group (KIP-848), and needs [Options.Consumer].
// It waits until all that its result rests on is committed, but not for an assignment: a new
// member gets its partitions in a later heartbeat.
//
// A join makes a classic group a consumer group, which keeps its offsets and its members. If the
// group cannot be converted, [ErrGroupNotFound] says why.
func (c *Coordinator) ConsumerHeartbeat(ctx context.Context, req ConsumerHeartbeatRequest) (ConsumerHeartbeatResult, error) {
	given := req.core()
	result, err := host.Call(ctx, c.host, req.Group, func(m *machine, reply func(core.ConsumerHeartbeatResult, error)) {
		m.ConsumerHeartbeat(given, reply)
	})
	return ConsumerHeartbeatResult{
		MemberID: result.MemberID, Epoch: result.Epoch, Interval: result.Interval, Assigned: partitionsOf(result.Assigned),
	}, err
}

// DescribeConsumerGroup returns a consumer group's state and members. A classic group gives
// [ErrGroupNotFound].
func (c *Coordinator) DescribeConsumerGroup(ctx context.Context, group string) (ConsumerDescription, error) {
	d, err := host.Call(ctx, c.host, group, func(m *machine, reply func(core.ConsumerDescription, error)) {
		m.DescribeConsumerGroup(group, reply)
	})
	if err != nil {
		return ConsumerDescription{}, err
	}
	return ConsumerDescription{
		Group: group, State: State(core.StateOf(d.State)), Epoch: d.Epoch, TargetEpoch: d.TargetEpoch,
		Assignor: d.Assignor, AssignmentError: d.AssignmentError, Members: mapOrNil(d.Members, consumerMemberOf),
	}, nil
}

func (r ConsumerHeartbeatRequest) core() core.ConsumerHeartbeatRequest {
	return core.ConsumerHeartbeatRequest{Group: r.Group, MayDescribe: r.MayDescribe, Heartbeat: consumercore.Heartbeat{
		MemberID: r.MemberID, Epoch: r.Epoch, InstanceID: r.InstanceID, ClientID: r.ClientID, ClientHost: r.ClientHost,
		Rack: r.Rack, Assignor: r.Assignor, RebalanceTimeout: r.RebalanceTimeout, Topics: r.Topics, Pattern: r.Pattern,
		Owned: mapOrNil(r.Owned, func(p TopicIDPartition) consumercore.Partition {
			return consumercore.Partition{Topic: p.TopicID, Number: p.Partition}
		}),
	}}
}

func consumerMemberOf(m consumercore.Member) ConsumerMember {
	return ConsumerMember{
		ConsumerIdentity: ConsumerIdentity(m.Identity), Epoch: m.Epoch, Topics: m.Topics, Pattern: m.Pattern, Classic: m.Classic,
		Assigned: partitionsOf(m.Assigned), Revoking: partitionsOf(m.Revoking), Target: partitionsOf(m.Target),
	}
}

func partitionsOf(list []consumercore.Partition) []TopicIDPartition {
	return mapOrNil(list, func(p consumercore.Partition) TopicIDPartition { return TopicIDPartition{p.Topic, p.Number} })
}
