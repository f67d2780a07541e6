package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/brokerkit/brokerkit"
	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/shard/host"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// These are the errors of one item in a request about a share group's offsets.
var (
	// ErrUnknownPartition means that the coordinator's topics do not include the partition.
	ErrUnknownPartition = core.ErrUnknownPartition
	// ErrNoShareState means that the group has nothing to delete in the topic.
	ErrNoShareState = core.ErrNoShareState
)

// ShareHeartbeatRequest is the one request by which a member of a share group joins, stays and leaves.
type ShareHeartbeatRequest struct {
	Group string
	// MemberID is the member's own choice, of 1 to 36 characters.
	MemberID string
	// Epoch is the one in the member's last result, [JoinEpoch] or [LeaveEpoch].
	Epoch                int32
	ClientID, ClientHost string
	// For Rack and Topics the zero value means unchanged. A join, and the first request after an
	// error, need Topics.
	Rack   string
	Topics []string
}

// ShareHeartbeatResult tells a member where to acquire records.
type ShareHeartbeatResult struct {
	// Epoch is for the next heartbeat, and Interval is when to send that.
	Epoch    int32
	Interval time.Duration
	// Assigned, unless nil, replaces the member's partitions at once. It is sorted. Other members
	// may have the same ones.
	Assigned []TopicIDPartition
}

// ShareDescription is what [Coordinator.DescribeShareGroup] tells of a group.
type ShareDescription struct {
	Group string
	// State is [Empty] or [Stable].
	State State
	// Epoch rises when the members or their partitions change. TargetEpoch is the one for which the
	// members' targets were computed.
	Epoch, TargetEpoch int32
	// Assignor is always "simple".
	Assignor string
	// AssignmentError is why some partitions are not assigned, if a step towards that has failed.
	AssignmentError error
	// Members is sorted by id.
	Members []ShareMember
}

// ShareMember describes one member of a share group.
type ShareMember struct {
	MemberID, Rack       string
	ClientID, ClientHost string
	Epoch                int32
	Topics               []string
	// Assigned is what it was last told, and Target what its next heartbeat will tell it.
	Assigned, Target []TopicIDPartition
}

// ShareHeartbeat serves a member of a share group (KIP-932), and needs [Options.Share]. It waits
// until all that its result rests on is committed. A new member gets its partitions in a later
// heartbeat, which it is asked to send as soon as they should be ready.
//
// A group of any other type gives [ErrGroupNotFound], even if it has no members.
func (c *Coordinator) ShareHeartbeat(ctx context.Context, req ShareHeartbeatRequest) (ShareHeartbeatResult, error) {
	given := core.ShareHeartbeatRequest{Group: req.Group, Heartbeat: sharegroupcore.Heartbeat{
		MemberID: req.MemberID, Epoch: req.Epoch, ClientID: req.ClientID, ClientHost: req.ClientHost, Rack: req.Rack, Topics: req.Topics,
	}}
	result, err := callWhenIdle(ctx, c, req.Group, func(m *machine, reply func(core.ShareHeartbeatResult, error)) { m.ShareHeartbeat(given, reply) })
	return ShareHeartbeatResult{Epoch: result.Epoch, Interval: result.Interval, Assigned: partitionsOf(result.Assigned)}, err
}

// DescribeShareGroup returns a share group's state and members. Any other type of group gives
// [ErrGroupNotFound].
func (c *Coordinator) DescribeShareGroup(ctx context.Context, group string) (ShareDescription, error) {
	d, err := host.Call(ctx, c.host, group, func(m *machine, reply func(core.ShareDescription, error)) { m.DescribeShareGroup(group, reply) })
	if err != nil {
		return ShareDescription{}, err
	}
	return ShareDescription{
		Group: group, State: State(d.State), Epoch: d.Epoch, TargetEpoch: d.TargetEpoch,
		Assignor: sharegroupcore.AssignorName, AssignmentError: d.AssignmentError, Members: mapOrNil(d.Members, shareMemberOf),
	}, nil
}

func shareMemberOf(m sharegroupcore.Member) ShareMember {
	return ShareMember{
		MemberID: m.ID, Rack: m.Rack, ClientID: m.ClientID, ClientHost: m.ClientHost, Epoch: m.Epoch, Topics: m.Topics,
		Assigned: partitionsOf(m.Assigned), Target: partitionsOf(m.Target),
	}
}

// SharePartitions returns the partitions in which a group has share state, sorted. A group that is
// not a share group, or does not exist, has none.
func (c *Coordinator) SharePartitions(ctx context.Context, group string) ([]TopicIDPartition, error) {
	found, err := host.Call(ctx, c.host, group, func(m *machine, reply func([]sharegroupcore.Partition, error)) { m.SharePartitions(group, reply) })
	return partitionsOf(found), err
}

// AlterShareOffsets makes a share group without members start anew at the given offsets, and creates
// the group if need be. Unless it fails as a whole, it returns one error for each offset. After
// [ErrUnavailable] a partition may have either state.
func (c *Coordinator) AlterShareOffsets(ctx context.Context, group string, starts ...ShareStart) ([]error, error) {
	given := mapOrNil(starts, func(s ShareStart) sharegroupcore.Start {
		return sharegroupcore.Start{Partition: sharegroupcore.Partition{Topic: s.TopicID, Number: s.Partition}, Offset: s.Offset}
	})
	return callWhenIdle(ctx, c, group, func(m *machine, reply func([]error, error)) { m.AlterShareOffsets(group, given, reply) })
}

// DeleteShareOffsets deletes what a share group without members has stored for the given topics.
// Unless it fails as a whole, it returns one error for each. After [ErrUnavailable] for a topic, the
// coordinator goes on trying.
func (c *Coordinator) DeleteShareOffsets(ctx context.Context, group string, topics ...brokerkit.TopicID) ([]error, error) {
	return callWhenIdle(ctx, c, group, func(m *machine, reply func([]error, error)) { m.DeleteShareOffsets(group, topics, reply) })
}

// callWhenIdle is [host.Call] for a request that must wait while its group's share state is being
// changed. It waits for about as long as one such change may take.
func callWhenIdle[T any](ctx context.Context, c *Coordinator, group string, request func(*machine, func(T, error))) (T, error) {
	backoff := syncx.Backoff{Min: 2 * time.Millisecond, Max: 40 * time.Millisecond}
	deadline := time.Now().Add(c.opts.CommitTimeout)
	for {
		result, err := host.Call(ctx, c.host, group, request)
		if !errors.Is(err, core.ErrBusy) || time.Now().After(deadline) || !backoff.Wait(ctx, nil) {
			return result, err
		}
	}
}
