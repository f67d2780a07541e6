// Package tlsclient is the dialing side of TLS between brokers, and between a broker and its store.
package tlsclient

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/memconn"
)

// New begins TLS on conn. The server's name is the host of addr, unless config sets one.
// VerifyConnection is given that name even if it is an IP address, which package tls would leave
// out.
func New(conn net.Conn, addr string, config *tls.Config) *tls.Conn {
	config = config.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr)
	}
	if verify := config.VerifyConnection; verify != nil {
		config.VerifyConnection = func(state tls.ConnectionState) error {
			state.ServerName = config.ServerName
			return verify(state)
		}
	}
	return tls.Client(conn, config)
}

// Mutual returns a copy of given that makes each side prove itself.
func Mutual(given *tls.Config) (*tls.Config, error) {
	c := given.Clone()
	if len(c.Certificates) == 0 && c.GetClientCertificate == nil {
		return nil, errors.New("TLS has no certificate")
	}
	if c.RootCAs == nil {
		return nil, errors.New("TLS has no RootCAs, and the system's would admit anyone with a public certificate")
	}
	c.ClientAuth, c.ClientCAs = tls.RequireAndVerifyClientCert, cmp.Or(c.ClientCAs, c.RootCAs)
	return c, nil
}

// SelfTest tests a broker's TLS settings against themselves. It runs a handshake in memory between
// the client and server configurations, as if the server were at addr, and returns the server's
// view of it. The brokers of a cluster are configured alike, so one that would refuse itself will
// be refused by the others.
func SelfTest(ctx context.Context, client, server *tls.Config, addr string) (tls.ConnectionState, error) {
	near, far := memconn.Pipe()
	defer near.Close()
	accepting := tls.Server(far, server)
	accepted := make(chan error, 1)
	go func() {
		defer far.Close()
		accepted <- guard.Call("a TLS callback", func() error { return accepting.HandshakeContext(ctx) })
	}()
	dialErr := guard.Call("a TLS callback", func() error { return New(near, addr, client).HandshakeContext(ctx) })
	if dialErr != nil {
		_ = near.Close()
	}
	acceptErr := <-accepted
	_, refusedServer := errors.AsType[*tls.CertificateVerificationError](dialErr)
	switch {
	case refusedServer:
		return tls.ConnectionState{}, fmt.Errorf("as a server: %w", dialErr)
	case dialErr != nil:
		return tls.ConnectionState{}, errors.Join(dialErr, acceptErr)
	case acceptErr != nil:
		return tls.ConnectionState{}, fmt.Errorf("as a client%s: %w", clientHint(acceptErr), acceptErr)
	}
	return accepting.ConnectionState(), nil
}

func clientHint(err error) string {
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.IncompatibleUsage {
		return " (it is for servers only, and needs the extended key usage clientAuth too)"
	}
	return ""
}

// IsWrongHost reports whether an error says that a certificate is for other hosts.
func IsWrongHost(err error) bool {
	_, ok := errors.AsType[x509.HostnameError](err)
	return ok
}
