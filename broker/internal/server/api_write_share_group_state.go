package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/share"
)

// WriteShareGroupState, versions 0 and 1.
//
// It changes the state of share partitions that this broker coordinates.
//
//   - KIP-932: the request. Our brokers have calls of their own in its place.
//   - KIP-1226: the count of completed deliveries, from version 1. It is ignored, and counted from the ranges.
var writeShareGroupStateAPI = api{
	key:          kmsg.WriteShareGroupState.Int16(),
	minVersion:   0,
	maxVersion:   1,
	layout:       schema.ParseLayout("s [ 16 [ 20 4@1- [ 19 ] ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onCluster(brokerkit.OpClusterAction),
	serve:        handle((*Server).writeShareGroupState),
}

func (s *Server) writeShareGroupState(ctx context.Context, _ caller, req *kmsg.WriteShareGroupStateRequest, resp *kmsg.WriteShareGroupStateResponse) {
	calls := shareStateCalls{group: req.GroupID}
	for _, t := range req.Topics {
		results := make([]kmsg.WriteShareGroupStateResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.WriteShareGroupStateResponseTopic{TopicID: t.TopicID, Partitions: results})
		for i, p := range t.Partitions {
			result := &results[i]
			result.Default()
			result.Partition = p.Partition
			calls.add(t.TopicID, p.Partition, &result.ErrorCode, &result.ErrorMessage, func(key share.Key) error {
				return s.writeShareState(ctx, key, p)
			})
		}
	}
	if !s.runShareStateCalls(calls) {
		resp.Topics = nil
	}
}

func (s *Server) writeShareState(ctx context.Context, key share.Key, p kmsg.WriteShareGroupStateRequestTopicPartition) error {
	write := share.WriteRequest{Key: key, StateEpoch: p.StateEpoch, LeaderEpoch: p.LeaderEpoch, StartOffset: p.StartOffset}
	for _, b := range p.StateBatches {
		write.Ranges = append(write.Ranges, share.Range{
			First: b.FirstOffset, Last: b.LastOffset, State: share.RecordState(b.DeliveryState), Deliveries: b.DeliveryCount,
		})
	}
	return s.Shares.Coordinator().Write(ctx, write)
}
