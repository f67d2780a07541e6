package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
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

// nextRecord returns how far the consumer can skip from an offset without missing a record, or a marker
// that it is to commit.
func (c *consumer) nextRecord(ctx context.Context, tp partition, from int64) (int64, error) {
	answer, err := c.fetchOneBatch(ctx, tp, from)
	if err != nil || answer == nil {
		return from, err
	}
	records, next, err := c.decode(ctx, tp, from, answer)
	commitsMarkers := c.group != "" && c.assignment.mayHave(tp)
	for _, r := range records {
		if commitsMarkers || !r.Attrs.IsControl() {
			return r.Offset, nil
		}
	}
	return next, err
}

// decode returns the records and markers of the answer to a fetch from an offset, and the offset to fetch next.
func (c *consumer) decode(ctx context.Context, tp partition, from int64, answer *kmsg.FetchResponseTopicPartition) ([]*kgo.Record, int64, error) {
	if first, end, damaged := fetchtag.Decode(answer); damaged {
		state := "wait for a replica that may have a copy"
		if answer.ErrorCode == kerr.CorruptMessage.Code {
			state = fmt.Sprintf("no replica has a sound copy; --from %d reads on after them", end)
		}
		message := fmt.Sprintf("offsets %d to %d are damaged, and %s", first, end-1, state)
		return nil, from, refusal("partition "+tp.String(), kerr.ErrorForCode(answer.ErrorCode), message)
	}
	opts := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: c.isolation(), KeepControlRecords: true}
	fetched, next := kgo.ProcessFetchPartition(opts, answer, kgo.DefaultDecompressor(), nil)
	if len(fetched.Records) > 0 {
		return fetched.Records, next, nil
	}
	if errors.Is(fetched.Err, kerr.OffsetOutOfRange) { // retention has been quicker
		starts, err := c.admin.ListStartOffsets(ctx, tp.Topic)
		return nil, starts[tp.Topic][tp.Partition].Offset, err
	}
	if failsChecksum(fetched.Err) {
		return nil, from, checksumError(tp, next)
	}
	return nil, next, fetched.Err
}

// fetchOneBatch sends the leader a Fetch directly, so that the caller sees the fields and errors that
// franz-go's consumer hides. It returns nil if the response lacks the partition.
func (c *consumer) fetchOneBatch(ctx context.Context, tp partition, offset int64) (*kmsg.FetchResponseTopicPartition, error) {
	m, err := c.metadata(ctx, tp.Topic)
	if err != nil {
		return nil, err
	}
	return c.fetch(ctx, m.Topics[tp.Topic], tp, offset, 1)
}

// fetch is fetchOneBatch for up to maxBytes. A leader sends the first batch whatever its size.
func (c *consumer) fetch(ctx context.Context, topic kadm.TopicDetail, tp partition, offset int64, maxBytes int32) (*kmsg.FetchResponseTopicPartition, error) {
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition = tp.Partition
	part.FetchOffset = offset
	part.PartitionMaxBytes = maxBytes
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
