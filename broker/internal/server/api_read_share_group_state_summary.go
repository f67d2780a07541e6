package server

import (
	"context"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator/share"
)

// ReadShareGroupStateSummary, versions 0 and 1.
//
// It returns the start offsets of share partitions that this broker coordinates, and fences nobody.
//
//   - KIP-932: the request. Our brokers have calls of their own in its place.
//   - KIP-1226: the count of completed deliveries, from version 1.
var readShareGroupStateSummaryAPI = api{
	key:          kmsg.ReadShareGroupStateSummary.Int16(),
	minVersion:   0,
	maxVersion:   1,
	layout:       schema.ParseLayout("s [ 16 [ 8 ] ]"),
	items:        schema.Partitions(),
	requestNeeds: onCluster(brokerkit.OpClusterAction),
	serve:        handle((*Server).readShareGroupStateSummary),
}

func (s *Server) readShareGroupStateSummary(ctx context.Context, _ caller, req *kmsg.ReadShareGroupStateSummaryRequest, resp *kmsg.ReadShareGroupStateSummaryResponse) {
	calls := shareStateCalls{group: req.GroupID}
	for _, t := range req.Topics {
		results := make([]kmsg.ReadShareGroupStateSummaryResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.ReadShareGroupStateSummaryResponseTopic{TopicID: t.TopicID, Partitions: results})
		for i, p := range t.Partitions {
			result := &results[i]
			result.Default()
			result.Partition = p.Partition
			calls.add(t.TopicID, p.Partition, &result.ErrorCode, &result.ErrorMessage, func(key share.Key) error {
				if err := s.checkSharePartitionExists(key); err != nil {
					return err
				}
				summary, err := s.Shares.Coordinator().Summarize(ctx, key)
				if err == nil {
					describeShareSummary(result, summary)
				}
				return err
			})
		}
	}
	if !s.runShareStateCalls(calls) {
		resp.Topics = nil
	}
}

func describeShareSummary(result *kmsg.ReadShareGroupStateSummaryResponseTopicPartition, summary share.Summary) {
	// Kafka has zero for an epoch where there has been none.
	result.StateEpoch = max(summary.StateEpoch, 0)
	result.LeaderEpoch = max(summary.LeaderEpoch, 0)
	result.StartOffset = summary.StartOffset
	if summary.StartOffset != share.NoOffset {
		result.DeliveryCompleteCount = int32(min(summary.Completed, math.MaxInt32))
	}
}
