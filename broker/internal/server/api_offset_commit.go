package server

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
	"github.com/brokerkit/brokerkit/internal/fetchtag"
)

// OffsetCommit, versions 2 to 10.
//
// It stores a group's offsets. Version 10 names topics by id.
//
//   - KIP-211: no retention time in the request, from version 5.
//   - KIP-320: leader epochs, from version 6.
//   - KIP-345: static members, from version 7.
//   - KIP-848: members of consumer groups, from version 9.
var offsetCommitAPI = api{
	key:          kmsg.OffsetCommit.Int16(),
	minVersion:   2,
	maxVersion:   10,
	layout:       schema.ParseLayout("s 4 s s@7- 8@-4 [ s@-9 16@10- [ 12 4@6- s ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onGroup(brokerkit.OpRead),
	itemNeeds:    onTopic(brokerkit.OpRead),
	serve:        handle((*Server).offsetCommit),
}

func (s *Server) offsetCommit(ctx context.Context, _ caller, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	cluster := s.Node.Metadata()
	expires := commitExpiry(req)
	var offsets []coordinator.Offset
	var codes []*int16 // where the outcome of each offset goes
	for _, t := range req.Topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic, missing := offsetTopic(cluster, req.Version, t.Topic, t.TopicID)
		results := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: results})
		for i, p := range t.Partitions {
			results[i].Partition = p.Partition
			switch {
			case topic == nil:
				results[i].ErrorCode = missing
			case !hasPartition(topic, p.Partition):
				results[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
			default:
				codes = append(codes, &results[i].ErrorCode)
				offsets = append(offsets, coordinator.Offset{
					TopicPartition: brokerkit.TopicPartition{Topic: topic.Name, Partition: p.Partition},
					TopicID:        topic.ID,
					Offset:         p.Offset,
					LeaderEpoch:    max(p.LeaderEpoch, -1),
					Metadata:       textOf(p.Metadata),
					Expires:        expires,
				})
			}
		}
	}
	if len(offsets) == 0 {
		return
	}

	commit := s.Groups.Commit
	switch {
	case req.Version < 9:
		commit = s.Groups.CommitAsClassic
	case fetchtag.Has(&req.UnknownTags, fetchtag.Advance):
		commit = s.Groups.Advance
	}
	errs, err := commit(ctx, membership(req.Group, req.MemberID, req.InstanceID, req.Generation), offsets...)
	if errors.Is(err, coordinator.ErrGroupNotFound) && req.Version < 9 {
		err = coordinator.ErrIllegalGeneration
	}
	for i, code := range codes {
		if err != nil {
			*code = s.groupErrorCode(err)
		} else {
			*code = s.groupErrorCode(errs[i])
		}
	}
}

// commitExpiry returns the time that versions 2 to 4 may ask for, or zero.
func commitExpiry(req *kmsg.OffsetCommitRequest) time.Time {
	if req.Version > 4 || req.RetentionTimeMillis == -1 {
		return time.Time{}
	}
	now := time.Now().UnixMilli()
	return time.UnixMilli(now + min(max(req.RetentionTimeMillis, 0), math.MaxInt64-now))
}
