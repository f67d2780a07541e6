package server

import (
	"cmp"
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// These two give the name of each number on the wire.
var (
	aclOperations = map[kmsg.ACLOperation]brokerkit.Operation{
		kmsg.ACLOperationAll: brokerkit.OpAll, kmsg.ACLOperationRead: brokerkit.OpRead, kmsg.ACLOperationWrite: brokerkit.OpWrite,
		kmsg.ACLOperationCreate: brokerkit.OpCreate, kmsg.ACLOperationDelete: brokerkit.OpDelete, kmsg.ACLOperationAlter: brokerkit.OpAlter,
		kmsg.ACLOperationDescribe: brokerkit.OpDescribe, kmsg.ACLOperationClusterAction: brokerkit.OpClusterAction,
		kmsg.ACLOperationDescribeConfigs: brokerkit.OpDescribeConfigs, kmsg.ACLOperationAlterConfigs: brokerkit.OpAlterConfigs,
		kmsg.ACLOperationIdempotentWrite: brokerkit.OpIdempotentWrite,
		kmsg.ACLOperationCreateTokens:    "CreateTokens", kmsg.ACLOperationDescribeTokens: "DescribeTokens",
	}
	aclKinds = map[kmsg.ACLResourceType]brokerkit.ResourceKind{
		kmsg.ACLResourceTypeTopic: brokerkit.ResourceTopic, kmsg.ACLResourceTypeGroup: brokerkit.ResourceGroup,
		kmsg.ACLResourceTypeCluster: brokerkit.ResourceCluster, kmsg.ACLResourceTypeTransactionalId: "TransactionalId",
		kmsg.ACLResourceTypeDelegationToken: "DelegationToken", kmsg.ACLResourceTypeUser: "User",
	}
)

func numberOf[Number, Name comparable](names map[Number]Name, name Name) (unknown Number) {
	for number, known := range names {
		if known == name {
			return number
		}
	}
	return unknown
}

// A aclBinding is a rule as the wire has it, and a filter chooses some.
type (
	aclBinding = kmsg.DeleteACLsResponseResultMatchingACL
	aclFilter  = kmsg.DeleteACLsRequestFilter
)

func bindingOf(a brokerkit.ACL) aclBinding {
	b := aclBinding{
		ResourceType: numberOf(aclKinds, a.Resource.Kind), ResourceName: a.Resource.Name, ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
		Principal: a.Principal, Host: a.Host, Operation: numberOf(aclOperations, a.Operation), PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	if a.Prefixed {
		b.ResourcePatternType = kmsg.ACLResourcePatternTypePrefixed
	}
	if a.Deny {
		b.PermissionType = kmsg.ACLPermissionTypeDeny
	}
	return b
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

func matchesACL(f aclFilter, a brokerkit.ACL) bool {
	is := func(wanted *string, text string) bool { return wanted == nil || *wanted == text }
	b := bindingOf(a)
	named := is(f.ResourceName, b.ResourceName) && (f.ResourcePatternType == kmsg.ACLResourcePatternTypeAny || f.ResourcePatternType == b.ResourcePatternType)
	if f.ResourcePatternType == kmsg.ACLResourcePatternTypeMatch {
		named = f.ResourceName == nil || a.Covers(brokerkit.Resource{Kind: a.Resource.Kind, Name: *f.ResourceName})
	}
	return named && is(f.Principal, b.Principal) && is(f.Host, b.Host) &&
		(f.ResourceType == kmsg.ACLResourceTypeAny || f.ResourceType == b.ResourceType) &&
		(f.Operation == kmsg.ACLOperationAny || f.Operation == b.Operation) &&
		(f.PermissionType == kmsg.ACLPermissionTypeAny || f.PermissionType == b.PermissionType)
}

// mayManageACLs is checked by the handlers, since their answers go by position.
func (s *Server) mayManageACLs(ctx context.Context, from caller, op brokerkit.Operation) error {
	if s.Authorizer == nil {
		return refuse(kerr.SecurityDisabled, "this broker has no authorizer")
	}
	return s.require(ctx, from, op, clusterResource)
}

func (s *Server) describeACLs(ctx context.Context, from caller, req *kmsg.DescribeACLsRequest, resp *kmsg.DescribeACLsResponse) {
	if resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(s.mayManageACLs(ctx, from, brokerkit.OpDescribe)); resp.ErrorCode != 0 {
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
		b, pattern := bindingOf(a), brokerkit.ACL{Resource: a.Resource, Prefixed: a.Prefixed}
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
			matched, resp.Results[i].MatchingACLs = append(matched, a), append(resp.Results[i].MatchingACLs, bindingOf(a))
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
