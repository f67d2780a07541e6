package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/share"
)

// DeleteShareGroupState, version 0.
//
// It removes the state of share partitions that this broker coordinates.
//
//   - KIP-932: the request. Our brokers have calls of their own in its place.
var deleteShareGroupStateAPI = api{
	key:          kmsg.DeleteShareGroupState.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("s [ 16 [ 4 ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onCluster(brokerkit.OpClusterAction),
	serve:        handle((*Server).deleteShareGroupState),
}

func (s *Server) deleteShareGroupState(ctx context.Context, _ caller, req *kmsg.DeleteShareGroupStateRequest, resp *kmsg.DeleteShareGroupStateResponse) {
	calls := shareStateCalls{group: req.GroupID}
	for _, t := range req.Topics {
		results := make([]kmsg.DeleteShareGroupStateResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.DeleteShareGroupStateResponseTopic{TopicID: t.TopicID, Partitions: results})
		for i, p := range t.Partitions {
			result := &results[i]
			result.Default()
			result.Partition = p.Partition
			calls.add(t.TopicID, p.Partition, &result.ErrorCode, &result.ErrorMessage, func(key share.Key) error {
				if err := s.checkSharePartitionExists(key); err != nil {
					return err
				}
				return s.Shares.Coordinator().Delete(ctx, share.DeleteRequest{Key: key, StateEpoch: share.NoEpoch})
			})
		}
	}
	if !s.runShareStateCalls(calls) {
		resp.Topics = nil
	}
}
