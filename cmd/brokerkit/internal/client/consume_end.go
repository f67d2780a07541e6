package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A new leader gives no latest offset until enough followers have caught up. That mostly
// takes a moment, but while they are down or full it never happens. The leader still serves
// the records that it knows to be committed. So those are printed, and then the command fails,
// since there may be more.

// endWait is how long a leader is given to learn its latest offset.
const endWait = time.Second

// findSpans is [session.locate], making do with the ends that the leaders know of.
func (c *consumer) findSpans(ctx context.Context, sel selection, pos position) (map[partition]span, error) {
	until := time.Now().Add(min(endWait, c.timeout/2))
	for time.Now().Before(until) {
		spans, err := c.locate(ctx, sel, pos)
		if !errors.Is(err, kerr.OffsetNotAvailable) {
			return spans, err
		}
		if err := pause(ctx, endWait/10); err != nil {
			return nil, err
		}
	}
	if pos.kind != atStart && pos.kind != atOffset {
		return c.locate(ctx, sel, pos)
	}
	return c.locateWith(ctx, sel, pos, func(tp partition, start int64) (int64, error) {
		end, err := c.highWatermark(ctx, tp, start)
		message := fmt.Sprintf("it was read up to offset %d, and its leader cannot tell whether more is committed: too few followers have caught up", end)
		c.unknownEnd = refusal("partition "+tp.String(), kerr.OffsetNotAvailable, message)
		return end, err
	})
}

func (c *consumer) highWatermark(ctx context.Context, tp partition, start int64) (int64, error) {
	m, err := c.metadata(ctx, tp.Topic)
	if err != nil {
		return 0, err
	}
	req := kmsg.NewPtrFetchRequest()
	part := kmsg.NewFetchRequestTopicPartition()
	part.Partition = tp.Partition
	part.FetchOffset = start
	part.PartitionMaxBytes = 1
	req.Topics = []kmsg.FetchRequestTopic{{Topic: tp.Topic, TopicID: m.Topics[tp.Topic].ID, Partitions: []kmsg.FetchRequestTopicPartition{part}}}
	resp, err := req.RequestWith(ctx, c.client.Broker(int(m.Topics[tp.Topic].Partitions[tp.Partition].Leader)))
	if err != nil {
		return 0, err
	}
	if len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return 0, kerr.OffsetNotAvailable
	}
	answer := resp.Topics[0].Partitions[0]
	return answer.HighWatermark, kerr.ErrorForCode(answer.ErrorCode)
}

// outcome is that of a run which met no error.
func (c *consumer) outcome() error {
	if c.count > 0 && c.printed == c.count {
		return nil
	}
	return c.unknownEnd
}
