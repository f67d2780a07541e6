package server

import (
	"context"
	"errors"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/coordinator"
)

const (
	// classicGroup is the type of every group here.
	classicGroup = "classic"
	// deadGroup is the state in which Kafka reports a group that does not exist.
	deadGroup = "Dead"
)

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
			g.State, g.ProtocolType, g.Protocol = d.State.String(), d.ProtocolType, d.Protocol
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

func membersCost(members []coordinator.Member) (cost int64) {
	for _, m := range members {
		cost += entryCost + textCost(len(m.ID)+len(m.InstanceID)+len(m.ClientID)+len(m.Metadata)+len(m.Assignment))
	}
	return cost
}

func listingCost(groups []coordinator.Summary) (cost int64) {
	for _, g := range groups {
		cost += entryCost + textCost(len(g.Group)+len(g.ProtocolType))
	}
	return cost
}

func (s *Server) listGroups(ctx context.Context, from caller, req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) {
	groups, err := membudget.SpendOnResult(from.memory, func() ([]coordinator.Summary, error) { return s.Groups.List(ctx) }, listingCost)
	if from.memory.Err() != nil {
		return
	}
	states, types := filterOf(req.StatesFilter), filterOf(req.TypesFilter)
	resp.ErrorCode = s.groupErrorCode(err)
	seesAll := s.allows(ctx, from, brokerkit.OpDescribe, clusterResource)
	for _, g := range groups {
		visible := seesAll || s.allows(ctx, from, brokerkit.OpDescribe, groupResource(g.Group))
		if visible && states.passes(g.State.String()) && types.passes(classicGroup) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.Group, ProtocolType: g.ProtocolType, GroupState: g.State.String(), GroupType: classicGroup,
			})
		}
	}
}

// A nameFilter passes the names that it has, in any case, or all if it is empty.
type nameFilter map[string]bool

func filterOf(names []string) nameFilter {
	f := nameFilter{}
	for _, name := range names {
		f[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return f
}

func (f nameFilter) passes(name string) bool { return len(f) == 0 || f[strings.ToLower(name)] }

func (s *Server) deleteGroups(ctx context.Context, _ caller, req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	seen := map[string]bool{}
	for _, id := range req.Groups {
		if !seen[id] {
			seen[id] = true
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id})
		}
	}
	inParallel(len(resp.Groups), func(i int) {
		g := &resp.Groups[i]
		if err := s.Groups.Delete(ctx, g.Group); err != nil {
			g.ErrorCode, g.ErrorMessage = s.groupErrorCode(err), new(err.Error())
		}
	})
}
