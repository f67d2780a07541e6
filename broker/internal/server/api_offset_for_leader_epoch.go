package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/replica"
)

// OffsetForLeaderEpoch, versions 2 to 4.
//
// It returns the offset at which a leader epoch ended, by which a consumer detects truncation.
//
//   - KIP-101: the request.
//   - KIP-320: its use by consumers, from version 2.
var offsetForLeaderEpochAPI = api{
	key:        kmsg.OffsetForLeaderEpoch.Int16(),
	minVersion: 2,
	maxVersion: 4,
	layout:     schema.ParseLayout("4@3- [ s [ 12 ] ]"),
	items:      schema.Partitions(),
	itemNeeds:  onTopic(brokerkit.OpDescribe),
	neverWaits: true,
	serve:      handle((*Server).offsetForLeaderEpoch),
}

func (s *Server) offsetForLeaderEpoch(ctx context.Context, _ caller, req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse) {
	var tentative []tentativeError
	for _, t := range req.Topics {
		results := make([]kmsg.OffsetForLeaderEpochResponseTopicPartition, len(t.Partitions))
		for i, p := range t.Partitions {
			var end replica.EpochEnd
			partition, err := s.partitionInEpoch(t.Topic, p.Partition, p.CurrentLeaderEpoch)
			if err == nil {
				end, err = partition.EndOfEpoch(p.CurrentLeaderEpoch, p.LeaderEpoch)
			}
			if err != nil {
				end = replica.EpochEnd{Epoch: -1, EndOffset: -1}
			}
			results[i] = kmsg.OffsetForLeaderEpochResponseTopicPartition{
				Partition: p.Partition, ErrorCode: s.errorCode(err), LeaderEpoch: end.Epoch, EndOffset: end.EndOffset,
			}
			if err == nil && p.LeaderEpoch >= 0 && end.EndOffset < 0 { // an epoch that has yet to come
				tentative = append(tentative, tentativeError{partition, func() { results[i].ErrorCode = kerr.NotLeaderForPartition.Code }})
			}
		}
		resp.Topics = append(resp.Topics, kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic, Partitions: results})
	}
	confirmOrRetract(ctx, tentative)
}
