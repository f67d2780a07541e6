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
	// transport is nil for clear text, and login if nobody proves anything.
	transport, login *listener
	principals       []string
	trustedNetwork   bool
}

func (s *settings) raftPort(controller *listener) (*raftPort, error) {
	port := &raftPort{trustedNetwork: s.Raft.TrustedNetwork}
	main := s.access.listeners[0]
	listed := slices.DeleteFunc(s.principalList(principalsSetting), func(p string) bool { return p == auth.Anonymous })
	if s.Raft.Cert != "" {
		if controller != nil && controller.protocol != "PLAINTEXT" {
			s.warn(fmt.Errorf("the protocol of listener %s has no effect, since the store's URL has certificates for Raft's port", controller.name))
		}
		return port, s.useURLFiles(port, listed)
	}
	candidates := []*listener{main}
	if controller != nil {
		if err := s.secure(controller, "sasl.mechanism.controller.protocol"); err != nil {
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
	case login == nil && s.access.restricted() && !port.trustedNetwork && !s.Raft.OnlyClient:
		return nil, errors.New("anyone could change the cluster through Raft's port, since neither the controller listener nor the brokers' own has " +
			"authentication: give one of them SASL or client certificates or, if only brokers can reach the port, add ?trusted-network=true to the store's URL")
	case login == nil:
		return port, nil
	case login.hasTLS():
		port.transport = login
	}
	port.principals = withOwn(listed, port.login)
	return port, nil
}

func withOwn(listed []string, l *listener) []string {
	if own := l.current.Load().principal; !slices.Contains(listed, own) {
		return append(listed, own)
	}
	return listed
}

// useURLFiles lets in every certificate of the URL's authorities, unless clients have
// certificates too. Theirs may descend from the same authority, by way of any others.
func (s *settings) useURLFiles(port *raftPort, listed []string) (err error) {
	l := &listener{name: "of Raft", protocol: "SSL", clientAuth: tls.RequireAndVerifyClientCert}
	c := new(credentials)
	l.current.Store(c)
	port.transport = l
	port.login = l
	var pem []byte
	for _, path := range slices.Compact([]string{s.Raft.Cert, s.Raft.Key}) {
		data, err := s.ReadFile(path)
		if err != nil {
			return fmt.Errorf("the store's options cert and key: %w", err)
		}
		pem = slices.Concat(pem, data, []byte("\n"))
	}
	files := map[string]setting{
		"ssl.keystore.key":        {"the store's option cert or key", string(pem)},
		"ssl.truststore.location": {"the store's option ca", s.Raft.CA},
	}
	find := func(name string) setting { return files[name] }
	if err := cmp.Or(s.loadKeys(c, find), s.loadAuthorities(c, find), s.limitVersions(c, setting{})); err != nil {
		return err
	}
	main := s.access.listeners[0]
	if c.checksHosts, err = s.checksHosts(main); err != nil {
		return err
	}
	if s.Raft.OnlyClient {
		return nil
	}
	l.rules = main.rules
	if err := s.checkOwnCertificate(l); err != nil {
		return err
	}
	asksClients := func(other *listener) bool { return other.clientAuth != tls.NoClientCert }
	if slices.ContainsFunc(s.access.listeners, asksClients) && s.access.restricted() {
		port.principals = withOwn(listed, l)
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
