package server

import (
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"hash"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/auth"
)

// These give the name and the hash of each mechanism's number on the wire.
var (
	scramMechanisms = map[int8]string{1: auth.MechanismScramSHA256, 2: auth.MechanismScramSHA512}
	scramHashes     = map[int8]func() hash.Hash{1: sha256.New, 2: sha512.New}
)

// storedUsers shows an authenticator the credentials in the cluster's store.
type storedUsers struct{ server *Server }

// SCRAMCredential first waits for the broker to join its cluster, since a client takes a refusal as final.
func (u storedUsers) SCRAMCredential(ctx context.Context, user, mechanism string) (c brokerkit.SCRAMCredential, ok bool, err error) {
	if u.server.isPeerUser(user) {
		return c, false, nil
	}
	if err := u.server.Node.Ready(ctx); err != nil {
		return c, false, fmt.Errorf("%w: the broker has not joined its cluster", auth.ErrUnavailable)
	}
	c, ok = u.server.Node.Metadata().SCRAMCredential(user, mechanism)
	return c, ok, nil
}

// isPeerUser reports whether brokers log in under the name. Such a user is never taken from the
// store: brokers log in before they have read it, and the right to write users there must not let
// anyone become a broker.
func (s *Server) isPeerUser(user string) bool { return slices.Contains(s.Peers, "User:"+user) }

var errDuplicateUser = refuse(kerr.DuplicateResource, "a request may name a user only once")

// distinct returns names without their repeats, and which had some.
func distinct(names []string) (once []string, repeated map[string]bool) {
	repeated = make(map[string]bool, len(names))
	for _, name := range names {
		_, seen := repeated[name]
		repeated[name] = seen
		if !seen {
			once = append(once, name)
		}
	}
	return once, repeated
}
