package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/balancewire"
	"github.com/brokerkit/brokerkit/internal/restorewire"
)

// ListPartitionReassignments, version 0.
//
// It lists the moves in progress. With a tagged field of our own, it asks for the status of a
// restore or of the brokers in their place (see packages restorewire and balancewire).
//
//   - KIP-455: the request.
var listPartitionReassignmentsAPI = api{
	key:          kmsg.ListPartitionReassignments.Int16(),
	minVersion:   0,
	maxVersion:   0,
	layout:       schema.ParseLayout("4 [ s ( 4 ) ]"),
	requestNeeds: onCluster(brokerkit.OpDescribe),
	neverWaits:   true,
	serve:        handle((*Server).listReassignments),
}

func (s *Server) listReassignments(ctx context.Context, from caller, req *kmsg.ListPartitionReassignmentsRequest, resp *kmsg.ListPartitionReassignmentsResponse) {
	if restorewire.Size(&req.UnknownTags) > 0 {
		s.restoreStatus(ctx, from, req, resp)
		return
	}
	if field := balancewire.Field(&req.UnknownTags); field != nil {
		ctx, cancel := adminContext(ctx, req.TimeoutMillis)
		defer cancel()
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(s.balanceQuery(ctx, from, field, &resp.UnknownTags))
		return
	}
	wanted := map[brokerkit.TopicPartition]bool{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			wanted[brokerkit.TopicPartition{Topic: t.Topic, Partition: p}] = true
		}
	}
	for _, t := range s.Node.Metadata().Topics() {
		topic := kmsg.ListPartitionReassignmentsResponseTopic{Topic: t.Name}
		for _, p := range t.Partitions {
			if len(p.Adding)+len(p.Removing) > 0 && (req.Topics == nil || wanted[p.TopicPartition]) {
				topic.Partitions = append(topic.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: p.Partition, Replicas: convertIDs[int32](p.Replicas),
					AddingReplicas: convertIDs[int32](p.Adding), RemovingReplicas: convertIDs[int32](p.Removing),
				})
			}
		}
		if len(topic.Partitions) > 0 {
			if !from.memory.Spend(textCost(len(t.Name)) + partitionCost*int64(len(topic.Partitions))) {
				return
			}
			resp.Topics = append(resp.Topics, topic)
		}
	}
}

// restoreStatus answers a ListPartitionReassignments that asks for the status of a restore.
func (s *Server) restoreStatus(ctx context.Context, from caller, req *kmsg.ListPartitionReassignmentsRequest, resp *kmsg.ListPartitionReassignmentsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	status, err := s.Node.RestoreStatus(ctx)
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(err)
		return
	}
	from.memory.Spend(textCost(restorewire.Put(&resp.UnknownTags, status)))
}
