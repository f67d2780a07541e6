package broker

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// Offsets says which records a partition holds.
type Offsets struct {
	// Start is the offset of the first record still held.
	Start int64
	// LastStable is where a reader of committed records stops. It is the first offset of the oldest
	// open transaction, or else End.
	LastStable int64
	// End is the high watermark: the offset after the last record that every in-sync replica has.
	End int64
}

// Offsets asks a partition's leader for its offsets, and retries through a failover until ctx ends. If there
// is no such partition, the error matches controller.ErrUnknownTopic.
func (b *Broker) Offsets(ctx context.Context, topic string, partition int32) (Offsets, error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	var o Offsets
	in, err := b.findPartition(ctx, brokerkit.TopicPartition{Topic: topic, Partition: partition})
	// Each only rises, so asking from the lowest up keeps them in order.
	if err == nil {
		o.Start, err = b.producer.listOffset(ctx, in, Earliest, readUncommitted)
	}
	if err == nil {
		o.LastStable, err = b.producer.listOffset(ctx, in, Latest, readCommitted)
	}
	if err == nil {
		o.End, err = b.producer.listOffset(ctx, in, Latest, readUncommitted)
	}
	if err != nil {
		return Offsets{}, fmt.Errorf("broker: find the offsets of %s: %w", in.TopicPartition, err)
	}
	return o, nil
}

// OffsetAt returns the offset from which to read a partition's records since a time. That is the offset of the
// first record whose time is t or later, to the millisecond, or [Offsets.LastStable] if there is none before that.
// It retries and fails as [Broker.Offsets] does.
func (b *Broker) OffsetAt(ctx context.Context, topic string, partition int32, t time.Time) (int64, error) {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	// The end is read first, so that a record which arrives during the search is not passed over.
	in, end, err := b.findLatest(ctx, brokerkit.TopicPartition{Topic: topic, Partition: partition}, readCommitted)
	var found int64
	if err == nil {
		found, err = b.producer.listOffset(ctx, in, max(t.UnixMilli(), 0), readCommitted)
	}
	switch {
	case err != nil:
		return 0, fmt.Errorf("broker: search %s by time: %w", in.TopicPartition, err)
	case found < 0:
		return end, nil
	}
	return found, nil
}

// listOffset returns the first offset at or after a time in Unix milliseconds, or -1 if there is none. In
// place of a time it takes [Earliest] and [Latest], which have the same values in Kafka's protocol.
func (l *leaderRouter) listOffset(ctx context.Context, in topicIDPartition, timestamp int64, isolation int8) (int64, error) {
	offset := int64(-1)
	err := l.retry(ctx, func() (again bool, err error) {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition = in.Partition
		p.Timestamp = timestamp
		req := kmsg.NewPtrListOffsetsRequest()
		req.IsolationLevel = isolation
		req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: in.Topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{p}}}
		resp, err := l.request(ctx, in, req)
		if err != nil {
			return true, err
		}
		result := resp.(*kmsg.ListOffsetsResponse).Topics[0].Partitions[0]
		offset = result.Offset
		err = kerr.ErrorForCode(result.ErrorCode)
		return isTransient(err), err
	})
	return offset, err
}
