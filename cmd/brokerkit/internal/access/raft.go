package access

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/controller/raft"
)

// RaftOptions is what the store's URL says of security.
type RaftOptions struct {
	// Cert, Key and CA are all or none set, and name PEM files for mutual TLS.
	Cert, Key, CA  string
	TrustedNetwork bool
	// OnlyClient is set for a command, which opens no port and needs only what the voters ask of it.
	OnlyClient bool
}

// raftPort says whose settings protect Raft's port. It takes the first of these that makes peers
// prove who they are: the files in the URL, the controller listener, and the brokers' listener.
type raftPort struct {
	// transport is the listener whose TLS the port uses, or nil for clear text. login is the one whose
	// authentication it uses, or nil for none.
	transport, login *listener
	principals       []string
	trustedNetwork   bool
}

func (t *translator) raftPort(controller *listener) (*raftPort, error) {
	port := &raftPort{trustedNetwork: t.Raft.TrustedNetwork}
	main := t.access.listeners[0]
	listed := slices.DeleteFunc(t.principalList(principalsSetting), func(p string) bool { return p == auth.Anonymous })
	if t.Raft.Cert != "" {
		if controller != nil && controller.protocol != "PLAINTEXT" {
			t.warn(fmt.Errorf("the protocol of listener %s has no effect, since the store's URL has certificates for Raft's port", controller.name))
		}
		return port, t.useURLFiles(port, listed)
	}
	candidates := []*listener{main}
	if controller != nil {
		if err := t.configureSecurity(controller, "sasl.mechanism.controller.protocol"); err != nil {
			return nil, err
		}
		candidates = []*listener{controller, main}
	}
	for _, l := range slices.Backward(candidates) {
		if l.authenticates() || l.clientAuth != tls.NoClientCert && len(listed) > 0 {
			port.login = l
		}
		if l.hasTLS() {
			port.transport = l
		}
	}
	switch login := port.login; {
	case login == nil && t.access.restricted() && !port.trustedNetwork && !t.Raft.OnlyClient:
		return nil, errors.New("anyone could change the cluster through Raft's port, since neither the controller listener nor the brokers' own has " +
			"authentication: give one of them SASL or client certificates or, if only brokers can reach the port, add ?trusted-network=true to the store's URL")
	case login == nil:
		return port, nil
	case login.hasTLS():
		port.transport = login
	}
	port.principals = withOwnPrincipal(listed, port.login)
	return port, nil
}

// withOwnPrincipal returns listed, with this broker's own principal on the listener added if it is
// missing.
func withOwnPrincipal(listed []string, l *listener) []string {
	if own := l.current.Load().principal; !slices.Contains(listed, own) {
		return append(listed, own)
	}
	return listed
}

// useURLFiles protects Raft's port with the certificate, key and authorities that the store's URL names.
// Any certificate from those authorities is let in, unless the broker's clients have certificates too. A
// client's may chain to the same authority through intermediates, so then only the brokers' principals are
// let in.
func (t *translator) useURLFiles(port *raftPort, listed []string) (err error) {
	l := &listener{name: "of Raft", protocol: "SSL", clientAuth: tls.RequireAndVerifyClientCert}
	c := new(credentials)
	l.current.Store(c)
	port.transport = l
	port.login = l
	var pem []byte
	for _, path := range slices.Compact([]string{t.Raft.Cert, t.Raft.Key}) {
		data, err := t.ReadFile(path)
		if err != nil {
			return fmt.Errorf("the store's options cert and key: %w", err)
		}
		pem = slices.Concat(pem, data, []byte("\n"))
	}
	files := map[string]setting{
		"ssl.keystore.key":        {"the store's option cert or key", string(pem)},
		"ssl.truststore.location": {"the store's option ca", t.Raft.CA},
	}
	find := func(name string) setting { return files[name] }
	if err := cmp.Or(t.loadKeys(c, find), t.loadAuthorities(c, find), t.limitVersions(c, setting{})); err != nil {
		return err
	}
	main := t.access.listeners[0]
	if c.checksHosts, err = t.checksHosts(main); err != nil {
		return err
	}
	if t.Raft.OnlyClient {
		return nil
	}
	l.rules = main.rules
	if err := t.checkOwnCertificate(l); err != nil {
		return err
	}
	asksClients := func(other *listener) bool { return other.clientAuth != tls.NoClientCert }
	if slices.ContainsFunc(t.access.listeners, asksClients) && t.access.restricted() {
		port.principals = withOwnPrincipal(listed, l)
	}
	return nil
}

// ConfigureRaft sets what protects Raft's port.
func (a *Access) ConfigureRaft(cfg *raft.Config) {
	port := a.raft
	cfg.TrustedNetwork = port.trustedNetwork
	cfg.Principals = port.principals
	if port.login != nil {
		cfg.Authenticator = port.login.authenticator()
		cfg.SASL = port.login.ownLogin()
		cfg.PrincipalRules = port.login.rules
	}
	if l := port.transport; l != nil {
		clientAuth := l.clientAuth
		if l == port.login && !l.hasSASL() {
			clientAuth = tls.RequireAndVerifyClientCert
		}
		cfg.TLS = l.clientTLS()
		cfg.ServerTLS = l.serverTLS(clientAuth, true)
	}
}

// DescribeRaft says what protects Raft's port. It is empty for another store.
func (a *Access) DescribeRaft() string {
	port := a.raft
	if port == nil {
		return ""
	}
	parts := []string{"clear text"}
	if port.transport != nil {
		parts[0] = "TLS"
	}
	if port.login != nil && port.login.hasSASL() {
		parts = append(parts, "SASL "+port.login.ownLogin().Name())
	} else if port.login != nil {
		parts[0] = "mutual TLS"
	}
	if port.trustedNetwork {
		parts = append(parts, "open to all on a trusted network")
	} else if len(port.principals) > 0 {
		parts = append(parts, fmt.Sprintf("only %q", port.principals))
	}
	return strings.Join(parts, ", ")
}
