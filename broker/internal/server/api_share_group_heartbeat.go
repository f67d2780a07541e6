package server

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/coordinator"
)

// ShareGroupHeartbeat, version 1.
//
// By it a member of a share group joins, stays, learns its partitions, and leaves.
//
//   - KIP-932: the request.
var shareGroupHeartbeatAPI = api{
	key:          kmsg.ShareGroupHeartbeat.Int16(),
	minVersion:   1,
	maxVersion:   1,
	layout:       schema.ParseLayout("s s 4 s ( s )"),
	requestNeeds: onGroup(brokerkit.OpRead),
	serve:        handle((*Server).shareGroupHeartbeat),
}

func (s *Server) shareGroupHeartbeat(ctx context.Context, from caller, req *kmsg.ShareGroupHeartbeatRequest, resp *kmsg.ShareGroupHeartbeatResponse) {
	var result coordinator.ShareHeartbeatResult
	err := s.checkShareHeartbeat(ctx, from, req)
	if err == nil {
		result, err = s.Groups.ShareHeartbeat(ctx, coordinator.ShareHeartbeatRequest{
			Group:      req.GroupID,
			MemberID:   req.MemberID,
			Epoch:      req.MemberEpoch,
			ClientID:   from.clientID,
			ClientHost: "/" + from.host, // as Kafka shows it
			Rack:       textOf(req.RackID),
			Topics:     req.SubscribedTopicNames,
		})
	}
	if errors.Is(err, controller.ErrNeedsFormat) { // clients do not show the message
		s.burstLogger.Log(slog.LevelWarn, "refused a member of a share group", "", "group", truncateName(req.GroupID), "error", err)
	}
	if err != nil {
		resp.ErrorCode, resp.ErrorMessage = s.membershipErrorCode(req.GroupID, err), errorMessage(err)
		return
	}
	if !from.memory.Spend(assignmentCost(result.Assigned)) {
		return
	}
	resp.MemberID = &req.MemberID
	resp.MemberEpoch = result.Epoch
	resp.HeartbeatIntervalMillis = int32(result.Interval.Milliseconds())
	if result.Assigned != nil {
		resp.Assignment = new(kmsg.ShareGroupHeartbeatResponseAssignment)
	}
	for id, numbers := range partitionsByTopic(result.Assigned) {
		resp.Assignment.TopicPartitions = append(resp.Assignment.TopicPartitions,
			kmsg.ShareGroupHeartbeatResponseAssignmentTopicPartition{TopicID: id, Partitions: numbers})
	}
}

// checkShareHeartbeat refuses topics that the client may not see, and the blank fields that the
// coordinator would take for absent ones.
func (s *Server) checkShareHeartbeat(ctx context.Context, from caller, req *kmsg.ShareGroupHeartbeatRequest) error {
	for _, topic := range req.SubscribedTopicNames {
		if err := s.require(ctx, from, brokerkit.OpDescribe, topicResource(topic)); err != nil {
			return err
		}
	}
	switch {
	case strings.TrimSpace(req.GroupID) == "":
		return refuse(kerr.InvalidRequest, "the group id is empty")
	case req.RackID != nil && strings.TrimSpace(*req.RackID) == "":
		return refuse(kerr.InvalidRequest, "the rack is empty")
	}
	return nil
}
