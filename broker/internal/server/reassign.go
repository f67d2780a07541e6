package server

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/restorewire"
)

func (s *Server) alterReassignments(ctx context.Context, _ caller, req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) {
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	if restorewire.Size(&req.UnknownTags) > 0 {
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(s.restoreCommand(ctx, req, resp))
		return
	}
	md := s.Node.Metadata()
	var moves adminBatch[controller.Reassignment]
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			move := controller.Reassignment{
				TopicPartition: brokerkit.TopicPartition{Topic: t.Topic, Partition: p.Partition},
				Replicas:       convertIDs[brokerkit.BrokerID](p.Replicas),
			}
			var refusal error
			if !req.AllowReplicationFactorChange {
				refusal = checkSameFactor(md, move)
			}
			moves.add(move, refusal)
		}
	}

	errs := moves.outcomes(s.Node.Reassign(ctx, moves.items))
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	for _, t := range req.Topics {
		topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
		for i, p := range t.Partitions {
			result := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
			result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(errs[i])
			topic.Partitions = append(topic.Partitions, result)
		}
		errs = errs[len(t.Partitions):]
		resp.Topics = append(resp.Topics, topic)
	}
}

func checkSameFactor(md *controller.Metadata, move controller.Reassignment) error {
	state, exists := md.Partition(move.TopicPartition)
	factor := len(state.Replicas) - len(state.Removing)
	if !exists || len(move.Replicas) == 0 || len(move.Replicas) == factor {
		return nil
	}
	// Kafka looks at the brokers before it counts them.
	for _, id := range move.Replicas {
		if _, live := md.Broker(id); !live && !slices.Contains(state.Replicas, id) {
			return refuse(kerr.InvalidReplicaAssignment, "broker %d is not in the cluster", id)
		}
	}
	return refuse(kerr.InvalidReplicationFactor, "the request does not allow going from %d replicas to %d", factor, len(move.Replicas))
}

func (s *Server) listReassignments(ctx context.Context, from caller, req *kmsg.ListPartitionReassignmentsRequest, resp *kmsg.ListPartitionReassignmentsResponse) {
	if restorewire.Size(&req.UnknownTags) > 0 {
		s.restoreStatus(ctx, from, req, resp)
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

func (s *Server) electLeaders(ctx context.Context, from caller, req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse) {
	if req.Topics != nil && len(req.Topics) == 0 || !from.memory.Spend(metadataCost(s.Node.Metadata(), req.Topics == nil, nil, nil)) {
		return
	}
	ctx, cancel := adminContext(ctx, req.TimeoutMillis)
	defer cancel()
	var partitions []brokerkit.TopicPartition // nil asks for all
	if req.Topics != nil {
		partitions = []brokerkit.TopicPartition{}
	}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			partitions = append(partitions, brokerkit.TopicPartition{Topic: t.Topic, Partition: p})
		}
	}
	results, err := s.Node.ElectLeaders(ctx, controller.Election(req.ElectionType), partitions)
	if err != nil {
		resp.ErrorCode = s.errorCode(err)
		for _, tp := range partitions {
			results = append(results, controller.ElectionResult{TopicPartition: tp, Err: err})
		}
	}

	// A topic is listed even if none of its partitions is.
	byTopic := map[string][]kmsg.ElectLeadersResponseTopicPartition{}
	for _, t := range req.Topics {
		byTopic[t.Topic] = nil
	}
	if req.Topics == nil && err == nil {
		for _, t := range s.Node.Metadata().Topics() {
			byTopic[t.Name] = nil
		}
	}
	for _, r := range results {
		result := kmsg.ElectLeadersResponseTopicPartition{Partition: r.Partition}
		result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(r.Err)
		byTopic[r.Topic] = append(byTopic[r.Topic], result)
	}
	for _, name := range slices.Sorted(maps.Keys(byTopic)) {
		resp.Topics = append(resp.Topics, kmsg.ElectLeadersResponseTopic{Topic: name, Partitions: byTopic[name]})
	}
}
