package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
)

// SyncGroup, versions 0 to 5.
//
// The group's leader sends every member's assignment with it, and the other members wait for
// theirs.
//
//   - KIP-345: static members, from version 3.
//   - KIP-559: the protocol is named and checked, from version 5.
var syncGroupAPI = api{
	key:                kmsg.SyncGroup.Int16(),
	minVersion:         0,
	maxVersion:         5,
	layout:             schema.ParseLayout("s 4 s s@3- s@5- s@5- [ s b ]"),
	requestNeeds:       onGroup(brokerkit.OpRead),
	cancelOnDisconnect: true,
	waitsBriefly:       isLeaderSync,
	serve:              handle((*Server).syncGroup),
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
	group := req.Group // req must not be used after ReleaseDuring
	sync := coordinator.SyncRequest{
		Membership:   membership(req.Group, req.MemberID, req.InstanceID, req.Generation),
		ProtocolType: textOf(req.ProtocolType),
		Protocol:     textOf(req.Protocol),
		Plan:         assignments,
	}
	synced, err := membudget.ReleaseDuring(from.memory, func() (coordinator.SyncResult, error) { return s.Groups.Sync(ctx, sync) })
	resp.ErrorCode = s.membershipErrorCode(group, err)
	if err == nil && from.memory.Spend(textCost(len(synced.Assignment))) {
		resp.ProtocolType = &synced.ProtocolType
		resp.Protocol = &synced.Protocol
		resp.MemberAssignment = synced.Assignment
	}
}

// isLeaderSync reports whether a call comes from the group's leader, which waits for no other member.
func isLeaderSync(c *call) bool { return len(c.request.(*kmsg.SyncGroupRequest).GroupAssignment) > 0 }
