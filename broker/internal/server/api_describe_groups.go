package server

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
)

// DescribeGroups, versions 0 to 6.
//
// It returns the state and the members of groups.
//
//   - KIP-430: authorized operations, from version 3.
//   - KIP-1043: GROUP_ID_NOT_FOUND for an unknown group, from version 6.
var describeGroupsAPI = api{
	key:        kmsg.DescribeGroups.Int16(),
	minVersion: 0,
	maxVersion: 6,
	layout:     schema.ParseLayout("( s ) 1@3-"),
	items:      schema.Strings("Groups", "Groups", "Group"),
	itemNeeds:  onGroup(brokerkit.OpDescribe),
	serve:      handle((*Server).describeGroups),
}

// deadGroup is the state in which Kafka reports a group that does not exist.
const deadGroup = "Dead"

func (s *Server) describeGroups(ctx context.Context, from caller, req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse) {
	if len(req.Groups) > 1 {
		ctx = s.Groups.ShareConfirmation(ctx)
	}
	for _, id := range req.Groups {
		g := kmsg.NewDescribeGroupsResponseGroup()
		g.Group = id
		d, err := membudget.SpendOnResult(from.memory, func() (coordinator.Description, error) { return s.Groups.Describe(ctx, id) }, descriptionCost)
		switch {
		case from.memory.Err() != nil:
			return
		case errors.Is(err, coordinator.ErrGroupNotFound):
			g.State = deadGroup
			if req.Version >= 6 {
				g.ErrorCode, g.ErrorMessage = s.groupErrorCode(err), new("Group "+id+" not found.")
			}
		case err != nil:
			g.ErrorCode = s.groupErrorCode(err)
		default:
			g.State = d.State.String()
			g.ProtocolType = d.ProtocolType
			g.Protocol = d.Protocol
			for _, m := range d.Members {
				g.Members = append(g.Members, kmsg.DescribeGroupsResponseGroupMember{
					MemberID: m.ID, InstanceID: nullIfEmpty(m.InstanceID), ClientID: m.ClientID, ClientHost: m.ClientHost,
					ProtocolMetadata: m.Metadata, MemberAssignment: m.Assignment,
				})
			}
		}
		if req.IncludeAuthorizedOperations && g.ErrorCode == 0 {
			g.AuthorizedOperations = s.allowedOperations(ctx, from, groupResource(id))
		}
		resp.Groups = append(resp.Groups, g)
	}
}

func descriptionCost(d coordinator.Description) int64 {
	return textCost(len(d.ProtocolType)+len(d.Protocol)) + membersCost(d.Members)
}
