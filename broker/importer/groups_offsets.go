package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// This file has the requests that read and write groups' offsets. A share group's offset in a
// partition is its start offset, below which every record is acknowledged.

// maxReadGroups is how many groups one request asks about.
const maxReadGroups = 100

// readOffsets fills in the groups' offsets in the wanted partitions. With stable, it refuses one that
// an open transaction is about to change.
func (c *cluster) readOffsets(ctx context.Context, groups []*group, stable bool, wanted func(brokerkit.TopicPartition) bool) error {
	for some := range slices.Chunk(groups, maxReadGroups) {
		reader := offsetReader{c, map[string]*group{}, wanted}
		fetch := kmsg.NewPtrOffsetFetchRequest()
		fetch.RequireStable = stable
		describe := kmsg.NewPtrDescribeShareGroupOffsetsRequest()
		for _, g := range some {
			reader.groups[g.name] = g
			if g.share {
				describe.Groups = append(describe.Groups, kmsg.DescribeShareGroupOffsetsRequestGroup{GroupID: g.name})
			} else {
				fetch.Groups = append(fetch.Groups, kmsg.OffsetFetchRequestGroup{Group: g.name, MemberEpoch: -1})
			}
		}
		if err := worse(reader.fetch(ctx, fetch), reader.describe(ctx, describe)); err != nil {
			return err
		}
	}
	return nil
}

type offsetReader struct {
	*cluster
	groups map[string]*group
	wanted func(brokerkit.TopicPartition) bool
}

func (o offsetReader) fetch(ctx context.Context, req *kmsg.OffsetFetchRequest) (failure error) {
	if len(req.Groups) == 0 {
		return nil
	}
	resp, err := ask[*kmsg.OffsetFetchResponse](ctx, o.cluster, req)
	if err != nil {
		return err
	}
	for _, g := range resp.Groups {
		failure = worse(failure, o.refusalFor(g.Group, g.ErrorCode))
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				tp := brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				failure = worse(failure, o.take(g.Group, tp, p.ErrorCode, committedOffset{p.Offset, p.LeaderEpoch, textOf(p.Metadata)}))
			}
		}
	}
	return failure
}

func (o offsetReader) describe(ctx context.Context, req *kmsg.DescribeShareGroupOffsetsRequest) (failure error) {
	if len(req.Groups) == 0 {
		return nil
	}
	resp, err := ask[*kmsg.DescribeShareGroupOffsetsResponse](ctx, o.cluster, req)
	if err != nil {
		return err
	}
	for _, g := range resp.Groups {
		failure = worse(failure, o.refusalFor(g.GroupID, g.ErrorCode))
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				tp := brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				failure = worse(failure, o.take(g.GroupID, tp, p.ErrorCode, committedOffset{offset: p.StartOffset, leaderEpoch: -1}))
			}
		}
	}
	return failure
}

func (o offsetReader) take(name string, tp brokerkit.TopicPartition, code int16, c committedOffset) error {
	g := o.groups[name]
	if g == nil || !o.wanted(tp) {
		return nil
	}
	if code == 0 && c.offset >= 0 {
		g.offsets[tp] = c
	}
	return o.refusalFor(name, code)
}

func (o offsetReader) refusalFor(name string, code int16) error {
	if code == 0 {
		return nil
	}
	err := o.refusal(fmt.Sprintf("reading the offsets of group %q", name), code, nil)
	switch {
	case errors.Is(err, kerr.GroupIDNotFound): // it has been deleted since it was listed
		return nil
	case errors.Is(err, kerr.UnstableOffsetCommit):
		return fmt.Errorf("%w: an open transaction in the source has offsets of group %q", ErrInUse, name)
	}
	return err
}

func (o offsets) sortedPartitions() []brokerkit.TopicPartition {
	return slices.SortedFunc(maps.Keys(o), brokerkit.TopicPartition.Compare)
}

// maxCommitted keeps a commit's records within the size of one batch.
const maxCommitted = 200

func (c *cluster) commitOffsets(ctx context.Context, name string, due offsets) (failure error) {
	for some := range slices.Chunk(due.sortedPartitions(), maxCommitted) {
		req := kmsg.NewPtrOffsetCommitRequest()
		req.Group, req.Generation = name, -1
		for i, tp := range some {
			if i == 0 || some[i-1].Topic != tp.Topic {
				req.Topics = append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: tp.Topic})
			}
			t := &req.Topics[len(req.Topics)-1]
			t.Partitions = append(t.Partitions, kmsg.OffsetCommitRequestTopicPartition{
				Partition: tp.Partition, Offset: due[tp].offset, LeaderEpoch: due[tp].leaderEpoch, Metadata: new(due[tp].metadata),
			})
		}
		resp, err := ask[*kmsg.OffsetCommitResponse](ctx, c, req)
		if err != nil {
			return err
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				failure = worse(failure, c.commitRefusal(name, p.ErrorCode, nil))
			}
		}
	}
	return failure
}

func (c *cluster) commitShareOffsets(ctx context.Context, name string, due offsets) error {
	req := kmsg.NewPtrAlterShareGroupOffsetsRequest()
	req.GroupID = name
	for _, tp := range due.sortedPartitions() {
		if n := len(req.Topics); n == 0 || req.Topics[n-1].Topic != tp.Topic {
			req.Topics = append(req.Topics, kmsg.AlterShareGroupOffsetsRequestTopic{Topic: tp.Topic})
		}
		t := &req.Topics[len(req.Topics)-1]
		t.Partitions = append(t.Partitions, kmsg.AlterShareGroupOffsetsRequestTopicPartition{Partition: tp.Partition, StartOffset: due[tp].offset})
	}
	resp, err := ask[*kmsg.AlterShareGroupOffsetsResponse](ctx, c, req)
	if err != nil {
		return err
	}
	failure := c.commitRefusal(name, resp.ErrorCode, resp.ErrorMessage)
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			failure = worse(failure, c.commitRefusal(name, p.ErrorCode, p.ErrorMessage))
		}
	}
	return failure
}

func (c *cluster) commitRefusal(name string, code int16, message *string) error {
	if code == 0 {
		return nil
	}
	return c.refusal(fmt.Sprintf("committing for group %q", name), code, message)
}
