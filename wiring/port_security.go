package wiring

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/guard/guardnet"
	"github.com/brokerkit/brokerkit/internal/peerconn"
	"github.com/brokerkit/brokerkit/internal/principal"
	"github.com/brokerkit/brokerkit/internal/tlsclient"
)

const secureOrTrust = "set TLS, which SecretTLS can make from a shared secret, or TrustedNetwork if only brokers can reach it"

// portSecurity decides whom a port talks to, at both ends of a connection.
type portSecurity struct {
	// tls is nil for clear text.
	tls            *tls.Config
	principals     []string
	trustedNetwork bool
}

// newPortSecurity refuses any setting that it could not honour.
func newPortSecurity(cfg ListenConfig) (*portSecurity, error) {
	s := &portSecurity{principals: slices.Clone(cfg.Principals), trustedNetwork: cfg.TrustedNetwork}
	switch {
	case cfg.TLS == nil && len(cfg.Principals) > 0:
		return nil, errors.New("there are Principals, but no TLS to prove them by")
	case cfg.TLS == nil:
		return s, nil
	case cfg.TrustedNetwork:
		return nil, errors.New("both TLS and TrustedNetwork are set, and the second means no TLS")
	case cfg.TLS.InsecureSkipVerify:
		return nil, errors.New("TLS has InsecureSkipVerify, so anyone could pose as a broker")
	case cfg.TLS.GetConfigForClient != nil:
		return nil, errors.New("TLS has GetConfigForClient, which could let anyone in: renew certificates with GetCertificate and GetClientCertificate")
	}
	var err error
	if s.tls, err = tlsclient.Mutual(guardnet.TLS(cfg.TLS)); err != nil {
		return nil, err
	}
	usersCheck := s.tls.VerifyConnection
	s.tls.VerifyConnection = func(state tls.ConnectionState) error {
		if err := s.checkPrincipal(state); err != nil || usersCheck == nil {
			return err
		}
		return usersCheck(state)
	}
	return s, nil
}

func (s *portSecurity) checkPrincipal(state tls.ConnectionState) error {
	if len(s.principals) == 0 {
		return nil
	}
	subject, err := principal.Subject(state.PeerCertificates[0]) // both ends require one
	if err == nil && !slices.Contains(s.principals, subject) {
		return fmt.Errorf("%q is not among the brokers' Principals", subject)
	}
	return err
}

// checkOwnPort refuses a port that is open to strangers, or that the other brokers would refuse.
func (s *portSecurity) checkOwnPort(ctx context.Context, bound net.Addr, advertised string, logger *slog.Logger) error {
	if s.tls == nil {
		return s.checkClearText(bound)
	}
	switch _, err := tlsclient.SelfTest(ctx, s.tls, s.tls, advertised); {
	case tlsclient.IsWrongHost(err):
		logger.Warn("wiring: this broker's certificate is not for the host that it advertises, so the others will refuse it", "addr", advertised, "error", err)
	case err != nil:
		return fmt.Errorf("the other brokers would refuse this one's certificate: %w", err)
	}
	return nil
}

func (s *portSecurity) checkClearText(addr net.Addr) error {
	if ip, err := netip.ParseAddrPort(addr.String()); s.trustedNetwork || err == nil && ip.Addr().IsLoopback() {
		return nil
	}
	return fmt.Errorf("%s is not on loopback, and nothing proves who is a broker there: %s", addr, secureOrTrust)
}

// dialed secures a connection that this broker has made to addr.
func (s *portSecurity) dialed(ctx context.Context, socket net.Conn, addr string) (net.Conn, error) {
	if s.tls == nil {
		return socket, s.checkClearText(socket.RemoteAddr())
	}
	return handshake(ctx, tlsclient.New(socket, addr, s.tls))
}

// accepted secures a connection that another has made.
func (s *portSecurity) accepted(ctx context.Context, socket net.Conn) (net.Conn, error) {
	if s.tls == nil {
		return socket, nil
	}
	return handshake(ctx, tls.Server(socket, s.tls))
}

func handshake(ctx context.Context, conn *tls.Conn) (net.Conn, error) {
	if err := conn.HandshakeContext(ctx); err != nil {
		return nil, fmt.Errorf("the TLS handshake failed: %w", err)
	}
	return peerconn.WithoutCloseNotify(conn), nil
}

// checkStore refuses a store whose own port is weaker than this one, since whoever is let in there
// controls the cluster too.
func (s *portSecurity) checkStore(store controller.Store) error {
	withPort, ok := store.(controller.PortStore)
	if !ok || s.tls == nil {
		return nil
	}
	const orTrust = "or, if only brokers can reach it, set its TrustedNetwork"
	switch its := withPort.PortSecurity(); {
	case its.TrustedNetwork:
	case !its.Encrypted || !its.Authenticated:
		return errors.New("the store's port lacks mutual TLS, though the link has it: give the store the same TLS " + orTrust)
	case its.AnyCertificate && len(s.principals) > 0:
		return errors.New("the store's port lets in any certificate from its authority, though the link does not: give the store the same Principals " + orTrust)
	}
	return nil
}
