package server

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// ConsumerGroupHeartbeat, versions 0 and 1.
//
// By it a member of a consumer group joins, stays, learns and confirms its partitions, and leaves.
//
//   - KIP-848: the request, and patterns from version 1.
//   - KIP-1082: the client makes its member id, from version 1.
var consumerGroupHeartbeatAPI = api{
	key:          kmsg.ConsumerGroupHeartbeat.Int16(),
	minVersion:   0,
	maxVersion:   1,
	layout:       schema.ParseLayout("s s 4 s s 4 ( s ) s@1- s [ 16 ( 4 ) ]"),
	requestNeeds: onGroup(brokerkit.OpRead),
	serve:        handle((*Server).consumerGroupHeartbeat),
}

func (s *Server) consumerGroupHeartbeat(ctx context.Context, from caller, req *kmsg.ConsumerGroupHeartbeatRequest, resp *kmsg.ConsumerGroupHeartbeatResponse) {
	var result coordinator.ConsumerHeartbeatResult
	err := s.checkConsumerHeartbeat(ctx, from, req)
	if err == nil {
		result, err = s.Groups.ConsumerHeartbeat(ctx, s.consumerHeartbeatOf(from, req))
	}
	if errors.Is(err, controller.ErrNeedsFormat) { // clients do not show the message
		s.burstLogger.Log(slog.LevelWarn, "refused a member of a consumer group", "", "group", truncateName(req.Group), "error", err)
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = s.membershipErrorCode(req.Group, err), errorMessage(err)
		return
	}
	if !from.memory.Spend(assignmentCost(result.Assigned)) {
		return
	}
	resp.MemberID = &result.MemberID
	resp.MemberEpoch = result.Epoch
	resp.HeartbeatIntervalMillis = int32(result.Interval.Milliseconds())
	if result.Assigned != nil {
		resp.Assignment = new(kmsg.ConsumerGroupHeartbeatResponseAssignment)
	}
	for id, numbers := range partitionsByTopic(result.Assigned) {
		resp.Assignment.Topics = append(resp.Assignment.Topics, kmsg.ConsumerGroupHeartbeatResponseAssignmentTopic{TopicID: id, Partitions: numbers})
	}
}

// checkConsumerHeartbeat refuses topics that the client may not see, and the blank fields that the
// coordinator would take for absent ones.
func (s *Server) checkConsumerHeartbeat(ctx context.Context, from caller, req *kmsg.ConsumerGroupHeartbeatRequest) error {
	for _, topic := range req.SubscribedTopicNames {
		if err := s.require(ctx, from, brokerkit.OpDescribe, topicResource(topic)); err != nil {
			return err
		}
	}
	isBlank := func(text *string) bool { return text != nil && strings.TrimSpace(*text) == "" }
	switch {
	case req.Version >= 1 && isBlank(&req.MemberID):
		return refuse(kerr.InvalidRequest, "the member id is empty")
	case isBlank(&req.Group):
		return refuse(kerr.InvalidRequest, "the group id is empty")
	case isBlank(req.InstanceID):
		return refuse(kerr.InvalidRequest, "the instance id is empty")
	case isBlank(req.RackID):
		return refuse(kerr.InvalidRequest, "the rack is empty")
	case isBlank(req.ServerAssignor):
		return refuse(kerr.UnsupportedAssignor, "the assignor's name is empty")
	}
	return nil
}

func (s *Server) consumerHeartbeatOf(from caller, req *kmsg.ConsumerGroupHeartbeatRequest) coordinator.ConsumerHeartbeatRequest {
	heartbeat := coordinator.ConsumerHeartbeatRequest{
		Group:      req.Group,
		MemberID:   req.MemberID,
		Epoch:      req.MemberEpoch,
		InstanceID: textOf(req.InstanceID),
		ClientID:   from.clientID,
		ClientHost: "/" + from.host, // as Kafka shows it
		Rack:       textOf(req.RackID),
		Assignor:   textOf(req.ServerAssignor),
		Topics:     req.SubscribedTopicNames,
		Pattern:    req.SubscribedTopicRegex,
	}
	switch timeout := req.RebalanceTimeoutMillis; timeout {
	case -1: // unchanged
	case 0:
		heartbeat.RebalanceTimeout = time.Millisecond
	default:
		heartbeat.RebalanceTimeout = millis(timeout)
	}
	if req.Topics != nil {
		heartbeat.Owned = []coordinator.TopicIDPartition{}
	}
	for _, t := range req.Topics {
		for _, number := range t.Partitions {
			heartbeat.Owned = append(heartbeat.Owned, coordinator.TopicIDPartition{TopicID: t.TopicID, Partition: number})
		}
	}
	if !s.unrestricted(from) {
		heartbeat.MayDescribe = s.topicFilter(from)
	}
	return heartbeat
}

// topicFilter returns a test of whether a client may describe a topic, which outlives the request.
func (s *Server) topicFilter(from caller) func(topic string) bool {
	from.memory = nil
	return func(topic string) bool { return s.allows(s.ctx, from, brokerkit.OpDescribe, topicResource(topic)) }
}
