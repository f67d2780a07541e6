package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// Heartbeat, versions 0 to 4.
//
// It keeps a member's session alive, and tells the member of a rebalance.
//
//   - KIP-345: static members, from version 3.
var heartbeatAPI = api{
	key:          kmsg.Heartbeat.Int16(),
	minVersion:   0,
	maxVersion:   4,
	layout:       schema.ParseLayout("s 4 s s@3-"),
	requestNeeds: onGroup(brokerkit.OpRead),
	serve:        handle((*Server).heartbeat),
}

func (s *Server) heartbeat(ctx context.Context, _ caller, req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) {
	resp.ErrorCode = s.groupErrorCode(s.Groups.Heartbeat(ctx, membership(req.Group, req.MemberID, req.InstanceID, req.Generation)))
}
