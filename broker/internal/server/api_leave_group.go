package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
)

// LeaveGroup, versions 0 to 5.
//
// It removes members from a group. Those of the consumer protocol leave by a heartbeat, but an
// administrator can remove them this way.
//
//   - KIP-345: static members, and several members at once, from version 3.
var leaveGroupAPI = api{
	key:          kmsg.LeaveGroup.Int16(),
	minVersion:   0,
	maxVersion:   5,
	layout:       schema.ParseLayout("s s@-2 [@3- s s s@5- ]"),
	requestNeeds: onGroup(brokerkit.OpRead),
	serve:        handle((*Server).leaveGroup),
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
