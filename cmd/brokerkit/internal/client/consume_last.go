package client

import (
	"context"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/brokerkit/brokerkit/internal/syncx"
)

// Markers, aborted records and compaction leave offsets that print nothing, so the last N records may begin
// more than N offsets before the end. They are counted by reading windows of offsets, from the end backwards.

const (
	// maxWindow bounds the offsets that are held in memory.
	maxWindow = 1 << 16
	// windowFetchBytes is the size of one fetch within a window.
	windowFetchBytes = 256 << 10
)

// A recordCounter finds where partitions' last records begin.
type recordCounter struct {
	*consumer
	// topics holds the metadata that has been asked for so far.
	topics kadm.TopicDetails
}

// startAtLast moves the start of each unread range to its last n records, unless the group has an offset there.
func (c *consumer) startAtLast(n int64, committed map[partition]int64) error {
	counter := recordCounter{c, kadm.TopicDetails{}}
	for _, tp := range sortedPartitions(c.unread) {
		if _, ok := committed[tp]; ok {
			continue
		}
		rng := c.unread[tp]
		at, err := counter.findLast(tp, rng, n)
		if err != nil {
			return err
		}
		c.unread[tp] = offsetRange{rng.start, at, rng.end}
	}
	return nil
}

// findLast returns the offset from which a range has n records, or its start if it has fewer.
func (c recordCounter) findLast(tp partition, rng offsetRange, n int64) (int64, error) {
	end := rng.end
	for window := min(n, maxWindow); end-rng.start > n; window = min(2*window, maxWindow) {
		from := max(rng.start, end-window)
		offsets, err := c.recordOffsets(tp, from, end)
		if err != nil {
			return 0, err
		}
		found := int64(len(offsets))
		if found >= n {
			return offsets[found-n], nil
		}
		n -= found
		end = from
	}
	return rng.start, nil
}

// recordOffsets returns the offsets of the records that would be printed, from one offset to just below another.
func (c recordCounter) recordOffsets(tp partition, from, end int64) (offsets []int64, err error) {
	for from < end {
		records, next, err := c.awaitRecords(tp, from)
		if err != nil || next <= from {
			return offsets, err
		}
		for _, r := range records {
			if r.Offset < end && !r.Attrs.IsControl() {
				offsets = append(offsets, r.Offset)
			}
		}
		from = next
	}
	return offsets, nil
}

// awaitRecords retries fetchRecords through a failover, for up to --timeout.
func (c recordCounter) awaitRecords(tp partition, from int64) (records []*kgo.Record, next int64, err error) {
	ctx, cancel := c.stepContext()
	defer cancel()
	for {
		records, next, err = c.fetchRecords(ctx, tp, from)
		if !isFailover(err) || !syncx.Sleep(ctx, leaderCheckInterval) {
			return records, next, err
		}
		delete(c.topics, tp.Topic)
	}
}

func (c recordCounter) fetchRecords(ctx context.Context, tp partition, from int64) (records []*kgo.Record, next int64, err error) {
	if !c.topics.Has(tp.Topic) {
		m, err := c.metadata(ctx, tp.Topic)
		if err != nil {
			return nil, from, err
		}
		c.topics[tp.Topic] = m.Topics[tp.Topic]
	}
	topic := c.topics[tp.Topic]
	if topic.Partitions[tp.Partition].Leader < 0 {
		return nil, from, refusal("partition "+tp.String(), kerr.LeaderNotAvailable, "it has no leader")
	}
	answer, err := c.fetch(ctx, topic, tp, from, windowFetchBytes)
	if err != nil || answer == nil {
		return nil, from, err
	}
	return c.decode(ctx, tp, from, answer)
}

// startUncommittedAt makes a group's member start where ranges say, in the partitions that have no committed offset.
func startUncommittedAt(ranges map[partition]offsetRange) kgo.Opt {
	return kgo.AdjustFetchOffsetsFn(func(_ context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
		for tp, rng := range ranges {
			if offset, assigned := offsets[tp.Topic][tp.Partition]; assigned && offset.EpochOffset().Offset < 0 {
				offsets[tp.Topic][tp.Partition] = kgo.NewOffset().At(rng.at)
			}
		}
		return offsets, nil
	})
}
