package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit"
	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/shard/host"
)

// Join waits until the group's next generation begins, or returns the current
// one if the member is in it and asks for nothing new. With
// [ErrMemberIDRequired], the result holds the member id.
func (c *Coordinator) Join(ctx context.Context, req JoinRequest) (JoinResult, error) {
	result, err := host.Call(ctx, c.host, req.Group, func(m *machine, reply func(core.JoinResult, error)) { m.Join(req.core(), reply) })
	return joinResultOf(result), err
}

// Sync follows Join. It waits until the leader's plan is committed, and returns
// the member's share.
func (c *Coordinator) Sync(ctx context.Context, req SyncRequest) (SyncResult, error) {
	result, err := host.Call(ctx, c.host, req.Group, func(m *machine, reply func(core.SyncResult, error)) { m.Sync(req.core(), reply) })
	return SyncResult(result), err
}

// Heartbeat renews a member's session. It returns [ErrRebalancing] when the
// member must join again. While the group is loading it returns nil: no session
// can expire then, and the member has no reason to stop.
func (c *Coordinator) Heartbeat(ctx context.Context, who Membership) error {
	_, err := host.Call(ctx, c.host, who.Group, func(m *machine, reply func(struct{}, error)) {
		reply(struct{}{}, m.Heartbeat(core.Membership(who)))
	})
	if !errors.Is(err, ErrLoading) {
		return err
	}
	return c.host.Confirm(ctx, who.Group)
}

// Leave removes members and starts a rebalance. Unless it fails as a whole, it
// returns one error for each leaver, nil for those that have left.
func (c *Coordinator) Leave(ctx context.Context, group string, leavers ...Leaver) ([]error, error) {
	named := mapOrNil(leavers, func(l Leaver) core.Leaver { return core.Leaver(l) })
	return host.Call(ctx, c.host, group, func(m *machine, reply func([]error, error)) { m.Leave(group, named, reply) })
}

// Commit stores offsets and waits until the journal has committed them. Unless it
// fails as a whole, it returns one error for each offset. Those with nil were
// stored, atomically. To commit without joining, use [Standalone].
func (c *Coordinator) Commit(ctx context.Context, who Membership, offsets ...Offset) ([]error, error) {
	given := mapOrNil(offsets, func(o Offset) core.Offset { return core.Offset(o) })
	return c.commit(ctx, who.Group, func(m *machine, reply func([]error, error)) { m.Commit(core.Membership(who), given, reply) })
}

// Advance is [Coordinator.Commit], except that it keeps a partition's offset if that is higher than the
// one given. So a request that was given up and arrives late cannot undo a newer one.
func (c *Coordinator) Advance(ctx context.Context, who Membership, offsets ...Offset) ([]error, error) {
	given := mapOrNil(offsets, func(o Offset) core.Offset { return core.Offset(o) })
	return c.commit(ctx, who.Group, func(m *machine, reply func([]error, error)) { m.Advance(core.Membership(who), given, reply) })
}

// commit runs a request that stores offsets.
func (c *Coordinator) commit(ctx context.Context, group string, request func(*machine, func([]error, error))) ([]error, error) {
	errs, err := host.CallWrite(ctx, c.host, group, request, func(errs []error) bool { return slices.Contains(errs, nil) })
	for _, err := range errs {
		c.warnOfLimit(group, err)
	}
	return errs, err
}

// Offsets returns a group's offsets for the given partitions, leaving out those
// for which it has none. If partitions is nil it returns them all, sorted. It
// reflects every Commit that came before it, and waits for them if need be.
func (c *Coordinator) Offsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) ([]Offset, error) {
	found, err := host.Call(ctx, c.host, group, func(m *machine, reply func([]core.Offset, error)) { m.FetchOffsets(group, partitions, reply) })
	return mapOrNil(found, func(o core.Offset) Offset { return Offset(o) }), err
}

// DeleteOffsets deletes a group's offsets for the given partitions. Unless it
// fails as a whole, it returns one error for each: nil or [ErrSubscribed].
func (c *Coordinator) DeleteOffsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) ([]error, error) {
	return host.Call(ctx, c.host, group, func(m *machine, reply func([]error, error)) { m.DeleteOffsets(group, partitions, reply) })
}

// Delete deletes a group that has no members, and its offsets or its share state. If the deletion
// of a share group fails, the rest of its state may still be deleted, and the empty group stays.
func (c *Coordinator) Delete(ctx context.Context, group string) error {
	_, err := callWhenIdle(ctx, c, group, func(m *machine, reply func(struct{}, error)) { m.DeleteGroup(group, reply) })
	return err
}

// Describe returns a classic group's state and members. Any other type gives [ErrGroupNotFound].
func (c *Coordinator) Describe(ctx context.Context, group string) (Description, error) {
	d, err := host.Call(ctx, c.host, group, func(m *machine, reply func(core.Description, error)) { reply(m.Describe(group)) })
	return descriptionOf(d), err
}

// List returns the groups of every loaded partition, sorted by id. Rather than
// leave some out, it fails with [ErrLoading] or [ErrUnavailable].
func (c *Coordinator) List(ctx context.Context) ([]Summary, error) {
	var all []Summary
	err := c.host.ReadAll(ctx, func(m *machine) { all = append(all, mapOrNil(m.List(), summaryOf)...) })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(all, func(a, b Summary) int { return cmp.Compare(a.Group, b.Group) })
	return all, nil
}

// ForgetTopic deletes every group's offsets for a topic that has been deleted. It keeps those
// committed with another topic id, unless id is zero. It does not wait for the journals.
func (c *Coordinator) ForgetTopic(name string, id brokerkit.TopicID) {
	// A partition that is loading may drop the event. Retention then deletes the offsets.
	c.host.Broadcast(func(m *machine) { m.DeleteTopicOffsets(core.DeletedTopic{Name: name, ID: id}) })
}
