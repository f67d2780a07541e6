package conformance

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Neither broker has security here. Package security tests it with Kafka's clients.

func TestSASLWhereNoneIsExpected(t *testing.T) {
	t.Run("handshake", func(t *testing.T) {
		compare(t, kmsg.SASLHandshake, func(s *session) { ask(s, "PLAIN", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}) })
	})
	t.Run("authenticate", func(t *testing.T) {
		compare(t, kmsg.SASLAuthenticate, func(s *session) {
			ask(s, "a password", &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00alice\x00secret")})
		})
	})
}

func TestACLsWithoutAnAuthorizer(t *testing.T) {
	const kind, pattern, op, permission = kmsg.ACLResourceTypeTopic, kmsg.ACLResourcePatternTypeLiteral, kmsg.ACLOperationRead, kmsg.ACLPermissionTypeAllow
	t.Run("describe", func(t *testing.T) {
		compare(t, kmsg.DescribeACLs, func(s *session) {
			ask(s, "a filter", &kmsg.DescribeACLsRequest{ResourceType: kind, ResourcePatternType: pattern, Operation: op, PermissionType: permission})
		})
	})
	t.Run("create", func(t *testing.T) {
		compare(t, kmsg.CreateACLs, func(s *session) {
			ask(s, "a rule", &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
				ResourceType: kind, ResourceName: "orders", ResourcePatternType: pattern, Principal: "User:alice", Host: "*", Operation: op, PermissionType: permission,
			}}})
		})
	})
	t.Run("delete", func(t *testing.T) {
		compare(t, kmsg.DeleteACLs, func(s *session) {
			ask(s, "a filter", &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
				ResourceType: kind, ResourcePatternType: pattern, Operation: op, PermissionType: permission,
			}}})
		})
	})
}
