package server

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/coordinator"
)

const (
	// classicGroup is the type of every group here.
	classicGroup = "classic"
	// deadGroup is the state in which Kafka reports a group that does not exist.
	deadGroup = "Dead"
)

func (s *Server) describeGroups(ctx context.Context, from caller, req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse) {
	for _, id := range req.Groups {
		g := kmsg.NewDescribeGroupsResponseGroup()
		g.Group = id
		switch d, err := s.Groups.Describe(ctx, id); {
		case errors.Is(err, coordinator.ErrGroupNotFound):
			g.State = deadGroup
			if req.Version >= 6 {
				g.ErrorCode, g.ErrorMessage = s.groupCode(err), new("Group "+id+" not found.")
			}
		case err != nil:
			g.ErrorCode = s.groupCode(err)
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

func (s *Server) listGroups(ctx context.Context, from caller, req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) {
	groups, err := s.Groups.List(ctx)
	resp.ErrorCode = s.groupCode(err)
	seesAll := s.allows(ctx, from, brokerkit.OpDescribe, theCluster)
	for _, g := range groups {
		visible := seesAll || s.allows(ctx, from, brokerkit.OpDescribe, groupResource(g.Group))
		if visible && passes(req.StatesFilter, g.State.String()) && passes(req.TypesFilter, classicGroup) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.Group, ProtocolType: g.ProtocolType, GroupState: g.State.String(), GroupType: classicGroup,
			})
		}
	}
}

// passes reports whether a filter is empty or has the name, in any case.
func passes(filter []string, name string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(f string) bool { return strings.EqualFold(strings.TrimSpace(f), name) })
}

func (s *Server) deleteGroups(ctx context.Context, _ caller, req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	seen := map[string]bool{}
	for _, id := range req.Groups {
		if !seen[id] {
			seen[id] = true
			resp.Groups = append(resp.Groups, kmsg.DeleteGroupsResponseGroup{Group: id})
		}
	}
	var deleting sync.WaitGroup
	defer deleting.Wait()
	slots := make(chan struct{}, concurrentDeletions)
	for i := range resp.Groups {
		g := &resp.Groups[i]
		slots <- struct{}{}
		deleting.Go(func() {
			defer func() { <-slots }()
			if err := s.Groups.Delete(ctx, g.Group); err != nil {
				g.ErrorCode, g.ErrorMessage = s.groupCode(err), new(err.Error())
			}
		})
	}
}
