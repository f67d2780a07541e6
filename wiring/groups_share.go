package wiring

import (
	"context"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/coordinator/share"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// shareOptions returns what the coordinator needs for share groups, or nil if there is no [Shares].
func (g *Groups) shareOptions() *coordinator.ShareOptions {
	if g.shares == nil {
		return nil
	}
	all := settings.ForGroups(g.settings)
	own := func(group string) settings.Group { return all.Group(g.node.Metadata().GroupSettings(group)) }
	return &coordinator.ShareOptions{
		Store:        &shareStore{groups: g, settings: own},
		MaxGroupSize: all.ShareMaxSize,
		GroupTimings: func(group string) coordinator.ConsumerTimings {
			timings := own(group).Share
			// In the settings zero is no wait, and in the options it selects the default.
			timings.AssignmentInterval = max(timings.AssignmentInterval, time.Nanosecond)
			return coordinator.ConsumerTimings(timings)
		},
	}
}

// checkShares returns why share groups cannot be used, if they cannot.
func (g *Groups) checkShares() error {
	switch {
	case g.shares == nil:
		return fmt.Errorf("%w: share groups need GroupsConfig.Shares", coordinator.ErrInvalidRequest)
	case g.node.Metadata().Format == 0: // the broker has yet to join its cluster
		return coordinator.ErrNotCoordinator
	}
	return g.shares.CheckFormat()
}

// ShareHeartbeat is [coordinator.Coordinator.ShareHeartbeat], but fails as [Shares.CheckFormat] does.
func (g *Groups) ShareHeartbeat(ctx context.Context, req coordinator.ShareHeartbeatRequest) (coordinator.ShareHeartbeatResult, error) {
	if err := g.checkShares(); err != nil {
		return coordinator.ShareHeartbeatResult{}, err
	}
	return g.Coordinator.ShareHeartbeat(ctx, req)
}

// AlterShareOffsets is [coordinator.Coordinator.AlterShareOffsets], but fails as [Shares.CheckFormat] does.
func (g *Groups) AlterShareOffsets(ctx context.Context, group string, starts ...coordinator.ShareStart) ([]error, error) {
	if err := g.checkShares(); err != nil {
		return nil, err
	}
	return g.Coordinator.AlterShareOffsets(ctx, group, starts...)
}

// A ShareOffset is a share group's progress in one partition.
type ShareOffset struct {
	brokerkit.TopicPartition
	// TopicID is zero if there is no such topic.
	TopicID brokerkit.TopicID
	// StartOffset is the offset below which every record is finished with. It is -1 until the group
	// has one, and End and Lag are then -1 too.
	StartOffset int64
	// LeaderEpoch is that of the last leader to read the state, or -1.
	LeaderEpoch int32
	// End is the high watermark, and Lag how many offsets below it are not finished with. Both are -1
	// if Err is set.
	End, Lag int64
	// Err is [share.ErrUnavailable] if the state could not be read, and
	// [controller.ErrNoLeader] if only the end could not.
	Err error
}

// ShareOffsets returns a share group's progress in the given partitions, in their order. That works on
// any broker. If partitions is nil it must be the group's coordinator, and returns all in which the
// group has state. Give ctx a deadline: the call waits for share coordinators that are down.
func (g *Groups) ShareOffsets(ctx context.Context, group string, partitions []brokerkit.TopicPartition) ([]ShareOffset, error) {
	err := g.checkShares()
	if err == nil && partitions == nil {
		partitions, err = g.ShareTopicPartitions(ctx, group)
	}
	if err != nil {
		return nil, err
	}

	cluster := g.node.Metadata()
	offsets := make([]ShareOffset, len(partitions))
	var known []*ShareOffset
	for i, tp := range partitions {
		offsets[i] = ShareOffset{TopicPartition: tp, StartOffset: share.NoOffset, LeaderEpoch: share.NoEpoch, End: -1, Lag: -1}
		if topic, ok := cluster.Topic(tp.Topic); ok {
			offsets[i].TopicID = topic.ID
		}
		if _, ok := cluster.Partition(tp); ok {
			known = append(known, &offsets[i])
		}
	}
	g.readShareOffsets(ctx, group, known)
	return offsets, nil
}

// ShareTopicPartitions is [coordinator.Coordinator.SharePartitions] with the topics' names. It leaves
// out topics that no longer exist.
func (g *Groups) ShareTopicPartitions(ctx context.Context, group string) ([]brokerkit.TopicPartition, error) {
	found, err := g.SharePartitions(ctx, group)
	cluster := g.node.Metadata()
	partitions := make([]brokerkit.TopicPartition, 0, len(found))
	for _, p := range found {
		if topic, ok := cluster.TopicByID(p.TopicID); ok {
			partitions = append(partitions, brokerkit.TopicPartition{Topic: topic.Name, Partition: p.Partition})
		}
	}
	return partitions, err
}

// readShareOffsets fills in offsets whose partitions exist. It reads the ends last, so that none is
// older than its state.
func (g *Groups) readShareOffsets(ctx context.Context, group string, offsets []*ShareOffset) {
	keys := make([]share.Key, len(offsets))
	for i, o := range offsets {
		keys[i] = share.Key{Group: group, TopicID: o.TopicID, Partition: o.Partition}
	}
	summaries, errs := g.shares.Summarize(ctx, keys)
	var started []int
	var startedKeys []share.Key
	for i, o := range offsets {
		o.Err = errs[i]
		if o.Err != nil || summaries[i].StartOffset == share.NoOffset {
			continue
		}
		o.StartOffset, o.LeaderEpoch = summaries[i].StartOffset, summaries[i].LeaderEpoch
		started = append(started, i)
		startedKeys = append(startedKeys, keys[i])
	}
	ends, errs := g.shares.ends(ctx, startedKeys)
	for j, i := range started {
		o := offsets[i]
		o.Err = errs[j]
		if o.Err == nil {
			o.End = ends[j].highWatermark
			o.Lag = max(o.End-o.StartOffset-summaries[i].Completed, 0)
		}
	}
}
