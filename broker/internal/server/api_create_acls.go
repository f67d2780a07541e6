package server

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

// CreateAcls, versions 1 to 3.
//
// It adds ACLs.
//
//   - KIP-140: the request.
//   - KIP-290: prefixed patterns.
var createACLsAPI = api{
	key:        kmsg.CreateACLs.Int16(),
	minVersion: 1,
	maxVersion: 3,
	layout:     schema.ParseLayout("[ 1 s 1 s s 2 ]"),
	access:     checkedByHandler,
	serve:      handle((*Server).createACLs),
}

func (s *Server) createACLs(ctx context.Context, from caller, req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse) {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	denied := s.mayManageACLs(ctx, from, brokerkit.OpAlter)
	var rules adminBatch[brokerkit.ACL]
	for _, c := range req.Creations {
		rule, err := aclOf(c)
		rules.add(rule, cmp.Or(denied, err))
	}
	errs := rules.errs
	if len(rules.items) > 0 {
		errs = rules.outcomes(s.Node.AddACLs(ctx, rules.items))
	}
	resp.Results = make([]kmsg.CreateACLsResponseResult, len(errs))
	for i, err := range errs {
		resp.Results[i].ErrorCode, resp.Results[i].ErrorMessage = s.errorCodeAndMessage(err)
	}
}

func aclOf(c kmsg.CreateACLsRequestCreation) (brokerkit.ACL, error) {
	a := brokerkit.ACL{
		Principal: c.Principal, Host: c.Host, Operation: aclOperations[c.Operation], Deny: c.PermissionType == kmsg.ACLPermissionTypeDeny,
		Resource: brokerkit.Resource{Kind: aclKinds[c.ResourceType], Name: c.ResourceName},
		Prefixed: c.ResourcePatternType == kmsg.ACLResourcePatternTypePrefixed,
	}
	if b := bindingOf(a); b.PermissionType != c.PermissionType || b.ResourcePatternType != c.ResourcePatternType {
		return a, refuse(kerr.InvalidRequest, "a rule must allow or deny, and be literal or prefixed")
	}
	return a, nil
}
