// Package access translates Kafka's settings for listeners and security into the configuration of a broker
// and of its store. No error of its own quotes a password.
//
// [Translate] reads the settings into an [Access], which then configures the broker, Raft's port and the
// store's client. Each listener keeps what was read from files, its keys and users, in one [credentials]
// value behind an atomic pointer. The TLS configurations and authenticators that an Access gives out load
// that pointer for each connection, so [Access.Reload] can replace the credentials without a restart.
package access

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
)

// Options is what a translation needs besides the settings.
type Options struct {
	// Clustered is set if there is a store, and ZooKeeper if that store is ZooKeeper. Raft is nil unless
	// it is Raft.
	Clustered, ZooKeeper bool
	Raft                 *RaftOptions
	// Logger is warned of trouble with an OAuth key set.
	Logger *slog.Logger
	// Previous is the translation in use, if this one is for a reload.
	Previous *Access
}

// Access is the result of translating the settings once.
type Access struct {
	// Warnings lists what does not stop the broker, and should be put right.
	Warnings []string

	// listeners holds the listeners that the broker opens. The first is the main one, which brokers use
	// among themselves.
	listeners  []*listener
	authorizer auth.Authorizer
	// principals lists the brokers' principals. It is empty if anyone may act as a broker.
	principals []string
	clustered  bool
	raft       *raftPort
	store      storeLogin
	// issuers keeps each OAuth key set across reloads, by its settings.
	issuers map[string]auth.Authenticator
}

// Translate takes the settings that it knows from the source.
func Translate(source Source, opts Options) (*Access, error) {
	a := &Access{clustered: opts.Clustered, issuers: map[string]auth.Authenticator{}}
	t := &translator{Source: source, Options: opts, access: a, used: map[string]bool{}}
	var (
		controller *listener
		err        error
	)
	if a.listeners, controller, err = t.listeners(); err != nil {
		return nil, err
	}
	if a.authorizer, err = t.authorizer(); err != nil {
		return nil, err
	}
	for i, l := range a.listeners {
		mechanismSetting := ""
		if i == 0 && opts.Clustered {
			mechanismSetting = "sasl.mechanism.inter.broker.protocol"
		}
		if err := t.configureSecurity(l, mechanismSetting); err != nil {
			return nil, err
		}
	}
	if err := t.checkUnused(controller); err != nil {
		return nil, err
	}
	if opts.Clustered {
		if a.principals, err = t.principals(a.listeners[0]); err != nil {
			return nil, err
		}
	}
	if opts.Raft != nil {
		if a.raft, err = t.raftPort(controller); err != nil {
			return nil, err
		}
	}
	if a.store, err = t.storeLogin(); err != nil {
		return nil, err
	}
	return a, nil
}

// configureSecurity gives a listener the TLS and SASL that its protocol asks for. If this broker also
// connects to the same listener of other brokers, mechanismSetting names the setting that chooses the SASL
// mechanism for that. Otherwise it is empty.
func (t *translator) configureSecurity(l *listener, mechanismSetting string) error {
	c := new(credentials)
	l.current.Store(c)
	if err := errors.Join(t.configureTLS(l, c), t.configureSASL(l, c, mechanismSetting)); err != nil {
		return err
	}
	if mechanismSetting == "" {
		return nil
	}
	return t.checkOwnCertificate(l)
}

// restricted reports whether there is an authorizer, or authentication on any listener.
func (a *Access) restricted() bool {
	return a.authorizer != nil || slices.ContainsFunc(a.listeners, (*listener).authenticates)
}

var aclAuthorizers = []string{"org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"}

func (t *translator) authorizer() (auth.Authorizer, error) {
	class := t.get("authorizer.class.name")
	if class.value == "" {
		return nil, nil
	}
	open := t.get("allow.everyone.if.no.acl.found")
	allow := strings.ToLower(cmp.Or(open.value, "false"))
	switch {
	case !slices.Contains(aclAuthorizers, class.value):
		return nil, t.errorf(class, "must be %s", strings.Join(aclAuthorizers, " or "))
	case allow != "true" && allow != "false":
		return nil, t.errorf(open, "must be true or false")
	}
	return auth.ACLs{SuperUsers: t.principalList("super.users"), AllowIfNone: allow == "true"}, nil
}

// principalList reads a setting that lists principals, and warns of any that could match no client.
func (t *translator) principalList(name string) []string {
	list := t.get(name)
	principals := split(list.value, ";")
	for _, p := range principals {
		if !strings.HasPrefix(p, "User:") {
			t.warnf(list, "has %q, which names nobody: a principal begins with User:", p)
		} else if strings.Contains(strings.ReplaceAll(p, " ", ""), ",User:") {
			t.warnf(list, "has %q, which is one principal: separate several with semicolons", p)
		}
	}
	return principals
}

const principalsSetting = "inter.broker.principals"

// principals returns those that may act as brokers on the main listener.
func (t *translator) principals(main *listener) ([]string, error) {
	listed := t.principalList(principalsSetting)
	switch {
	case main.authenticates():
		return withOwnPrincipal(listed, main), nil
	case len(listed) > 0 || !t.access.restricted():
		return listed, nil
	}
	return nil, fmt.Errorf("the brokers' listener %s has no authentication, so any client of it could act as a broker: "+
		"give it some or, if only brokers can reach it, set %s=%s", main.name, principalsSetting, auth.Anonymous)
}

// Configure sets a broker's listeners, security and authorizer and, in a cluster, its identity.
func (a *Access) Configure(cfg *broker.Config) {
	for i, l := range a.listeners {
		security := broker.Security{TLS: l.serverTLS(l.clientAuth, a.restricted()), Authenticator: l.authenticator(), PrincipalRules: l.rules}
		if i == 0 {
			cfg.Listen = l.listen
			cfg.Advertise = l.advertise
			cfg.Security = security
		} else {
			cfg.OtherListeners = append(cfg.OtherListeners, broker.ListenerConfig{Name: l.name, Listen: l.listen, Advertise: l.advertise, Security: security})
		}
	}
	cfg.Authorizer = a.authorizer
	if main := a.listeners[0]; a.clustered {
		cfg.Identity = broker.Identity{TLS: main.clientTLS(), SASL: main.ownLogin(), Principals: a.principals}
	}
}

// WithoutUsers returns the name of a listener at which only stored users can log in, if there is one.
func (a *Access) WithoutUsers() (name string, ok bool) {
	for _, l := range a.listeners {
		if c := l.current.Load(); c.authenticator != nil && !c.hasUsers {
			return l.name, true
		}
	}
	return "", false
}
