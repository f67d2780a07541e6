package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/share"
)

// InitializeShareGroupState, version 0.
//
// It creates or resets the state of share partitions that this broker coordinates.
//
//   - KIP-932: the request. Our brokers have calls of their own in its place.
var initializeShareGroupStateAPI = api{
	key:          kmsg.InitializeShareGroupState.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("s [ 16 [ 16 ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onCluster(brokerkit.OpClusterAction),
	serve:        handle((*Server).initializeShareGroupState),
}

func (s *Server) initializeShareGroupState(ctx context.Context, _ caller, req *kmsg.InitializeShareGroupStateRequest, resp *kmsg.InitializeShareGroupStateResponse) {
	calls := shareStateCalls{group: req.GroupID}
	for _, t := range req.Topics {
		results := make([]kmsg.InitializeShareGroupStateResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.InitializeShareGroupStateResponseTopic{TopicID: t.TopicID, Partitions: results})
		for i, p := range t.Partitions {
			result := &results[i]
			result.Default()
			result.Partition = p.Partition
			calls.add(t.TopicID, p.Partition, &result.ErrorCode, &result.ErrorMessage, func(key share.Key) error {
				return s.Shares.Coordinator().Initialize(ctx, share.InitializeRequest{Key: key, StateEpoch: p.StateEpoch, StartOffset: p.StartOffset})
			})
		}
	}
	if !s.runShareStateCalls(calls) {
		resp.Topics = nil
	}
}
