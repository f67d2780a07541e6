package server

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
)

var clusterResource = brokerkit.Resource{Kind: brokerkit.ResourceCluster, Name: brokerkit.ClusterName}

func topicResource(name string) brokerkit.Resource {
	return brokerkit.Resource{Kind: brokerkit.ResourceTopic, Name: name}
}

func groupResource(name string) brokerkit.Resource {
	return brokerkit.Resource{Kind: brokerkit.ResourceGroup, Name: name}
}

func (s *Server) unrestricted(from caller) bool { return s.Authorizer == nil || from.trusted }

// allows asks the authorizer. Use it to filter a listing. For a resource that the client has named,
// use require, which counts and logs a denial.
func (s *Server) allows(ctx context.Context, from caller, op brokerkit.Operation, r brokerkit.Resource) bool {
	return s.unrestricted(from) || s.Authorizer.Allows(ctx, auth.Action{
		Principal: from.principal, Host: from.host, Operation: op, Resource: r, ACLs: s.rulesFor(from, r),
	})
}

// rulesFor returns the rules that cover a resource. A Deny rule that names the client's
// certificate by its former principal is given the present one, so that it goes on denying.
func (s *Server) rulesFor(from caller, r brokerkit.Resource) []brokerkit.ACL {
	rules := s.aclIndex().covering(r)
	if from.formerPrincipal == "" {
		return rules
	}
	for _, rule := range rules {
		if rule.Deny && rule.Principal == from.formerPrincipal {
			s.burstLogger.Log(slog.LevelWarn, "a Deny rule names a certificate in an earlier spelling, and still applies: add it again for the principal", "",
				"rule_for", truncateName(rule.Principal), "principal", truncateName(from.principal), "kind", r.Kind, "name", truncateName(rule.Resource.Name))
			rule.Principal = from.principal
			rules = append(slices.Clip(rules), rule)
		}
	}
	return rules
}

var denialCodes = map[brokerkit.ResourceKind]*kerr.Error{
	brokerkit.ResourceTopic:           kerr.TopicAuthorizationFailed,
	brokerkit.ResourceGroup:           kerr.GroupAuthorizationFailed,
	brokerkit.ResourceCluster:         kerr.ClusterAuthorizationFailed,
	brokerkit.ResourceTransactionalID: kerr.TransactionalIDAuthorizationFailed,
}

// require returns Kafka's error unless the client is allowed. The error does not name
// the resource, which the client may know only by an id.
func (s *Server) require(ctx context.Context, from caller, op brokerkit.Operation, r brokerkit.Resource) error {
	if s.allows(ctx, from, op, r) {
		return nil
	}
	s.counters.denials.Add(1)
	who := truncateName(from.principal)
	s.burstLogger.Log(slog.LevelInfo, "denied", "", "principal", who, "from", from.host, "operation", op, "kind", r.Kind, "name", truncateName(r.Name))
	return refuse(denialCodes[r.Kind], "%s may not %s this %s", who, op, r.Kind)
}

// truncateName shortens a name that a client chose, for a log or an error. A valid topic's stays whole.
func truncateName(name string) string {
	const longest = 256
	if len(name) <= longest {
		return name
	}
	return strings.ToValidUTF8(name[:longest], "") + "…"
}

// A permission returns an error unless the client may use one item of a request. The functions
// below make the usual ones.
type permission func(s *Server, ctx context.Context, from caller, item schema.Item) error

func onTopic(op brokerkit.Operation) permission {
	return func(s *Server, ctx context.Context, from caller, item schema.Item) error {
		if item.TopicID != (brokerkit.TopicID{}) {
			t, ok := s.Node.Metadata().TopicByID(item.TopicID)
			if !ok { // refuse it here, or it would be served unchecked if it appeared meanwhile
				return refuse(kerr.UnknownTopicID, "no topic has id %s", item.TopicID)
			}
			item.Topic = t.Name
		}
		return s.require(ctx, from, op, topicResource(item.Topic))
	}
}

func onGroup(op brokerkit.Operation) permission {
	return func(s *Server, ctx context.Context, from caller, item schema.Item) error {
		return s.require(ctx, from, op, groupResource(item.Group))
	}
}

func onCluster(op brokerkit.Operation) permission {
	return func(s *Server, ctx context.Context, from caller, _ schema.Item) error {
		return s.require(ctx, from, op, clusterResource)
	}
}

// onSettings is for the resources of the APIs about settings: topics, groups and brokers.
func onSettings(op brokerkit.Operation) permission {
	return func(s *Server, ctx context.Context, from caller, item schema.Item) error {
		switch {
		case item.Topic != "":
			return s.require(ctx, from, op, topicResource(item.Topic))
		case item.Group != "":
			return s.require(ctx, from, op, groupResource(item.Group))
		}
		return s.require(ctx, from, op, clusterResource)
	}
}

// mayCreate is the permission to create a topic, which Create on the cluster also gives.
func (s *Server) mayCreate(ctx context.Context, from caller, item schema.Item) error {
	if s.allows(ctx, from, brokerkit.OpCreate, clusterResource) {
		return nil
	}
	return s.require(ctx, from, brokerkit.OpCreate, topicResource(item.Topic))
}

// authorize checks a call against its API's permissions, and removes the items that are denied.
// The verdict adds their errors to the response.
func (s *Server) authorize(ctx context.Context, c *call) (v Verdict) {
	if s.unrestricted(c.caller) {
		return v
	}
	codeFor := func(needs permission) func(schema.Item) int16 {
		return func(item schema.Item) int16 { return s.errorCode(needs(s, ctx, c.caller, item)) }
	}
	if needs := c.api.requestNeeds; needs != nil {
		if code := codeFor(needs)(schema.Whole(c.request)); code != 0 {
			return Verdict{Response: c.api.items.RefuseAll(c.request, code)}
		}
	}
	if needs := c.api.itemNeeds; needs != nil && c.api.items.Lists(c.request) {
		v.Response, v.Amend = c.api.items.Refuse(c.request, codeFor(needs))
	}
	return v
}

// operationsByKind lists what can be done to each kind of resource.
var operationsByKind = map[brokerkit.ResourceKind][]kmsg.ACLOperation{
	brokerkit.ResourceTopic: {
		kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete,
		kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs,
	},
	brokerkit.ResourceGroup: {
		kmsg.ACLOperationRead, kmsg.ACLOperationDelete, kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs,
	},
	brokerkit.ResourceCluster: {
		kmsg.ACLOperationCreate, kmsg.ACLOperationAlter, kmsg.ACLOperationDescribe, kmsg.ACLOperationClusterAction,
		kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs, kmsg.ACLOperationIdempotentWrite,
	},
}

// allowedOperations returns the bit field in which Kafka lists what a client may do.
func (s *Server) allowedOperations(ctx context.Context, from caller, r brokerkit.Resource) (bits int32) {
	if r == clusterResource && !s.allows(ctx, from, brokerkit.OpDescribe, r) {
		return 0
	}
	for _, op := range operationsByKind[r.Kind] {
		if s.allows(ctx, from, aclOperations[op], r) {
			bits |= 1 << op
		}
	}
	return bits
}
