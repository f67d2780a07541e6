package wiring

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// consumerGroupsFormat is the first format in which [OffsetsTopic] may hold consumer groups.
const consumerGroupsFormat = 2

// newConsumerProtocol returns what the coordinator needs to assign partitions itself.
func newConsumerProtocol(cfg GroupsConfig) (*coordinator.ConsumerProtocol, error) {
	all := settings.ForGroups(cfg.Settings)
	if err := all.CheckAssignors(assignorNames(cfg.Assignors)...); err != nil {
		return nil, fmt.Errorf("group.consumer.assignors %w", err)
	}
	topics := &topicFollower{metadata: cfg.Node.Metadata, racks: map[brokerkit.BrokerID]string{}}
	return coordinator.NewConsumerProtocol(nil, coordinator.ConsumerOptions{
		Assignors:         cfg.Assignors,
		DefaultAssignor:   all.ConsumerAssignors[0],
		ExcludedAssignors: all.ExcludedAssignors(),
		TopicChanges:      topics.changes,
		MaxGroupSize:      all.ConsumerMaxSize,
		NoUpgrade:         !all.Upgrade,
		NoDowngrade:       !all.Downgrade,
		GroupTimings: func(group string) coordinator.ConsumerTimings {
			own := all.Group(cfg.Node.Metadata().GroupSettings(group)).Consumer
			// In the settings zero is no wait, and in the options it selects the default.
			own.AssignmentInterval = max(own.AssignmentInterval, time.Nanosecond)
			return coordinator.ConsumerTimings(own)
		},
	})
}

// assignorNames skips a nil assignor, which the coordinator refuses.
func assignorNames(assignors []coordinator.ServerAssignor) (names []string) {
	for _, a := range assignors {
		if a.Assignor != nil {
			names = append(names, a.Assignor.Name())
		}
	}
	return names
}

// CheckConsumerFormat returns an error that matches [controller.ErrNeedsFormat] if the cluster's
// format is too old for consumer groups (KIP-848).
func (g *Groups) CheckConsumerFormat() error {
	if format := g.node.Metadata().Format; format != 0 && format < consumerGroupsFormat {
		return fmt.Errorf("%w: the consumer protocol needs format %d, and the cluster has format %d: upgrade every broker, and run `brokerkit store format raise STORE %[2]d`",
			controller.ErrNeedsFormat, consumerGroupsFormat, format)
	}
	return nil
}

// ConsumerHeartbeat is [coordinator.Coordinator.ConsumerHeartbeat], but fails as
// [Groups.CheckConsumerFormat] does.
func (g *Groups) ConsumerHeartbeat(ctx context.Context, req coordinator.ConsumerHeartbeatRequest) (coordinator.ConsumerHeartbeatResult, error) {
	if g.node.Metadata().Format == 0 { // the broker has yet to join its cluster
		return coordinator.ConsumerHeartbeatResult{}, coordinator.ErrNotCoordinator
	}
	if err := g.CheckConsumerFormat(); err != nil {
		return coordinator.ConsumerHeartbeatResult{}, err
	}
	return g.Coordinator.ConsumerHeartbeat(ctx, req)
}
