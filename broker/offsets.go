package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// CommittedOffset returns the offset from which a group should go on consuming a partition, or
// [Earliest] if it has committed none. If an open transaction has an offset for the partition, it
// waits for that transaction to end. A share group commits no offsets: see [Broker.Groups] for its own.
func (b *Broker) CommittedOffset(ctx context.Context, group, topic string, partition int32) (offset int64, err error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	in, err := b.findPartition(ctx, brokerkit.TopicPartition{Topic: topic, Partition: partition})
	var found groupOffset
	if err == nil {
		found, err = b.producer.stableOffset(ctx, group, in)
	}
	if err != nil {
		return 0, fmt.Errorf("broker: read the offset of group %q in %s: %w", group, in.TopicPartition, err)
	}
	return found.offset, nil
}

// A groupOffset is where a group goes on in a partition.
type groupOffset struct {
	offset int64
	// leaderEpoch is that of the record before. By it the leader can tell whether an unclean election has
	// given that record's offset to another (KIP-320).
	leaderEpoch int32
}

func withoutEpoch(offset int64) groupOffset { return groupOffset{offset, coordinator.NoLeaderEpoch} }

// stableOffset returns a group's offset, or [Earliest], once no open transaction can change it.
func (l *leaderRouter) stableOffset(ctx context.Context, group string, in topicIDPartition) (found groupOffset, err error) {
	err = l.retry(ctx, func() (again bool, err error) {
		found, err = l.fetchStableOffset(ctx, group, in)
		return isTransient(err), err
	})
	if found.offset < 0 {
		found = withoutEpoch(Earliest)
	}
	return found, err
}

func (l *leaderRouter) fetchStableOffset(ctx context.Context, group string, in topicIDPartition) (groupOffset, error) {
	if _, err := l.leaderOf(in); errors.Is(err, controller.ErrUnknownTopic) {
		return groupOffset{}, err
	}
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = group
	asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: in.Topic, TopicID: in.id, Partitions: []int32{in.Partition}}}
	resp, err := l.requestGroupCoordinator(ctx, group, &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{asked}, RequireStable: true})
	if err != nil {
		return groupOffset{}, err
	}
	answer := resp.(*kmsg.OffsetFetchResponse).Groups[0]
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		return groupOffset{}, err
	}
	result := answer.Topics[0].Partitions[0]
	return groupOffset{result.Offset, result.LeaderEpoch}, kerr.ErrorForCode(result.ErrorCode)
}

func (l *leaderRouter) requestGroupCoordinator(ctx context.Context, group string, req kmsg.Request) (kmsg.Response, error) {
	at, err := l.broker.groups.Find(ctx, group)
	if err != nil {
		return nil, err
	}
	resp, _, err := l.requestBroker(ctx, at, req)
	return resp, err
}

// findPartition adds its topic's id to a partition, which must exist.
func (b *Broker) findPartition(ctx context.Context, tp brokerkit.TopicPartition) (topicIDPartition, error) {
	found := topicIDPartition{TopicPartition: tp}
	topic, err := b.findTopic(ctx, tp.Topic, false)
	if err != nil {
		return found, err
	}
	found.id = topic.ID
	return found, checkPartition(topic, tp.Partition)
}

func checkPartition(topic *controller.Topic, partition int32) error {
	if partition < 0 || int(partition) >= len(topic.Partitions) {
		return fmt.Errorf("%w: there is no partition %d, and its last partition is %d", controller.ErrUnknownTopic, partition, len(topic.Partitions)-1)
	}
	return nil
}
