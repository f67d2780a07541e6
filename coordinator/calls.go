package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/brokerkit/brokerkit"
	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// Join waits until the group's next generation begins, or returns the current
// one if the member is in it and asks for nothing new. With
// [ErrMemberIDRequired], the result holds the member id.
func (c *Coordinator) Join(ctx context.Context, req JoinRequest) (JoinResult, error) {
	result, err := call(ctx, c, req.Group, func(s *core.Shard, reply func(core.JoinResult, error)) { s.Join(req.core(), reply) })
	return joinResultOf(result), err
}

// Sync follows Join. It waits until the leader's plan is committed, and returns
// the member's share.
func (c *Coordinator) Sync(ctx context.Context, req SyncRequest) (SyncResult, error) {
	result, err := call(ctx, c, req.Group, func(s *core.Shard, reply func(core.SyncResult, error)) { s.Sync(req.core(), reply) })
	return SyncResult(result), err
}

// Heartbeat renews a member's session. It returns [ErrRebalancing] when the
// member must join again. While the group is loading it returns nil: no session
// can expire then, and the member has no reason to stop.
func (c *Coordinator) Heartbeat(ctx context.Context, who Membership) error {
	_, err := call(ctx, c, who.Group, func(s *core.Shard, reply func(struct{}, error)) {
		reply(struct{}{}, s.Heartbeat(core.Membership(who)))
	})
	if !errors.Is(err, ErrLoading) {
		return err
	}
	p, err := c.partitionOf(who.Group)
	if err != nil {
		return err
	}
	return p.confirm(ctx)
}

// Leave removes members and starts a rebalance. Unless it fails as a whole, it
// returns one error for each leaver, nil for those that have left.
func (c *Coordinator) Leave(ctx context.Context, group string, leavers ...Leaver) ([]error, error) {
	named := each(leavers, func(l Leaver) core.Leaver { return core.Leaver(l) })
	return call(ctx, c, group, func(s *core.Shard, reply func([]error, error)) { s.Leave(group, named, reply) })
}

// Commit stores offsets and waits until the journal has committed them. Unless it
// fails as a whole, it returns one error for each offset. Those with nil were
// stored, atomically. To commit without joining, use [Standalone].
func (c *Coordinator) Commit(ctx context.Context, who Membership, offsets ...Offset) ([]error, error) {
	given := each(offsets, func(o Offset) core.Offset { return core.Offset(o) })
	commit := func(s *core.Shard, reply func([]error, error)) { s.Commit(core.Membership(who), given, reply) }
	errs, err := callUnlessStored(ctx, c, who.Group, commit, func(errs []error) bool { return slices.Contains(errs, nil) })
	for _, err := range errs {
		c.warnOfLimit(who.Group, err)
	}
	return errs, err
}

// Offsets returns a group's offsets for the given partitions, leaving out those
// for which it has none. If partitions is nil it returns them all, sorted. It
// reflects every Commit that came before it, and waits for them if need be.
func (c *Coordinator) Offsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) ([]Offset, error) {
	found, err := call(ctx, c, group, func(s *core.Shard, reply func([]core.Offset, error)) { s.Fetch(group, partitions, reply) })
	return each(found, func(o core.Offset) Offset { return Offset(o) }), err
}

// DeleteOffsets deletes a group's offsets for the given partitions. Unless it
// fails as a whole, it returns one error for each: nil or [ErrSubscribed].
func (c *Coordinator) DeleteOffsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) ([]error, error) {
	return call(ctx, c, group, func(s *core.Shard, reply func([]error, error)) { s.DeleteOffsets(group, partitions, reply) })
}

// Delete deletes a group that has no members, and its offsets.
func (c *Coordinator) Delete(ctx context.Context, group string) error {
	_, err := call(ctx, c, group, func(s *core.Shard, reply func(struct{}, error)) { s.DeleteGroup(group, reply) })
	return err
}

// Describe returns a group's state and members.
func (c *Coordinator) Describe(ctx context.Context, group string) (Description, error) {
	d, err := call(ctx, c, group, func(s *core.Shard, reply func(core.Description, error)) { reply(s.Describe(group)) })
	return descriptionOf(d), err
}

// List returns the groups of every loaded partition, sorted by id. Rather than
// leave some out, it fails with [ErrLoading] or [ErrUnavailable].
func (c *Coordinator) List(ctx context.Context) ([]Summary, error) {
	var all []Summary
	ctx = c.ShareConfirmation(ctx)
	for _, p := range c.partitions() {
		err := p.confirm(ctx)
		if err == nil {
			err = p.do(ctx, func(s *core.Shard) { all = append(all, each(s.List(), summaryOf)...) })
		}
		if err != nil && !errors.Is(err, ErrNotCoordinator) {
			return nil, err
		}
	}
	slices.SortFunc(all, func(a, b Summary) int { return cmp.Compare(a.Group, b.Group) })
	return all, nil
}

// ForgetTopic deletes every group's offsets for a topic that has been deleted.
// It spares those committed with another topic id, unless id is zero. It does
// not wait for the journals.
func (c *Coordinator) ForgetTopic(name string, id brokerkit.TopicID) {
	for _, p := range c.partitions() {
		p.forget(core.DeletedTopic{Name: name, ID: id})
	}
}

// call gives a request to the group's shard, and returns its reply once that is known to
// have come from the group's coordinator.
func call[T any](ctx context.Context, c *Coordinator, group string, request func(*core.Shard, func(T, error))) (T, error) {
	return callUnlessStored(ctx, c, group, request, func(T) bool { return false })
}

// callUnlessStored is call for a request that may write. If stored says that it did, the
// journal has committed something for this coordinator since, which is confirmation enough.
func callUnlessStored[T any](ctx context.Context, c *Coordinator, group string, request func(*core.Shard, func(T, error)), stored func(T) bool) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	p, err := c.partitionOf(group)
	if err != nil {
		return none, err
	}

	type outcome struct {
		result T
		err    error
	}
	replied := make(chan outcome, 1)
	reply := func(result T, err error) { replied <- outcome{result, err} }
	if err := p.do(ctx, func(s *core.Shard) { request(s, reply) }); err != nil {
		return none, err
	}
	var o outcome
	select {
	case o = <-replied:
	case <-ctx.Done():
		return none, ctx.Err()
	}
	c.warnOfLimit(group, o.err)
	if errors.Is(o.err, ErrNotCoordinator) || errors.Is(o.err, ErrUnavailable) || o.err == nil && stored(o.result) {
		return o.result, o.err
	}
	if err := p.confirm(ctx); err != nil {
		return none, err
	}
	return o.result, o.err
}
