package server

import (
	"cmp"
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
)

// JoinGroup, versions 0 to 9.
//
// It adds a member to a classic group, and waits for the other members to join.
//
//   - KIP-62: the rebalance timeout, from version 1.
//   - KIP-394: a new member first asks for an id, from version 4.
//   - KIP-345: static members, from version 5.
//   - KIP-814: a static leader may skip the assignment, from version 9.
var joinGroupAPI = api{
	key:                kmsg.JoinGroup.Int16(),
	minVersion:         0,
	maxVersion:         9,
	layout:             schema.ParseLayout("s 4 4@1- s s@5- s [ s b ] s@8-"),
	requestNeeds:       onGroup(brokerkit.OpRead),
	cancelOnDisconnect: true,
	waitsBriefly:       func(c *call) bool { return asksForMemberID(c.request.(*kmsg.JoinGroupRequest)) },
	serve:              handle((*Server).joinGroup),
}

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

	group, memberID := req.Group, req.MemberID // req must not be used after ReleaseDuring
	joined, err := membudget.ReleaseDuring(from.memory, func() (coordinator.JoinResult, error) { return s.Groups.Join(ctx, join) })
	if err != nil {
		resp.ErrorCode = s.membershipErrorCode(group, err)
		resp.Generation = coordinator.NoGeneration
		resp.MemberID = cmp.Or(joined.MemberID, memberID)
		if errors.Is(err, coordinator.ErrGroupFull) || errors.Is(err, coordinator.ErrGroupNotFound) {
			resp.MemberID = ""
		}
		return
	}
	if !from.memory.Spend(membersCost(joined.Members)) {
		return
	}
	resp.Generation = joined.Generation
	resp.MemberID = joined.MemberID
	resp.LeaderID = joined.Leader
	resp.ProtocolType = &joined.ProtocolType
	resp.Protocol = &joined.Protocol
	resp.SkipAssignment = joined.SkipAssignment
	for _, m := range joined.Members {
		resp.Members = append(resp.Members, kmsg.JoinGroupResponseMember{
			MemberID: m.ID, InstanceID: nullIfEmpty(m.InstanceID), ProtocolMetadata: m.Metadata,
		})
	}
}

// asksForMemberID reports whether a join only asks for a member id, and so is answered at once (KIP-394).
func asksForMemberID(req *kmsg.JoinGroupRequest) bool {
	return req.Version >= 4 && req.MemberID == "" && textOf(req.InstanceID) == ""
}
