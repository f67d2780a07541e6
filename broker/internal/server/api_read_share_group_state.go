package server

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/share"
)

// ReadShareGroupState, version 0.
//
// It returns the state of share partitions that this broker coordinates, and fences earlier leaders.
//
//   - KIP-932: the request. Our brokers have calls of their own in its place.
var readShareGroupStateAPI = api{
	key:          kmsg.ReadShareGroupState.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("s [ 16 [ 8 ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onCluster(brokerkit.OpClusterAction),
	serve:        handle((*Server).readShareGroupState),
}

func (s *Server) readShareGroupState(ctx context.Context, from caller, req *kmsg.ReadShareGroupStateRequest, resp *kmsg.ReadShareGroupStateResponse) {
	var spending sync.Mutex
	calls := shareStateCalls{group: req.GroupID}
	for _, t := range req.Topics {
		results := make([]kmsg.ReadShareGroupStateResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ReadShareGroupStateResponseTopic{TopicID: t.TopicID, Partitions: results})
		for i, p := range t.Partitions {
			result := &results[i]
			result.Default()
			result.Partition = p.Partition
			calls.add(t.TopicID, p.Partition, &result.ErrorCode, &result.ErrorMessage, func(key share.Key) error {
				state, err := s.Shares.Coordinator().Read(ctx, share.ReadRequest{Key: key, LeaderEpoch: p.LeaderEpoch})
				if err != nil {
					return err
				}
				spending.Lock()
				defer spending.Unlock()
				from.memory.Spend(int64(len(state.Ranges)) * stateBatchCost)
				if from.memory.Err() == nil { // or else the connection is closed
					describeShareState(result, state)
				}
				return nil
			})
		}
	}
	if !s.runShareStateCalls(calls) {
		resp.Topics = nil
	}
}

// stateBatchCost covers a range in the response, decoded and encoded.
const stateBatchCost = 64

func describeShareState(result *kmsg.ReadShareGroupStateResponseTopicPartition, state share.State) {
	result.StateEpoch = state.StateEpoch
	result.StartOffset = state.StartOffset
	for _, r := range state.Ranges {
		result.StateBatches = append(result.StateBatches, kmsg.ReadShareGroupStateResponseTopicPartitionStateBatch{
			FirstOffset: r.First, LastOffset: r.Last, DeliveryState: int8(r.State), DeliveryCount: r.Deliveries,
		})
	}
}
