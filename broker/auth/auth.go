// Package auth says who a broker's clients are, and what they may do.
//
// A listener's [Authenticator] runs SASL and names each connection's principal. [Users]
// is one for passwords, [Plain] makes one of a function, package oauth has one for tokens,
// and [Combine] joins several. Without SASL, the principal is the [CertificatePrincipal] of
// the client's verified certificate, or else [Anonymous].
//
// The broker's [Authorizer] is then asked about everything that a request touches.
// [ACLs] is the one that applies Kafka's rules.
package auth

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"time"

	"github.com/brokerkit/brokerkit"
)

// The principals that no credentials name.
const (
	// Anonymous is a client that has not said who it is.
	Anonymous = "User:ANONYMOUS"
	// Local is the program that runs the broker, on a connection through memory. It may
	// do everything, and the authorizer is not asked. No other connection can have it.
	Local = "Process:local"
)

// An Authenticator is the server's side of SASL. It is called concurrently.
type Authenticator interface {
	// Mechanisms lists what clients may choose, such as PLAIN.
	Mechanisms() []string
	// Begin starts one connection's exchange. The context ends with the time allowed for it.
	Begin(ctx context.Context, login Login) (Exchange, error)
}

// Login describes a client that is about to authenticate.
type Login struct {
	// Mechanism is one of the authenticator's.
	Mechanism  string
	RemoteAddr net.Addr
	// TLS is nil on a listener without it.
	TLS *tls.ConnectionState
	// Stored has the users that were added through Kafka's API. It is nil where they may not log in.
	Stored StoredUsers
}

// StoredUsers looks up the credentials in a cluster's store.
type StoredUsers interface {
	// SCRAMCredential looks up one user. On a broker that is starting, it waits until the store has been
	// read.
	SCRAMCredential(ctx context.Context, user, mechanism string) (c brokerkit.SCRAMCredential, ok bool, err error)
}

// ErrUnavailable is wrapped by the error of an [Exchange] that cannot check the credentials for now.
// Clients do not retry a refused login, so the broker resets the connection instead of refusing.
var ErrUnavailable = errors.New("the credentials cannot be checked now")

// An Exchange answers a client's messages in turn, until it names a principal. An error
// refuses the client. It is logged and not sent, so it should hold no secret.
type Exchange func(message []byte) (Step, error)

// Step is the answer to one message.
type Step struct {
	Reply []byte
	// Principal, such as User:alice, is set once the client has proved to be it.
	Principal string
	// Expires, unless zero, is when the login runs out. The first request after that closes the
	// connection, unless the client has logged in again.
	Expires time.Time
	// Refusal is for a mechanism that tells the client of a failure in Reply. Whatever the
	// client sends next is refused with this error.
	Refusal error
}

// An Authorizer decides what clients may do. It is called concurrently, for each
// partition of each produce and fetch among other things, so it must be quick.
type Authorizer interface {
	Allows(ctx context.Context, action Action) bool
}

// AuthorizerFunc makes an [Authorizer] of a function.
type AuthorizerFunc func(ctx context.Context, action Action) bool

// Allows calls f.
func (f AuthorizerFunc) Allows(ctx context.Context, action Action) bool { return f(ctx, action) }

// Action is something that a client wants to do.
type Action struct {
	Principal string
	// Host is the client's IP address.
	Host      string
	Operation brokerkit.Operation
	Resource  brokerkit.Resource
	// ACLs holds the cluster's rules that cover the resource. It is shared: do not change it.
	ACLs []brokerkit.ACL
}
