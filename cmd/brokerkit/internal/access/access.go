// Package access translates Kafka's settings for listeners and security into a broker's
// configuration. No error of its own quotes a password.
package access

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/broker/auth"
)

// Source is the settings that are still to be translated.
type Source interface {
	// Take removes a setting and returns its value, which is empty if it is not set.
	Take(name string) string
	// Blame returns an error that says where the setting was given.
	Blame(name string, problem error) error
	// ReadFile reads another file of properties.
	ReadFile(path string) (map[string]string, error)
}

// settings lets a setting be read for each listener, though it is taken once.
type settings struct {
	Source
	taken map[string]string
}

func (s settings) get(name string) string {
	if _, ok := s.taken[name]; !ok {
		s.taken[name] = s.Take(name)
	}
	return s.taken[name]
}

func (s settings) errorf(name, format string, args ...any) error {
	return s.Blame(name, fmt.Errorf(format, args...))
}

// of returns the name and value of a setting as it applies to one listener.
func (s settings) of(l *listener, name string) (key, value string) {
	key = "listener.name." + strings.ToLower(l.name) + "." + name
	if general := s.get(name); s.get(key) == "" {
		return name, general
	}
	return key, s.get(key)
}

func split(text, separator string) (items []string) {
	for item := range strings.SplitSeq(text, separator) {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Translate sets the configuration's listeners, security and authorizer and, for a broker
// of a cluster, its identity.
func Translate(source Source, cfg *broker.Config, clustered bool) error {
	s := settings{source, map[string]string{}}
	listeners, err := s.listeners()
	if err != nil {
		return err
	}
	for i, l := range listeners {
		if err := errors.Join(s.secureTransport(l), s.secureLogin(l)); err != nil {
			return err
		}
		if i == 0 {
			cfg.Listen, cfg.Advertise, cfg.Security = l.listen, l.advertise, l.security
		} else {
			cfg.OtherListeners = append(cfg.OtherListeners, broker.ListenerConfig{Name: l.name, Listen: l.listen, Advertise: l.advertise, Security: l.security})
		}
	}
	if cfg.Authorizer, err = s.authorizer(); err != nil {
		return err
	}
	guarded := cfg.Authorizer != nil || slices.ContainsFunc(listeners, (*listener).authenticates)
	identity, err := s.identity(listeners[0], guarded)
	if !clustered {
		return nil
	}
	cfg.Identity = identity
	return err
}

var aclAuthorizers = []string{"org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"}

func (s settings) authorizer() (auth.Authorizer, error) {
	const class, open = "authorizer.class.name", "allow.everyone.if.no.acl.found"
	superUsers, allow := split(s.get("super.users"), ";"), strings.ToLower(cmp.Or(s.get(open), "false"))
	switch {
	case s.get(class) == "":
		return nil, nil
	case !slices.Contains(aclAuthorizers, s.get(class)):
		return nil, s.errorf(class, "must be %s", strings.Join(aclAuthorizers, " or "))
	case allow != "true" && allow != "false":
		return nil, s.errorf(open, "must be true or false")
	}
	return auth.ACLs{SuperUsers: superUsers, AllowIfNone: allow == "true"}, nil
}

// identity returns how this broker logs in at the main listener of another.
func (s settings) identity(main *listener, guarded bool) (id broker.Identity, err error) {
	const principals = "inter.broker.principals"
	id.Principals, id.TLS = split(s.get(principals), ";"), main.clientTLS
	own := main.subject
	if id.SASL, own, err = s.ownLogin(main, own); err != nil {
		return id, err
	}
	switch {
	case len(id.Principals) > 0 || !guarded:
	case own == "":
		err = fmt.Errorf("the brokers' listener %s has no authentication, so any client of it could act as a broker: "+
			"give it some or, if only brokers can reach it, set %s=%s", main.name, principals, auth.Anonymous)
	default:
		id.Principals = []string{own}
	}
	return id, err
}
