package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
)

// DeleteShareGroupOffsets, version 0.
//
// It deletes what a share group without members has stored for some topics.
//
//   - KIP-932: the request.
var deleteShareGroupOffsetsAPI = api{
	key:          kmsg.DeleteShareGroupOffsets.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("s [ s ]"),
	items:        schema.Structs("Topics"),
	requestNeeds: onGroup(brokerkit.OpDelete),
	itemNeeds:    onTopic(brokerkit.OpRead),
	serve:        handle((*Server).deleteShareGroupOffsets),
}

func (s *Server) deleteShareGroupOffsets(ctx context.Context, _ caller, req *kmsg.DeleteShareGroupOffsetsRequest, resp *kmsg.DeleteShareGroupOffsetsResponse) {
	cluster := s.Node.Metadata()
	ids := make([]brokerkit.TopicID, len(req.Topics)) // zero for one that does not exist
	for i, t := range req.Topics {
		if topic, ok := cluster.Topic(t.Topic); ok {
			ids[i] = topic.ID
		}
	}
	var errs []error
	err := s.checkShareGroup(req.GroupID)
	if err == nil {
		errs, err = s.Groups.DeleteShareOffsets(ctx, req.GroupID, ids...)
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = s.groupErrorCode(err), errorMessage(err)
		return
	}

	for i, err := range errs {
		answer := kmsg.DeleteShareGroupOffsetsResponseTopic{Topic: req.Topics[i].Topic}
		if ids[i] == (brokerkit.TopicID{}) {
			err = coordinator.ErrUnknownPartition
		}
		if err == nil {
			answer.TopicID = ids[i]
		} else {
			answer.ErrorCode, answer.ErrorMessage = s.groupErrorCode(err), errorMessage(err)
		}
		resp.Topics = append(resp.Topics, answer)
	}
}
