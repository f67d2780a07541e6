// Package access translates Kafka's settings for listeners and security into the configuration of
// a broker and of its store. No error of its own quotes a password.
//
// What a translation reads from files, keys and users, is its [credentials]. The configurations
// that it gives out look those up for each connection, so that [Access.Reload] can replace them.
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
	// Clustered is set if there is a store. Raft is set if that is Raft's, and ZooKeeper if it is that.
	Clustered, ZooKeeper bool
	Raft                 *RaftOptions
	// Logger hears of trouble with an OAuth key set.
	Logger *slog.Logger
	// Previous is the translation that this one is to reload, if any.
	Previous *Access
}

// Access is one translation.
type Access struct {
	// Warnings lists what does not stop the broker, and should be put right.
	Warnings []string

	// listeners are those for clients, with the brokers' own first.
	listeners  []*listener
	authorizer auth.Authorizer
	// principals holds those of the brokers. It is empty if anyone may act as one.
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
	s := &settings{Source: source, Options: opts, access: a, used: map[string]bool{}}
	var (
		controller *listener
		err        error
	)
	if a.listeners, controller, err = s.listeners(); err != nil {
		return nil, err
	}
	if a.authorizer, err = s.authorizer(); err != nil {
		return nil, err
	}
	for i, l := range a.listeners {
		own := ""
		if i == 0 && opts.Clustered {
			own = "sasl.mechanism.inter.broker.protocol"
		}
		if err := s.secure(l, own); err != nil {
			return nil, err
		}
	}
	if err := s.checkUnused(controller); err != nil {
		return nil, err
	}
	if opts.Clustered {
		if a.principals, err = s.principals(a.listeners[0]); err != nil {
			return nil, err
		}
	}
	if opts.Raft != nil {
		if a.raft, err = s.raftPort(controller); err != nil {
			return nil, err
		}
	}
	if a.store, err = s.storeLogin(); err != nil {
		return nil, err
	}
	return a, nil
}

// secure gives a listener what its protocol asks for. If this broker connects to the same listener
// of others, mechanismSetting names the setting that says by which SASL.
func (s *settings) secure(l *listener, mechanismSetting string) error {
	c := new(credentials)
	l.current.Store(c)
	if err := errors.Join(s.secureTransport(l, c), s.secureLogin(l, c, mechanismSetting)); err != nil {
		return err
	}
	if mechanismSetting == "" {
		return nil
	}
	return s.checkOwnCertificate(l)
}

// restricted reports whether there is an authorizer, or authentication on any listener.
func (a *Access) restricted() bool {
	return a.authorizer != nil || slices.ContainsFunc(a.listeners, (*listener).authenticates)
}

var aclAuthorizers = []string{"org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"}

func (s *settings) authorizer() (auth.Authorizer, error) {
	class := s.get("authorizer.class.name")
	if class.value == "" {
		return nil, nil
	}
	open := s.get("allow.everyone.if.no.acl.found")
	allow := strings.ToLower(cmp.Or(open.value, "false"))
	switch {
	case !slices.Contains(aclAuthorizers, class.value):
		return nil, s.errorf(class, "must be %s", strings.Join(aclAuthorizers, " or "))
	case allow != "true" && allow != "false":
		return nil, s.errorf(open, "must be true or false")
	}
	return auth.ACLs{SuperUsers: s.principalList("super.users"), AllowIfNone: allow == "true"}, nil
}

// principalList reads a setting that lists principals, and warns of any that nobody would have.
func (s *settings) principalList(name string) []string {
	list := s.get(name)
	principals := split(list.value, ";")
	for _, p := range principals {
		if !strings.HasPrefix(p, "User:") {
			s.warnf(list, "has %q, which names nobody: a principal begins with User:", p)
		} else if strings.Contains(strings.ReplaceAll(p, " ", ""), ",User:") {
			s.warnf(list, "has %q, which is one principal: separate several with semicolons", p)
		}
	}
	return principals
}

const principalsSetting = "inter.broker.principals"

// principals returns those that may act as brokers on the main listener.
func (s *settings) principals(main *listener) ([]string, error) {
	listed := s.principalList(principalsSetting)
	switch {
	case main.authenticates():
		return withOwn(listed, main), nil
	case len(listed) > 0 || !s.access.restricted():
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
