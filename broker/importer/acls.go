package importer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const maxCreatedACLs = 500

// A rule is one ACL.
type rule struct {
	kind            kmsg.ACLResourceType
	pattern         kmsg.ACLResourcePatternType
	name            string
	principal, host string
	operation       kmsg.ACLOperation
	permission      kmsg.ACLPermissionType
}

func (a rule) String() string {
	return fmt.Sprintf("%s %s from %s to %s on %s %s %q", a.permission, a.principal, a.host, a.operation, a.pattern, a.kind, a.name)
}

func (a rule) denies() bool { return a.permission == kmsg.ACLPermissionTypeDeny }

func (a rule) covers(name string) bool {
	if a.pattern == kmsg.ACLResourcePatternTypePrefixed {
		return strings.HasPrefix(name, a.name)
	}
	return a.name == name || a.name == "*"
}

func (c *cluster) listACLs(ctx context.Context) (rules []rule, err error) {
	req := kmsg.NewPtrDescribeACLsRequest()
	req.ResourceType, req.ResourcePatternType = kmsg.ACLResourceTypeAny, kmsg.ACLResourcePatternTypeAny
	req.Operation, req.PermissionType = kmsg.ACLOperationAny, kmsg.ACLPermissionTypeAny
	resp, err := ask[*kmsg.DescribeACLsResponse](ctx, c, req)
	if err != nil {
		return nil, err
	}
	for _, r := range resp.Resources {
		for _, a := range r.ACLs {
			rules = append(rules, rule{r.ResourceType, r.ResourcePatternType, r.ResourceName, a.Principal, a.Host, a.Operation, a.PermissionType})
		}
	}
	return rules, c.refusal("reading ACLs", resp.ErrorCode, resp.ErrorMessage)
}

// copyACLs adds the source's rules to the target's. It comes before any record is copied, and adds
// those that deny first, so that nobody can read here what they may not read there.
func (r *run) copyACLs(ctx context.Context) error {
	if r.opts.SkipACLs || len(r.topics) == 0 && len(r.left) > 0 {
		return nil
	}
	rules, err := r.sourceACLs(ctx)
	if errors.Is(err, kerr.SecurityDisabled) {
		return nil
	}
	if err != nil {
		return err
	}
	// An authorizer guards the source even if no rule is to be copied.
	present, err := r.target.listACLs(ctx)
	if errors.Is(err, kerr.SecurityDisabled) {
		return fmt.Errorf("the source has an authorizer, so give the target one, or skip ACLs: %w", err)
	}
	if err != nil || len(rules) == 0 {
		return err
	}
	extra := map[rule]bool{}
	for _, a := range present {
		extra[a] = true
	}
	var denials, grants []rule
	for _, a := range rules {
		switch {
		case extra[a]:
			delete(extra, a)
		case a.denies():
			denials = append(denials, a)
		default:
			grants = append(grants, a)
			r.granted[a] = true
		}
	}
	if len(extra) > 0 && len(r.opts.Topics) == 0 {
		r.note("the target has ACLs that the source lacks, %d in all, and they stay", len(extra))
	}
	r.acls = len(rules)
	for some := range slices.Chunk(slices.Concat(denials, grants), maxCreatedACLs) {
		if err := r.createACLs(ctx, some); err != nil {
			return err
		}
	}
	return nil
}

// sourceACLs returns the rules to copy. For named topics, those are the rules that cover them or their groups.
func (r *run) sourceACLs(ctx context.Context) ([]rule, error) {
	rules, err := r.source.listACLs(ctx)
	switch {
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		r.note("no ACL is copied, since this user may not describe the source cluster")
		return nil, nil
	case err != nil:
		return nil, err
	}
	if err := r.revokeGrants(ctx, rules); err != nil || len(r.opts.Topics) == 0 {
		return rules, err
	}
	groups, err := r.readGroups(ctx)
	all := len(rules)
	rules = slices.DeleteFunc(rules, func(a rule) bool {
		forTopic := a.kind == kmsg.ACLResourceTypeTopic && slices.ContainsFunc(r.opts.Topics, a.covers)
		forGroup := a.kind == kmsg.ACLResourceTypeGroup && slices.ContainsFunc(groups, func(g *group) bool { return a.covers(g.name) })
		return !forTopic && !forGroup
	})
	if len(rules) < all && err == nil {
		r.note("ACLs for other topics and groups, transactional ids and the cluster are not copied, %d in all", all-len(rules))
	}
	return rules, err
}

// revokeGrants removes those that this run has added to the target, and that the source no longer has.
func (r *run) revokeGrants(ctx context.Context, inSource []rule) error {
	revoked := maps.Clone(r.granted)
	for _, a := range inSource {
		delete(revoked, a)
	}
	for a := range revoked {
		// The target may have refused to hold it.
		if err := r.target.deleteACL(ctx, a); err != nil && !errors.Is(err, kerr.InvalidRequest) {
			return err
		}
		delete(r.granted, a)
	}
	return nil
}

func (c *cluster) deleteACL(ctx context.Context, a rule) error {
	req := kmsg.NewPtrDeleteACLsRequest()
	req.Filters = []kmsg.DeleteACLsRequestFilter{{
		ResourceType: a.kind, ResourcePatternType: a.pattern, ResourceName: &a.name,
		Principal: &a.principal, Host: &a.host, Operation: a.operation, PermissionType: a.permission,
	}}
	resp, err := ask[*kmsg.DeleteACLsResponse](ctx, c, req)
	if err != nil {
		return err
	}
	for _, result := range resp.Results {
		err = worse(err, c.refusal("removing the ACL "+a.String(), result.ErrorCode, result.ErrorMessage))
	}
	return err
}

func (r *run) createACLs(ctx context.Context, rules []rule) error {
	req := kmsg.NewPtrCreateACLsRequest()
	for _, a := range rules {
		req.Creations = append(req.Creations, kmsg.CreateACLsRequestCreation{
			ResourceType: a.kind, ResourcePatternType: a.pattern, ResourceName: a.name,
			Principal: a.principal, Host: a.host, Operation: a.operation, PermissionType: a.permission,
		})
	}
	resp, err := ask[*kmsg.CreateACLsResponse](ctx, r.target, req)
	if err != nil {
		return err
	}
	for i, result := range resp.Results[:min(len(resp.Results), len(rules))] {
		a := rules[i]
		err := r.target.refusal("adding the ACL "+a.String(), result.ErrorCode, result.ErrorMessage)
		// A rule that brokerkit cannot hold may be left out only if nobody gains a right by that.
		guardsNothing := a.kind == kmsg.ACLResourceTypeDelegationToken || a.kind == kmsg.ACLResourceTypeUser
		if errors.Is(err, kerr.InvalidRequest) && (!a.denies() || guardsNothing) {
			r.note("%v", err)
			r.acls--
		} else if err != nil {
			return err
		}
	}
	return nil
}
