package auth

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit"
)

// ACLs is the [Authorizer] that applies the cluster's rules as Kafka does: an action
// needs a rule that allows it, and none that denies it. The rules are managed with
// Kafka's ACL API, or with a controller.Node.
type ACLs struct {
	// SuperUsers are principals that may do everything.
	SuperUsers []string
	// AllowIfNone opens to everyone each resource that no rule covers.
	AllowIfNone bool
}

// impliedBy maps an operation to the others that imply it: whoever may read a topic may also describe it.
var impliedBy = map[brokerkit.Operation][]brokerkit.Operation{
	brokerkit.OpDescribe:        {brokerkit.OpRead, brokerkit.OpWrite, brokerkit.OpDelete, brokerkit.OpAlter},
	brokerkit.OpDescribeConfigs: {brokerkit.OpAlterConfigs},
}

// Allows implements [Authorizer].
func (a ACLs) Allows(_ context.Context, action Action) bool {
	if slices.Contains(a.SuperUsers, action.Principal) {
		return true
	}
	allowed := a.AllowIfNone && len(action.ACLs) == 0
	for _, rule := range action.ACLs {
		sameOperation := rule.Operation == action.Operation || rule.Operation == brokerkit.OpAll
		switch {
		case !matchesClient(rule, action):
		case rule.Deny && sameOperation:
			return false
		case !rule.Deny && (sameOperation || slices.Contains(impliedBy[action.Operation], rule.Operation)):
			allowed = true
		}
	}
	return allowed
}

// matchesClient reports whether a rule is for the action's principal and host.
func matchesClient(rule brokerkit.ACL, action Action) bool {
	return (rule.Principal == action.Principal || rule.Principal == "User:*") && coversHost(rule.Host, action.Host)
}

// coversHost reports whether a rule's host matches a client's address. The rule may name a subnet
// (KIP-1276), and an IPv6 address matches however it is written.
func coversHost(pattern, host string) bool {
	if pattern == "*" || pattern == host {
		return true
	}
	if !strings.ContainsAny(pattern, ":/") {
		return false
	}
	client, err := netip.ParseAddr(host)
	if err != nil {
		return false
	}
	client = client.Unmap()
	if addr, err := netip.ParseAddr(pattern); err == nil {
		return addr.Unmap() == client || addr == client.WithZone("")
	}
	subnet, _ := netip.ParsePrefix(pattern)
	if subnet.Addr().Is4In6() && client.Is4() {
		client = netip.AddrFrom16(client.As16())
	}
	return subnet.Contains(client.WithZone(""))
}
