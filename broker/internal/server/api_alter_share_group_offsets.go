package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
)

// AlterShareGroupOffsets, version 0.
//
// It makes a share group without members start anew at the given offsets, and creates it if need be.
//
//   - KIP-932: the request.
var alterShareGroupOffsetsAPI = api{
	key:          kmsg.AlterShareGroupOffsets.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("s [ s [ 12 ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onGroup(brokerkit.OpRead),
	itemNeeds:    onTopic(brokerkit.OpRead),
	serve:        handle((*Server).alterShareGroupOffsets),
}

func (s *Server) alterShareGroupOffsets(ctx context.Context, from caller, req *kmsg.AlterShareGroupOffsetsRequest, resp *kmsg.AlterShareGroupOffsetsResponse) {
	cluster := s.Node.Metadata()
	ids := make([]brokerkit.TopicID, len(req.Topics)) // zero for one that does not exist
	var starts []coordinator.ShareStart
	for i, t := range req.Topics {
		if !from.memory.Spend(int64(len(t.Partitions)) * shareOffsetCost) {
			return
		}
		if topic, ok := cluster.Topic(t.Topic); ok {
			ids[i] = topic.ID
		}
		for _, p := range t.Partitions {
			partition := coordinator.TopicIDPartition{TopicID: ids[i], Partition: p.Partition}
			starts = append(starts, coordinator.ShareStart{TopicIDPartition: partition, Offset: p.StartOffset})
		}
	}
	errs, err := s.Groups.AlterShareOffsets(ctx, req.GroupID, starts...)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = s.membershipErrorCode(req.GroupID, err), errorMessage(err)
		return
	}

	for i, t := range req.Topics {
		answer := kmsg.AlterShareGroupOffsetsResponseTopic{Topic: t.Topic, TopicID: ids[i]}
		for j, p := range t.Partitions {
			result := kmsg.AlterShareGroupOffsetsResponseTopicPartition{Partition: p.Partition}
			if errs[j] != nil {
				result.ErrorCode, result.ErrorMessage = s.groupErrorCode(errs[j]), errorMessage(errs[j])
			}
			answer.Partitions = append(answer.Partitions, result)
		}
		errs = errs[len(t.Partitions):]
		resp.Topics = append(resp.Topics, answer)
	}
}
