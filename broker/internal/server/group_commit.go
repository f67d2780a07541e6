package server

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// offsetsByTopicID is the version from which OffsetCommit and OffsetFetch name topics by id.
const offsetsByTopicID = 10

func (s *Server) offsetCommit(ctx context.Context, _ caller, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	cluster, expires := s.Node.Metadata(), commitExpiry(req)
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

	errs, err := s.Groups.Commit(ctx, membership(req.Group, req.MemberID, req.InstanceID, req.Generation), offsets...)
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

// offsetTopic looks a topic up by name or by id, as the version has it. It also
// returns the code to give if there is none.
func offsetTopic(cluster *controller.Metadata, version int16, name string, id brokerkit.TopicID) (*controller.Topic, int16) {
	if version >= offsetsByTopicID {
		topic, _ := cluster.TopicByID(id)
		return topic, kerr.UnknownTopicID.Code
	}
	topic, _ := cluster.Topic(name)
	return topic, kerr.UnknownTopicOrPartition.Code
}

func hasPartition(topic *controller.Topic, partition int32) bool {
	return topic != nil && partition >= 0 && int(partition) < len(topic.Partitions)
}

func (s *Server) offsetDelete(ctx context.Context, _ caller, req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	cluster := s.Node.Metadata()
	var partitions []brokerkit.TopicPartition
	var codes []*int16
	for _, t := range req.Topics {
		if len(t.Partitions) == 0 {
			continue
		}
		topic, _ := cluster.Topic(t.Topic)
		results := make([]kmsg.OffsetDeleteResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: results})
		for i, p := range t.Partitions {
			results[i] = kmsg.OffsetDeleteResponseTopicPartition{Partition: p.Partition, ErrorCode: kerr.UnknownTopicOrPartition.Code}
			if hasPartition(topic, p.Partition) {
				codes = append(codes, &results[i].ErrorCode)
				partitions = append(partitions, brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition})
			}
		}
	}
	errs, err := s.Groups.DeleteOffsets(ctx, req.Group, partitions)
	if err != nil {
		resp.ErrorCode, resp.Topics = s.groupErrorCode(err), nil
	}
	for i, err := range errs {
		*codes[i] = s.groupErrorCode(err)
	}
}
