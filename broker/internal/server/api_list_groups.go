package server

import (
	"context"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/coordinator"
)

// ListGroups, versions 0 to 5.
//
// It lists the groups that this broker coordinates and the client may see.
//
//   - KIP-518: a filter by state, from version 4.
//   - KIP-848: a filter by type, from version 5.
var listGroupsAPI = api{
	key:        kmsg.ListGroups.Int16(),
	minVersion: 0,
	maxVersion: 5,
	layout:     schema.ParseLayout("(@4- s ) (@5- s )"),
	access:     checkedByHandler,
	serve:      handle((*Server).listGroups),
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
		if visible && states.passes(g.State.String()) && types.passes(g.Type.String()) {
			resp.Groups = append(resp.Groups, kmsg.ListGroupsResponseGroup{
				Group: g.Group, ProtocolType: g.ProtocolType, GroupState: g.State.String(), GroupType: g.Type.String(),
			})
		}
	}
}

func listingCost(groups []coordinator.Summary) (cost int64) {
	for _, g := range groups {
		cost += entryCost + textCost(len(g.Group)+len(g.ProtocolType))
	}
	return cost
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
