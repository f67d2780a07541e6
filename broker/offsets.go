package broker

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// CommittedOffset returns the offset from which a group should go on consuming a partition, or
// [Earliest] if it has committed none. If an open transaction has an offset for the partition, it
// waits for that transaction to end. A share group commits no offsets: see [Broker.Groups] for its own.
func (b *Broker) CommittedOffset(ctx context.Context, group, topic string, partition int32) (offset int64, err error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	in, err := b.findPartition(ctx, brokerkit.TopicPartition{Topic: topic, Partition: partition})
	if err == nil {
		err = b.producer.retry(ctx, func() (again bool, err error) {
			offset, err = b.producer.fetchStableOffset(ctx, group, in)
			return isTransient(err), err
		})
	}
	switch {
	case err != nil:
		return 0, fmt.Errorf("broker: read the offset of group %q in %s: %w", group, in.TopicPartition, err)
	case offset < 0:
		return Earliest, nil
	}
	return offset, nil
}

func (l *leaderRouter) fetchStableOffset(ctx context.Context, group string, in topicIDPartition) (int64, error) {
	if _, err := l.leaderOf(in); errors.Is(err, controller.ErrUnknownTopic) {
		return 0, err
	}
	asked := kmsg.NewOffsetFetchRequestGroup()
	asked.Group = group
	asked.Topics = []kmsg.OffsetFetchRequestGroupTopic{{Topic: in.Topic, TopicID: in.id, Partitions: []int32{in.Partition}}}
	resp, err := l.requestGroupCoordinator(ctx, group, &kmsg.OffsetFetchRequest{Groups: []kmsg.OffsetFetchRequestGroup{asked}, RequireStable: true})
	if err != nil {
		return 0, err
	}
	answer := resp.(*kmsg.OffsetFetchResponse).Groups[0]
	if err := kerr.ErrorForCode(answer.ErrorCode); err != nil {
		return 0, err
	}
	result := answer.Topics[0].Partitions[0]
	return result.Offset, kerr.ErrorForCode(result.ErrorCode)
}

func (l *leaderRouter) requestGroupCoordinator(ctx context.Context, group string, req kmsg.Request) (kmsg.Response, error) {
	coordinator, err := l.broker.groups.Find(ctx, group)
	if err != nil {
		return nil, err
	}
	resp, _, err := l.requestBroker(ctx, coordinator, req)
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
