package coordinator

import (
	"context"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// CommitAsClassic is [Coordinator.Commit] for a caller that could not understand [ErrStaleEpoch].
// A member that sends consumer heartbeats gets [ErrClassicCommit].
func (c *Coordinator) CommitAsClassic(ctx context.Context, who Membership, offsets ...Offset) ([]error, error) {
	given := mapOrNil(offsets, func(o Offset) core.Offset { return core.Offset(o) })
	return c.commit(ctx, who.Group, func(m *machine, reply func([]error, error)) {
		if m.UsesConsumerProtocol(core.Membership(who)) {
			reply(nil, ErrClassicCommit)
			return
		}
		m.Commit(core.Membership(who), given, reply)
	})
}

// CheckOffsetReader is for a member of a consumer group that is about to read offsets. It returns
// [ErrUnknownMember] or [ErrStaleEpoch] unless the caller has its present epoch. Other types of
// group let anyone read. Only a refusal is confirmed, since the read that follows will be.
func (c *Coordinator) CheckOffsetReader(ctx context.Context, who Membership) error {
	var refusal error
	err := c.host.Inspect(ctx, who.Group, func(m *machine) { refusal = m.CheckOffsetReader(core.Membership(who)) })
	if err != nil || refusal == nil {
		return err
	}
	if err := c.host.Confirm(ctx, who.Group); err != nil {
		return err
	}
	return refusal
}
