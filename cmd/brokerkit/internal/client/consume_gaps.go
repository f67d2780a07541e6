package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/internal/fetchtag"
)

// skipAhead advances past offsets for which no record will come: other members of the group have read
// them, or compaction, a transaction or a repair has left them empty.
func (c *consumer) skipAhead(deadline time.Time) (moved bool, err error) {
	ctx, cancel := context.WithDeadline(c.cmd.Context(), deadline)
	defer cancel()
	if c.group != "" {
		committed, err := c.committedOffsets(ctx, c.group)
		if err != nil {
			return false, err
		}
		for tp, at := range committed {
			if at <= c.unread[tp].end || c.unread[tp].at > c.unread[tp].start {
				moved = c.advanceTo(tp, at) || moved
			}
		}
	}
	for _, tp := range sortedPartitions(c.unread) {
		for rng, unread := c.unread[tp]; unread; rng, unread = c.unread[tp] {
			next, err := c.nextRecord(ctx, tp, rng.at)
			if err != nil {
				return moved, err
			}
			if !c.advanceTo(tp, next) {
				break
			}
			moved = true
		}
	}
	return moved, nil
}

// nextRecord returns how far the consumer can skip from an offset without missing a record.
func (c *consumer) nextRecord(ctx context.Context, tp partition, from int64) (int64, error) {
	answer, err := c.fetchOneBatch(ctx, tp, from)
	if err != nil || answer == nil {
		return from, err
	}
	if first, end, damaged := fetchtag.Decode(answer); damaged {
		state := "wait for a replica that may have a copy"
		if answer.ErrorCode == kerr.CorruptMessage.Code {
			state = fmt.Sprintf("no replica has a sound copy; --from %d reads on after them", end)
		}
		message := fmt.Sprintf("offsets %d to %d are damaged, and %s", first, end-1, state)
		return from, refusal("partition "+tp.String(), kerr.ErrorForCode(answer.ErrorCode), message)
	}
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: c.isolation()}, answer, kgo.DefaultDecompressor(), nil)
	if len(fetched.Records) > 0 {
		return fetched.Records[0].Offset, nil
	}
	if errors.Is(fetched.Err, kerr.OffsetOutOfRange) { // retention has been quicker
		starts, err := c.admin.ListStartOffsets(ctx, tp.Topic)
		return starts[tp.Topic][tp.Partition].Offset, err
	}
	if failsChecksum(fetched.Err) {
		return from, checksumError(tp, next)
	}
	return next, fetched.Err
}

// fetchOneBatch sends the leader a Fetch directly, so that the caller sees the fields and errors that
// franz-go's consumer hides. It returns nil if the response lacks the partition.
func (c *consumer) fetchOneBatch(ctx context.Context, tp partition, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	m, err := c.metadata(ctx, tp.Topic)
	if err != nil {
		return nil, err
	}
	topic := m.Topics[tp.Topic]
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition = tp.Partition
	part.FetchOffset = offset
	part.PartitionMaxBytes = 1 // a leader sends the first batch whatever its size
	req := kmsg.NewPtrFetchRequest()
	if !c.uncommitted {
		req.IsolationLevel = 1
	}
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, TopicID: topic.ID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(topic.Partitions[tp.Partition].Leader)))
	if err != nil || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, err
	}
	return &resp.Topics[0].Partitions[0], nil
}
