package access

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/keystore"
)

// credentials are the keys, authorities and users that one listener reads from files. They never change
// after the translation; a reload replaces the whole value.
type credentials struct {
	// identity is the listener's key and certificate, and identityFrom the setting that gave them.
	identity     *tls.Certificate
	identityFrom setting
	// trusted lists the trusted certificates, and authorities is a pool of the same. With none, a server
	// is checked against the system's.
	trusted                []*x509.Certificate
	authorities            *x509.CertPool
	checksHosts            bool
	minVersion, maxVersion uint16

	authenticator auth.Authenticator
	// hasUsers is unset if only stored users can log in.
	hasUsers bool
	// ownLogin is how this broker logs in at the same listener of another broker. principal is who it is
	// there, by that login or by its certificate.
	ownLogin  sasl.Mechanism
	principal string
}

func (c *credentials) serverTLS(clientAuth tls.ClientAuthType) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{*c.identity}, ClientAuth: clientAuth, ClientCAs: c.authorities,
		MinVersion: c.minVersion, MaxVersion: c.maxVersion,
	}
}

// serverTLS returns the listener's TLS configuration, or nil if it has no TLS.
//
// Reloading the authorities for clients' certificates needs GetConfigForClient, which package broker takes
// as a sign of authentication. So it is set only if the broker is restricted anyway.
func (l *listener) serverTLS(clientAuth tls.ClientAuthType, restricted bool) *tls.Config {
	if !l.hasTLS() {
		return nil
	}
	config := l.current.Load().serverTLS(clientAuth)
	config.Certificates = nil
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return l.current.Load().identity, nil }
	if clientAuth != tls.NoClientCert && restricted {
		config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) { return l.current.Load().serverTLS(clientAuth), nil }
	}
	return config
}

// clientTLS returns how this broker connects to the same listener of another, or nil without TLS.
func (l *listener) clientTLS() *tls.Config {
	if !l.hasTLS() {
		return nil
	}
	return clientTLS(l.current.Load)
}

// clientTLS returns a client's configuration that uses the current credentials for each handshake.
func clientTLS(current func() *credentials) *tls.Config {
	return &tls.Config{
		MinVersion: current().minVersion, MaxVersion: current().maxVersion,
		GetClientCertificate: func(asked *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if identity := current().identity; identity != nil && asked.SupportsCertificate(identity) == nil {
				return identity, nil
			}
			return &tls.Certificate{}, nil
		},
		// The built-in check takes fixed authorities, and cannot follow Java's rules for hosts.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			if err := current().verifyServer(state.PeerCertificates, state.ServerName); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		},
	}
}

func (c *credentials) verifyServer(chain []*x509.Certificate, host string) error {
	if len(chain) == 0 {
		return errors.New("the server has no certificate")
	}
	leaf := chain[0]
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(cert)
	}
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: c.authorities, Intermediates: intermediates}); err != nil || !c.checksHosts {
		return err
	}
	return verifyHost(leaf, host)
}

func verifyHost(leaf *x509.Certificate, host string) error {
	err := leaf.VerifyHostname(host)
	if err == nil || len(leaf.DNSNames) > 0 {
		return err
	}
	// As in Java, the common name stands for the host if no alternative name does.
	byName := x509.Certificate{DNSNames: []string{leaf.Subject.CommonName}}
	if byName.VerifyHostname(host) == nil || len(leaf.IPAddresses) == 0 && host != "" && strings.EqualFold(leaf.Subject.CommonName, host) {
		return nil
	}
	return fmt.Errorf("%w; its common name is %q", err, leaf.Subject.CommonName)
}

// authenticator returns nil without SASL.
func (l *listener) authenticator() auth.Authenticator {
	if !l.hasSASL() {
		return nil
	}
	return currentAuthenticator{l}
}

type currentAuthenticator struct{ of *listener }

func (a currentAuthenticator) Mechanisms() []string {
	return a.of.current.Load().authenticator.Mechanisms()
}

func (a currentAuthenticator) Begin(ctx context.Context, login auth.Login) (auth.Exchange, error) {
	return a.of.current.Load().authenticator.Begin(ctx, login)
}

// ownLogin returns nil without SASL.
func (l *listener) ownLogin() sasl.Mechanism {
	if !l.hasSASL() {
		return nil
	}
	return currentLogin{l}
}

type currentLogin struct{ of *listener }

func (m currentLogin) Name() string { return m.of.current.Load().ownLogin.Name() }

func (m currentLogin) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	return m.of.current.Load().ownLogin.Authenticate(ctx, host)
}

// Reload takes the keys, authorities and users of a later translation. Connections that are open
// keep their principals. It changes nothing if it returns an error.
func (a *Access) Reload(next *Access) error {
	fresh := next.reloadable()
	for name, l := range a.reloadable() {
		if err := a.checkReload(l, fresh[name]); err != nil {
			return fmt.Errorf("%s %w", name, err)
		}
	}
	for name, l := range a.reloadable() {
		l.current.Store(fresh[name].current.Load())
	}
	a.issuers = next.issuers
	return nil
}

// checkReload returns why a listener cannot take the credentials of its next translation, which may be nil.
func (a *Access) checkReload(l, next *listener) error {
	errNeedsRestart := errors.New("has changed in more than its keys and users, which takes a restart")
	if next == nil || next.name != l.name || next.protocol != l.protocol || next.clientAuth != l.clientAuth || next.rules != l.rules {
		return errNeedsRestart
	}
	was, is := l.current.Load(), next.current.Load()
	if was.minVersion != is.minVersion || was.maxVersion != is.maxVersion {
		return errNeedsRestart
	}
	if known := a.principalsOn(l); was.principal != is.principal && len(known) > 0 && !slices.Contains(known, is.principal) {
		return fmt.Errorf("would make this broker %s, and brokers are %q: list both in %s, and restart", is.principal, known, principalsSetting)
	}
	if was.identity == nil || is.identity == nil || was.identity.Leaf.Equal(is.identity.Leaf) {
		return nil
	}
	host, _, _ := net.SplitHostPort(cmp.Or(l.advertise, l.listen))
	if err := verifyHost(is.identity.Leaf, host); err != nil && is.checksHosts && verifyHost(was.identity.Leaf, host) == nil {
		return fmt.Errorf("would lose its host's certificate: %w", err)
	}
	return keystore.CheckDates(is.identity)
}

// reloadable returns everything that has credentials, by the name that an error uses for it.
func (a *Access) reloadable() map[string]*listener {
	byName := map[string]*listener{}
	for _, l := range a.listeners {
		byName["listener "+l.name] = l
	}
	if a.raft != nil && a.raft.transport != nil {
		byName["the TLS of Raft's port"] = a.raft.transport
	}
	if a.raft != nil && a.raft.login != nil {
		byName["the login of Raft's port"] = a.raft.login
	}
	if a.store.transport != nil {
		byName["the store's TLS"] = a.store.transport
	}
	return byName
}

// principalsOn returns the principals that are accepted as brokers on a listener, if it has such a list.
func (a *Access) principalsOn(l *listener) []string {
	switch {
	case l == a.listeners[0] && len(a.principals) > 0:
		return a.principals
	case a.raft != nil && l == a.raft.login:
		return a.raft.principals
	}
	return nil
}
