package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// DeleteGroups, versions 0 to 3.
//
// It deletes empty groups, with their offsets.
//
//   - KIP-229: the request.
var deleteGroupsAPI = api{
	key:        kmsg.DeleteGroups.Int16(),
	minVersion: 0,
	maxVersion: 3,
	layout:     schema.ParseLayout("( s )"),
	items:      schema.Strings("Groups", "Groups", "Group"),
	itemNeeds:  onGroup(brokerkit.OpDelete),
	serve:      handle((*Server).deleteGroups),
}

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
