package server

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// DescribeTopicPartitions, version 0.
//
// It is Metadata for administrators: in pages, in order of name, and with eligible leader replicas.
//
//   - KIP-966: the request.
var describeTopicPartitionsAPI = api{
	key:        kmsg.DescribeTopicPartitions.Int16(),
	minVersion: 0,
	maxVersion: 0,
	layout:     schema.ParseLayout("[ s ] 4 { s 4 }"),
	access:     checkedByHandler,
	neverWaits: true,
	serve:      handle((*Server).describeTopicPartitions),
}

// maxPartitionsInPage is Kafka's default for max.request.partition.size.limit.
const maxPartitionsInPage = 2000

type describedTopic = kmsg.DescribeTopicPartitionsResponseTopic

func (s *Server) describeTopicPartitions(ctx context.Context, from caller, req *kmsg.DescribeTopicPartitionsRequest, resp *kmsg.DescribeTopicPartitionsResponse) {
	md := s.Node.Metadata()
	all := len(req.Topics) == 0
	names := slicex.Map(req.Topics, func(t kmsg.DescribeTopicPartitionsRequestTopic) string { return t.Topic })
	var cursor kmsg.DescribeTopicPartitionsRequestCursor
	if req.Cursor != nil {
		cursor = *req.Cursor
		if cursor.Partition < 0 || !all && !slices.Contains(names, cursor.Topic) {
			resp.Topics = slicex.Map(names, func(name string) describedTopic { return undescribedTopic(name, kerr.InvalidRequest.Code) })
			return
		}
	}
	if all {
		names = md.TopicNames()
	} else {
		slices.Sort(names)
		names = slices.Compact(names)
	}
	first, _ := slices.BinarySearch(names, cursor.Topic)

	room := max(1, min(int(req.ResponsePartitionLimit), maxPartitionsInPage))
	if !from.memory.Spend((topicCost + partitionCost) * int64(room)) {
		return
	}
	for _, name := range names[first:] {
		t, exists := md.Topic(name)
		switch allowed := s.allows(ctx, from, brokerkit.OpDescribe, topicResource(name)); {
		case !allowed && all:
			continue
		case !allowed:
			resp.Topics = append(resp.Topics, undescribedTopic(name, kerr.TopicAuthorizationFailed.Code))
			continue
		case room == 0:
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name}
			return
		}
		topic := undescribedTopic(name, s.missingTopicCode(name, nil))
		topic.AuthorizedOperations = s.allowedOperations(ctx, from, topicResource(name))
		if !exists {
			resp.Topics = append(resp.Topics, topic)
			continue
		}
		rest := t.Partitions
		if name == cursor.Topic {
			rest = rest[min(int(cursor.Partition), len(rest)):]
		}
		page := rest[:min(room, len(rest))]
		room -= len(page)
		topic.ErrorCode = 0
		topic.TopicID = t.ID
		topic.IsInternal = topicname.IsInternal(name)
		topic.Partitions = slicex.Map(page, func(p brokerkit.PartitionState) kmsg.DescribeTopicPartitionsResponseTopicPartition {
			return describePartition(md, from, p)
		})
		resp.Topics = append(resp.Topics, topic)
		if len(page) < len(rest) {
			resp.NextCursor = &kmsg.DescribeTopicPartitionsResponseNextCursor{Topic: name, Partition: rest[len(page)].Partition}
			return
		}
	}
}

func undescribedTopic(name string, code int16) describedTopic {
	t := kmsg.NewDescribeTopicPartitionsResponseTopic()
	t.Topic = &name
	t.ErrorCode = code
	return t
}

func describePartition(md *controller.Metadata, from caller, state brokerkit.PartitionState) kmsg.DescribeTopicPartitionsResponseTopicPartition {
	p := kmsg.DescribeTopicPartitionsResponseTopicPartition{
		Partition: state.Partition, LeaderID: -1, LeaderEpoch: state.LeaderEpoch,
		Replicas: convertIDs[int32](state.Replicas), ISR: convertIDs[int32](state.ISR),
		EligibleLeaderReplicas: append([]int32{}, convertIDs[int32](state.ELR)...), LastKnownELR: []int32{},
	}
	for _, id := range state.Replicas {
		if _, live := from.endpointOf(md, id); !live {
			p.OfflineReplicas = append(p.OfflineReplicas, int32(id))
		} else if id == state.Leader {
			p.LeaderID = int32(id)
		}
	}
	return p
}
