package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// DescribeAcls, versions 1 to 3.
//
// It lists the ACLs that match a filter.
//
//   - KIP-140: the request.
//   - KIP-290: prefixed patterns.
var describeACLsAPI = api{
	key:        kmsg.DescribeACLs.Int16(),
	minVersion: 1,
	maxVersion: 3,
	layout:     schema.ParseLayout("1 s 1 s s 2"),
	access:     checkedByHandler,
	neverWaits: true,
	serve:      handle((*Server).describeACLs),
}

func (s *Server) describeACLs(ctx context.Context, from caller, req *kmsg.DescribeACLsRequest, resp *kmsg.DescribeACLsResponse) {
	resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(s.mayManageACLs(ctx, from, brokerkit.OpDescribe))
	if resp.ErrorCode != 0 {
		return
	}
	f := aclFilter{
		ResourceType: req.ResourceType, ResourceName: req.ResourceName, ResourcePatternType: req.ResourcePatternType,
		Principal: req.Principal, Host: req.Host, Operation: req.Operation, PermissionType: req.PermissionType,
	}
	places := map[brokerkit.ACL]int{}
	for _, a := range s.Node.Metadata().ACLs() {
		if !matchesACL(f, a) {
			continue
		}
		if !from.memory.Spend(entryCost + textCost(len(a.Resource.Name)+len(a.Principal)+len(a.Host))) {
			return
		}
		b := bindingOf(a)
		pattern := brokerkit.ACL{Resource: a.Resource, Prefixed: a.Prefixed}
		if _, listed := places[pattern]; !listed {
			places[pattern] = len(resp.Resources)
			resp.Resources = append(resp.Resources, kmsg.DescribeACLsResponseResource{
				ResourceType: b.ResourceType, ResourceName: b.ResourceName, ResourcePatternType: b.ResourcePatternType,
			})
		}
		r := &resp.Resources[places[pattern]]
		r.ACLs = append(r.ACLs, kmsg.DescribeACLsResponseResourceACL{Principal: b.Principal, Host: b.Host, Operation: b.Operation, PermissionType: b.PermissionType})
	}
}
