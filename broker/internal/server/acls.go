package server

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
)

// These map the wire's numbers to our names.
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
		kmsg.ACLResourceTypeCluster: brokerkit.ResourceCluster, kmsg.ACLResourceTypeTransactionalId: brokerkit.ResourceTransactionalID,
		kmsg.ACLResourceTypeDelegationToken: "DelegationToken", kmsg.ACLResourceTypeUser: "User",
	}
)

// numberOf looks a name up in one of those maps, and returns zero, Kafka's UNKNOWN, if it is absent.
func numberOf[Number, Name comparable](names map[Number]Name, name Name) (unknown Number) {
	for number, known := range names {
		if known == name {
			return number
		}
	}
	return unknown
}

// An aclBinding is a rule as the wire has it, and an aclFilter selects rules.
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

// mayManageACLs is called by the handlers and not from their descriptors, since these responses
// match results to the request's entries by index.
func (s *Server) mayManageACLs(ctx context.Context, from caller, op brokerkit.Operation) error {
	if s.Authorizer == nil {
		return refuse(kerr.SecurityDisabled, "this broker has no authorizer")
	}
	return s.require(ctx, from, op, clusterResource)
}
