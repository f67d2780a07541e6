package importer

import (
	"context"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// A bound is one of the offsets that ListOffsets finds.
type bound struct {
	timestamp int64
	isolation int8
}

var (
	listStart      = bound{timestamp: -2}
	listLastStable = bound{timestamp: -1, isolation: readCommitted}
	listEnd        = bound{timestamp: -1}
)

const maxListedPartitions = 5000

// listOffsets gives found one bound of each partition.
func (c *cluster) listOffsets(ctx context.Context, partitions []*partition, of side, b bound, found func(*partition, int64) error) error {
	for _, led := range groupBy(partitions, func(p *partition) int32 { return of(p).leader }) {
		for some := range slices.Chunk(led, maxListedPartitions) {
			if err := c.listOnLeader(ctx, some, of, b, found); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *cluster) listOnLeader(ctx context.Context, partitions []*partition, of side, b bound, found func(*partition, int64) error) error {
	if of(partitions[0]).leader < 0 {
		return transientf("%w: %s has no leader", c.role, partitions[0])
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = b.isolation
	asked := map[brokerkit.TopicPartition]*partition{}
	for _, same := range byTopic(partitions) {
		t := kmsg.ListOffsetsRequestTopic{Topic: same[0].topic.name}
		for _, p := range same {
			asked[p.name()] = p
			t.Partitions = append(t.Partitions, kmsg.ListOffsetsRequestTopicPartition{
				Partition: p.number, CurrentLeaderEpoch: of(p).leaderEpoch, Timestamp: b.timestamp,
			})
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := askLeader[*kmsg.ListOffsetsResponse](ctx, c, of(partitions[0]).leader, req)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, answer := range t.Partitions {
			p := asked[brokerkit.TopicPartition{Topic: t.Topic, Partition: answer.Partition}]
			if p == nil {
				continue
			}
			delete(asked, p.name())
			if answer.ErrorCode != 0 {
				return c.refusal(p.String(), answer.ErrorCode, nil)
			}
			if err := found(p, answer.Offset); err != nil {
				return err
			}
		}
	}
	if len(asked) > 0 {
		return transientf("%w left partitions out of its answer to ListOffsets", c.role)
	}
	return nil
}

// listSource finds the source's bounds, in an order that keeps each from passing the next.
func (r *run) listSource(ctx context.Context) error {
	all := r.allPartitions()
	for _, list := range []struct {
		bound bound
		field func(*partition) *int64
	}{
		{listStart, func(p *partition) *int64 { return &p.source.start }},
		{listLastStable, func(p *partition) *int64 { return &p.source.lastStable }},
		{listEnd, func(p *partition) *int64 { return &p.source.end }},
	} {
		err := r.source.listOffsets(ctx, all, sourceSide, list.bound, func(p *partition, offset int64) error {
			*list.field(p) = offset
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// refreshTarget finds each partition's leaders, and its offsets in the target unless they are known.
func (r *run) refreshTarget(ctx context.Context) (err error) {
	for raised := true; raised; {
		if err := r.findLeaders(ctx); err != nil {
			return err
		}
		if raised, err = r.raiseEpochs(ctx); err != nil {
			return err
		}
	}
	return r.inLanes(ctx, Copying, r.partitions(func(p *partition) bool { return !p.known }), r.probe)
}

// refresh finds each partition's leaders and offsets in both clusters. It asks the target first, so
// that an end which is past the source's shows that the source has lost records.
func (r *run) refresh(ctx context.Context) error {
	if err := r.refreshTarget(ctx); err != nil {
		return err
	}
	if err := r.listSource(ctx); err != nil {
		return err
	}
	for _, p := range r.allPartitions() {
		if p.target.end > p.source.end {
			return p.mismatch(fmt.Sprintf("the source ends at offset %d, and the copy at %d", p.source.end, p.target.end))
		}
		if p.source.leaderEpoch != p.comparedEpoch {
			p.stepBack()
		}
	}
	return nil
}

func (p *partition) mismatch(how string) error {
	return fmt.Errorf("%w: %s: %s: delete the topic in the target, and import it again", ErrMismatch, p, how)
}
