package server

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// DeleteAcls, versions 1 to 3.
//
// It removes the ACLs that match any of its filters.
//
//   - KIP-140: the request.
//   - KIP-290: prefixed patterns.
var deleteACLsAPI = api{
	key:        kmsg.DeleteACLs.Int16(),
	minVersion: 1,
	maxVersion: 3,
	layout:     schema.ParseLayout("[ 1 s 1 s s 2 ]"),
	access:     checkedByHandler,
	serve:      handle((*Server).deleteACLs),
}

func (s *Server) deleteACLs(ctx context.Context, from caller, req *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse) {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	resp.Results = make([]kmsg.DeleteACLsResponseResult, len(req.Filters))
	err := s.mayManageACLs(ctx, from, brokerkit.OpAlter)
	if err == nil {
		// Removing nothing brings this broker up to date, so that the filters miss no rule.
		err = s.Node.RemoveACLs(ctx, nil)
	}
	var matched []brokerkit.ACL
	for _, a := range s.Node.Metadata().ACLs() {
		if i := slices.IndexFunc(req.Filters, func(f aclFilter) bool { return err == nil && matchesACL(f, a) }); i >= 0 {
			matched = append(matched, a)
			resp.Results[i].MatchingACLs = append(resp.Results[i].MatchingACLs, bindingOf(a))
		}
	}
	if len(matched) > 0 {
		err = s.Node.RemoveACLs(ctx, matched)
	}
	for i := 0; err != nil && i < len(resp.Results); i++ {
		resp.Results[i].MatchingACLs = nil
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = s.errorCodeAndMessage(err)
	}
}
