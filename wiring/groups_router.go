package wiring

import (
	"context"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
)

// An OffsetRouter takes the calls on a group's offsets to the [Groups] of the group's coordinator, by
// whatever protocol the brokers speak to their clients.
type OffsetRouter interface {
	Commit(ctx context.Context, who coordinator.Membership, offsets ...coordinator.Offset) ([]error, error)
	Offsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) ([]coordinator.Offset, error)
}

// WithRouter returns the same coordinator with its Commit and Offsets given to router, so that they work on
// any broker. Serve clients, and the router's own calls, with g.
func (g *Groups) WithRouter(router OffsetRouter) *Groups {
	routed := *g
	routed.router = router
	return &routed
}

// Commit is [coordinator.Coordinator.Commit]. After [Groups.WithRouter] it works on any broker.
func (g *Groups) Commit(ctx context.Context, who coordinator.Membership, offsets ...coordinator.Offset) ([]error, error) {
	if g.router != nil {
		return g.router.Commit(ctx, who, offsets...)
	}
	return g.Coordinator.Commit(ctx, who, offsets...)
}
