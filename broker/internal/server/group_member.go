package server

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/coordinator"
)

func (s *Server) joinGroup(ctx context.Context, from caller, req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse) {
	join := coordinator.JoinRequest{
		Group:             req.Group,
		MemberID:          req.MemberID,
		InstanceID:        textOf(req.InstanceID),
		ClientID:          from.clientID,
		ClientHost:        "/" + from.host, // as Kafka shows it
		SessionTimeout:    millis(req.SessionTimeoutMillis),
		ProtocolType:      req.ProtocolType,
		RequireMemberID:   req.Version >= 4,
		CanSkipAssignment: req.Version >= 9,
		Reason:            textOf(req.Reason),
	}
	if req.Version >= 1 {
		join.RebalanceTimeout = millis(req.RebalanceTimeoutMillis)
	}
	for _, p := range req.Protocols {
		join.Protocols = append(join.Protocols, coordinator.Protocol{Name: p.Name, Metadata: p.Metadata})
	}

	group, memberID := req.Group, req.MemberID
	joined, err := membudget.ReleaseDuring(from.memory, func() (coordinator.JoinResult, error) { return s.Groups.Join(ctx, join) })
	if err != nil {
		resp.ErrorCode, resp.Generation = s.membershipErrorCode(group, err), coordinator.NoGeneration
		resp.MemberID = cmp.Or(joined.MemberID, memberID)
		if errors.Is(err, coordinator.ErrGroupFull) {
			resp.MemberID = ""
		}
		return
	}
	if !from.memory.Spend(membersCost(joined.Members)) {
		return
	}
	resp.Generation, resp.MemberID, resp.LeaderID = joined.Generation, joined.MemberID, joined.Leader
	resp.ProtocolType, resp.Protocol, resp.SkipAssignment = &joined.ProtocolType, &joined.Protocol, joined.SkipAssignment
	for _, m := range joined.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
			MemberID: m.ID, InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: m.Metadata,
		})
	}
}

// asksForMemberID reports whether a join is only the first half of one (KIP-394).
func asksForMemberID(req *kmsg.JoinGroupRequest) bool {
	return req.Version >= 4 && req.MemberID == "" && textOf(req.InstanceID) == ""
}

func (s *Server) syncGroup(ctx context.Context, from caller, req *kmsg.SyncGroupRequest, resp *kmsg.SyncGroupResponse) {
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		resp.ErrorCode = kerr.InconsistentGroupProtocol.Code
		return
	}
	assignments := make(map[string][]byte, len(req.GroupAssignment))
	for _, a := range req.GroupAssignment {
		assignments[a.MemberID] = a.MemberAssignment
	}
	group, sync := req.Group, coordinator.SyncRequest{
		Membership:   membership(req.Group, req.MemberID, req.InstanceID, req.Generation),
		ProtocolType: textOf(req.ProtocolType),
		Protocol:     textOf(req.Protocol),
		Plan:         assignments,
	}
	synced, err := membudget.ReleaseDuring(from.memory, func() (coordinator.SyncResult, error) { return s.Groups.Sync(ctx, sync) })
	if resp.ErrorCode = s.membershipErrorCode(group, err); err == nil && from.memory.Spend(textCost(len(synced.Assignment))) {
		resp.ProtocolType, resp.Protocol, resp.MemberAssignment = &synced.ProtocolType, &synced.Protocol, synced.Assignment
	}
}

// membershipErrorCode is groupCode for the requests that store a group's members.
// Kafka has no code for a group too large to store, so the log must say it.
func (s *Server) membershipErrorCode(group string, err error) int16 {
	if errors.Is(err, coordinator.ErrLimit) {
		return kerr.GroupMaxSizeReached.Code // the coordinator logs which limit it was
	}
	if errors.Is(err, coordinator.ErrTooLarge) {
		s.Logger.Error("a group's plan does not fit in a batch: raise max.message.bytes of __consumer_offsets", "group", group, "error", err)
		return kerr.UnknownServerError.Code
	}
	return s.groupErrorCode(err)
}

func (s *Server) heartbeat(ctx context.Context, _ caller, req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) {
	resp.ErrorCode = s.groupErrorCode(s.Groups.Heartbeat(ctx, membership(req.Group, req.MemberID, req.InstanceID, req.Generation)))
}

func (s *Server) leaveGroup(ctx context.Context, _ caller, req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	members := req.Members
	if req.Version < 3 {
		members = []kmsg.LeaveGroupRequestMember{{MemberID: req.MemberID}}
	}
	leavers := make([]coordinator.Leaver, len(members))
	for i, m := range members {
		leavers[i] = coordinator.Leaver{MemberID: m.MemberID, InstanceID: textOf(m.InstanceID)}
	}
	errs, err := s.Groups.Leave(ctx, req.Group, leavers...)
	if err == nil && req.Version < 3 {
		err = errs[0]
	}
	resp.ErrorCode = s.groupErrorCode(err)
	for i, err := range errs {
		resp.Members = append(resp.Members, kmsg.LeaveGroupResponseMember{
			MemberID: members[i].MemberID, InstanceID: members[i].InstanceID, ErrorCode: s.groupErrorCode(err),
		})
	}
}

func membership(group, memberID string, instanceID *string, generation int32) coordinator.Membership {
	return coordinator.Membership{Group: group, MemberID: memberID, InstanceID: textOf(instanceID), Generation: generation}
}
