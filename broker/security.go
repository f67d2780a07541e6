package broker

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/principal"
	"github.com/brokerkit/brokerkit/internal/tlsclient"
)

// Security guards one listener. The zero value admits anyone, in clear text.
type Security struct {
	// TLS, unless nil, encrypts connections, so fetches are copied where they would use
	// sendfile. For mutual TLS, set its ClientCAs and a ClientAuth that verifies.
	TLS *tls.Config
	// Authenticator, unless nil, makes clients log in with SASL.
	Authenticator auth.Authenticator
	// PrincipalRules maps the subjects of clients' certificates to names, in the form of Kafka's
	// ssl.principal.mapping.rules. Empty keeps the whole subject.
	PrincipalRules string
}

// authenticates reports whether clients may have to prove who they are. A GetConfigForClient counts, since
// there is no telling what it will ask of them.
func (s Security) authenticates() bool {
	return s.Authenticator != nil || s.TLS != nil && (s.TLS.ClientAuth == tls.RequireAndVerifyClientCert || s.TLS.GetConfigForClient != nil)
}

// anonymous reports whether no client could have a principal of its own.
func (s Security) anonymous() bool {
	return s.Authenticator == nil && (s.TLS == nil || s.TLS.ClientAuth < tls.VerifyClientCertIfGiven && s.TLS.GetConfigForClient == nil)
}

// rules returns the parsed PrincipalRules. [Config.checkSecurity] has already refused any that do not
// parse.
func (s Security) rules() principal.Rules {
	rules, _ := principal.ParseRules(s.PrincipalRules)
	return rules
}

// Identity is how the brokers of a cluster know each other.
type Identity struct {
	// TLS and SASL, unless nil, are how this broker logs in at the others' main listeners.
	TLS  *tls.Config
	SASL sasl.Mechanism
	// Principals lists the principals that the brokers log in as. On the main listener, only they can
	// replicate and control the cluster, and they may also do everything else.
	//
	// It is required once there is an authorizer or any authentication, which includes a TLS configuration
	// with GetConfigForClient. If the main listener has no authentication because only brokers can reach
	// it, say so by listing [auth.Anonymous].
	Principals []string
}

func (id Identity) mechanism() string {
	if id.SASL == nil {
		return ""
	}
	return id.SASL.Name()
}

// restricted reports whether there is an authorizer, or authentication on any listener.
func (cfg *Config) restricted() bool {
	return cfg.Authorizer != nil || slices.ContainsFunc(cfg.listeners(), func(l ListenerConfig) bool { return l.Security.authenticates() })
}

// checkSecurity refuses a configuration that could not work, or whose protection could be bypassed.
func (cfg *Config) checkSecurity() error {
	names := map[string]bool{}
	for i, l := range cfg.listeners() {
		_, badRules := principal.ParseRules(l.Security.PrincipalRules)
		switch t := l.Security.TLS; {
		case i > 0 && (l.Name == "" || l.Listen == "" || names[l.Name]):
			return fmt.Errorf("each further listener needs an address and a name of its own, and %q lacks one", l.Name)
		case t != nil && len(t.Certificates) == 0 && t.GetCertificate == nil && t.GetConfigForClient == nil:
			return errors.New("a listener has TLS, but no certificate")
		case t != nil && t.ClientAuth >= tls.VerifyClientCertIfGiven && t.ClientCAs == nil && t.GetConfigForClient == nil:
			return errors.New("a listener verifies clients' certificates, but has no ClientCAs, so any public certificate would do")
		case badRules != nil:
			return fmt.Errorf("a listener's PrincipalRules %w", badRules)
		}
		names[l.Name] = true
	}
	switch id := cfg.Identity; {
	case cfg.Store == nil:
	case cfg.restricted() && len(id.Principals) == 0:
		return errors.New("a cluster with authentication or an authorizer needs the principals of its own brokers, or any client could act as one")
	case (cfg.Security.TLS == nil) != (id.TLS == nil), (cfg.Security.Authenticator == nil) != (id.SASL == nil):
		return errors.New("the brokers' identity must use TLS and SASL exactly where the main listener does")
	case len(id.Principals) > 0 && cfg.Security.anonymous() && !slices.Contains(id.Principals, auth.Anonymous):
		return fmt.Errorf("the main listener has neither SASL nor verified client certificates, so no broker could log in as one of %q: "+
			"give it either or, if only brokers can reach it, list %s", id.Principals, auth.Anonymous)
	}
	if store, ok := cfg.Store.(controller.PortStore); ok {
		return cfg.checkStorePort(store.PortSecurity())
	}
	return nil
}

// checkStorePort refuses a store whose port is weaker than the listeners.
func (cfg *Config) checkStorePort(port controller.PortSecurity) error {
	const orTrust = "or, if only brokers can reach it, set its TrustedNetwork"
	// A client's certificate may chain to the store's authority through intermediates, even if its
	// listener trusts another authority. So any listener that verifies clients counts.
	verifiesClients := func(l ListenerConfig) bool {
		t := l.Security.TLS
		return t != nil && (t.ClientAuth >= tls.VerifyClientCertIfGiven || t.GetConfigForClient != nil)
	}
	switch {
	case port.TrustedNetwork:
	case cfg.restricted() && !port.Authenticated:
		return errors.New("the store's port lets anyone change the cluster, though the listeners do not: give the store TLS or SASL " + orTrust)
	case cfg.restricted() && port.AnyCertificate && slices.ContainsFunc(cfg.listeners(), verifiesClients):
		return errors.New("the store's port lets in any certificate from its authority, and clients have certificates too: give the store the brokers' Principals " + orTrust)
	case cfg.Security.TLS != nil && !port.Encrypted:
		return errors.New("the store's port is in clear text, though the main listener is not: give the store TLS " + orTrust)
	}
	return nil
}

// checkOwnCertificate runs a TLS handshake between this broker's identity and its own main listener's
// configuration, to find at start-up what the other brokers would refuse. It only warns of a problem that
// brokers with another configuration might accept.
func (b *Broker) checkOwnCertificate(ctx context.Context) error {
	id := b.cfg.Identity
	main := b.cfg.Security
	if b.cfg.Store == nil || id.TLS == nil {
		return nil
	}
	seen, err := tlsclient.SelfTest(ctx, id.TLS, main.TLS, b.addr)
	switch {
	case tlsclient.IsWrongHost(err):
		b.cfg.Logger.Warn("this broker's certificate is not for the host that it advertises, so other brokers will refuse it", "addr", b.addr, "error", err)
	case errors.Is(err, guard.ErrPanic):
		b.cfg.Logger.Error("cannot check this broker's certificate", "error", err)
	case err != nil:
		return fmt.Errorf("other brokers would refuse this one's certificate: %w", err)
	case main.Authenticator == nil && len(seen.VerifiedChains) > 0 && len(id.Principals) > 0:
		own, err := main.rules().Of(seen.VerifiedChains[0][0])
		if err != nil {
			return fmt.Errorf("other brokers would refuse this one's certificate: %w", err)
		}
		if !slices.Contains(id.Principals, own) {
			b.cfg.Logger.Warn("Identity.Principals lacks this broker's own principal, so other brokers may refuse it", "own", own, "principals", id.Principals)
		}
	}
	return nil
}
