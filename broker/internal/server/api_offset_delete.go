package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// OffsetDelete, version 0.
//
// It deletes some of a group's committed offsets.
//
//   - KIP-496: the request.
var offsetDeleteAPI = api{
	key:          kmsg.OffsetDelete.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("s [ s [ 4 ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onGroup(brokerkit.OpDelete),
	itemNeeds:    onTopic(brokerkit.OpRead),
	serve:        handle((*Server).offsetDelete),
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
		resp.ErrorCode = s.groupErrorCode(err)
		resp.Topics = nil
	}
	for i, err := range errs {
		*codes[i] = s.groupErrorCode(err)
	}
}
