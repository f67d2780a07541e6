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

func upsertion(user string, mechanism int8, iterations int32) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: []byte("salted")}
}

func TestSCRAMUsers(t *testing.T) {
	type (
		deletions  = []kmsg.AlterUserSCRAMCredentialsRequestDeletion
		upsertions = []kmsg.AlterUserSCRAMCredentialsRequestUpsertion
		alter      = kmsg.AlterUserSCRAMCredentialsRequest
	)
	describing := func(users ...string) *kmsg.DescribeUserSCRAMCredentialsRequest {
		req := new(kmsg.DescribeUserSCRAMCredentialsRequest)
		for _, user := range users {
			req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: user})
		}
		return req
	}
	compare(t, kmsg.AlterUserSCRAMCredentials, func(s *session) {
		ann, bob, eve := s.name("ann"), s.name("bob, = é"), s.name("eve")
		awaitCredentials := func(user string, n int) {
			s.await("the broker has the change", func() bool { return len(call(s, describing(user)).Results[0].CredentialInfos) == n })
		}
		ask(s, "nothing", &alter{})
		ask(s, "two users", &alter{Upsertions: upsertions{upsertion(ann, 1, 4096), upsertion(bob, 2, 16384)}})
		ask(s, "a second mechanism", &alter{Upsertions: upsertions{upsertion(ann, 2, 5000)}})
		ask(s, "bad credentials", &alter{Upsertions: upsertions{
			upsertion(s.name("few"), 1, 4095), upsertion(s.name("many"), 1, 16385), upsertion("", 1, 4096), upsertion(s.name("mechanism"), 3, 4096),
		}})
		ask(s, "a user twice", &alter{
			Upsertions: upsertions{upsertion(eve, 1, 4096), upsertion(eve, 2, 4096), upsertion(ann, 1, 4096)}, Deletions: deletions{{Name: ann, Mechanism: 2}},
		})
		ask(s, "bad deletions", &alter{Deletions: deletions{{Name: bob, Mechanism: 1}, {Name: "", Mechanism: 1}, {Name: ann}}})
		awaitCredentials(ann, 2)
		ask(s, "described", describing(ann, bob, eve))
		ask(s, "one described twice", describing(ann, bob, ann))
		ask(s, "all described", describing())
		ask(s, "a deletion", &alter{Deletions: deletions{{Name: bob, Mechanism: 2}}})
		awaitCredentials(bob, 0)
		ask(s, "all that are left", describing())
	})
}
