package access

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A protection is what a setting asks for. Whoever wrote it counts on that, so a setting that no
// listener uses is refused while some listener lacks its protection. Otherwise it is only odd.
type protection int

const (
	// nothing is for a setting that only says how to do what another asks for.
	nothing protection = iota + 1
	encryption
	authentication
	encryptionAndAuthentication
)

// asks lists the settings that may go unused, by their names without a listener's prefix.
var asks = map[string]protection{
	"ssl.keystore.location": encryption, "ssl.keystore.key": encryption, "ssl.keystore.certificate.chain": encryption,
	"ssl.truststore.location": encryption, "ssl.truststore.certificates": encryption,
	"ssl.client.auth": encryptionAndAuthentication,

	"sasl.enabled.mechanisms": authentication, "sasl.users.file": authentication, "sasl.jaas.config": authentication,
	"sasl.oauthbearer.jwks.endpoint.url": authentication, "super.users": authentication,

	"ssl.keystore.type": nothing, "ssl.keystore.password": nothing, "ssl.key.password": nothing,
	"ssl.truststore.type": nothing, "ssl.truststore.password": nothing, "ssl.protocol": nothing, "ssl.enabled.protocols": nothing,
	"ssl.endpoint.identification.algorithm": nothing, "ssl.principal.mapping.rules": nothing,
	"sasl.mechanism.inter.broker.protocol": nothing, "sasl.mechanism.controller.protocol": nothing, principalsSetting: nothing,
	"allow.everyone.if.no.acl.found":   nothing,
	"sasl.oauthbearer.expected.issuer": nothing, "sasl.oauthbearer.expected.audience": nothing, "sasl.oauthbearer.sub.claim.name": nothing,
	"sasl.oauthbearer.clock.skew.seconds": nothing, "sasl.oauthbearer.jwks.endpoint.refresh.ms": nothing,
	// These say how Kafka would retry, read a token's scope, or fetch tokens of its own.
	"sasl.oauthbearer.jwks.endpoint.retry.backoff.ms": nothing, "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms": nothing,
	"sasl.oauthbearer.scope.claim.name": nothing, "sasl.oauthbearer.token.endpoint.url": nothing, "sasl.login.callback.handler.class": nothing,
}

// harmless holds the values that ask for nothing: Kafka's default, or less.
var harmless = map[string]string{"ssl.client.auth": "none", "sasl.enabled.mechanisms": "GSSAPI"}

func (l *listener) has(p protection) bool {
	return (p == authentication || l.hasTLS()) && (p == encryption || l.authenticates())
}

// checkUnused takes the security settings that no listener has asked for. It leaves those that it
// does not know, for the program to refuse.
func (s *settings) checkUnused(controller *listener) error {
	s.excuseController(controller)
	for _, name := range s.Names() {
		among, base := s.scopeOf(name)
		p := asks[base]
		if base == maxSessionSetting && base != name {
			p = nothing
		}
		if p == 0 || s.used[name] {
			continue
		}
		unused := setting{name, s.Take(name)}
		if p == nothing || unused.value == "" || strings.EqualFold(unused.value, harmless[base]) {
			continue
		}
		if err := s.judgeUnused(p, among, whyUnused(base), func(problem error) error { return s.Blame(name, problem) }); err != nil {
			return err
		}
	}
	path, sections, err := s.ReadJAAS()
	blame := func(problem error) error { return fmt.Errorf("the JAAS file %s %w", path, problem) }
	forServers := func(name string) bool { return strings.HasSuffix(name, serverSection) }
	switch {
	case path == "" || s.used[jaasFileUsed]:
	case err != nil:
		s.warn(err)
	case slices.ContainsFunc(slices.Collect(maps.Keys(sections)), forServers):
		return s.judgeUnused(authentication, s.access.listeners, "no listener uses it", blame)
	}
	return nil
}

func whyUnused(base string) string {
	switch base {
	case "super.users":
		return "authorizer.class.name is not set"
	case "sasl.jaas.config":
		return "it is not for an enabled mechanism of a SASL listener, as in listener.name.NAME.MECHANISM.sasl.jaas.config"
	case "ssl.client.auth":
		return "no listener uses it (one of SASL_SSL needs it with the prefix listener.name.NAME.)"
	}
	return "no listener uses it"
}

func (s *settings) judgeUnused(p protection, among []*listener, why string, blame func(error) error) error {
	i := slices.IndexFunc(among, func(l *listener) bool { return !l.has(p) })
	if i < 0 {
		s.warn(blame(errors.New("has no effect: " + why)))
		return nil
	}
	lack := "lets in anyone"
	if p != authentication && !among[i].hasTLS() {
		lack = "is in clear text"
	}
	return blame(fmt.Errorf("has no effect: %s, and listener %s %s. Make use of it, or remove it", why, among[i].name, lack))
}

// scopeOf returns the listeners that a setting is for, and its name without their prefix. The name
// is empty if there is no such listener.
func (s *settings) scopeOf(name string) (among []*listener, base string) {
	if !strings.HasPrefix(name, "listener.name.") {
		return s.access.listeners, name
	}
	for _, l := range s.access.listeners {
		if base := l.baseOf(name); base != "" {
			return []*listener{l}, base
		}
	}
	return nil, ""
}

// baseOf returns a setting's name without the prefix of the listener and of any mechanism. It is
// empty if the setting is not one for that listener.
func (l *listener) baseOf(name string) string {
	rest, ok := strings.CutPrefix(name, l.prefix())
	for _, mechanism := range append([]string{"GSSAPI"}, mechanisms...) {
		rest = strings.TrimPrefix(rest, strings.ToLower(mechanism)+".")
	}
	if ok && (strings.HasPrefix(rest, "ssl.") || strings.HasPrefix(rest, "sasl.") || rest == maxSessionSetting) {
		return rest
	}
	return ""
}

// excuseController counts as used what KRaft's controller listener asks for, since it is either
// Raft's port or is not opened. In the first case, a setting of its own that is unknown is still refused.
func (s *settings) excuseController(l *listener) {
	if l == nil {
		return
	}
	for _, name := range s.Names() {
		general := usedByKafkasController(l, name) || name == "sasl.users.file" && l.hasSASL() && s.securesRaft()
		if general && !s.used[name] && !s.securesRaft() && s.Peek(name) != "" && asks[name] != nothing {
			s.warnf(setting{name: name}, "has no effect: it is only for listener %s, which is not opened", l.name)
		}
		own := slices.ContainsFunc(s.controllerNames(), func(controller string) bool {
			base := (&listener{name: controller}).baseOf(name)
			return base != "" && (s.Raft == nil || asks[base] != 0 || base == maxSessionSetting)
		})
		if general || own {
			s.get(name)
		}
	}
	s.used[jaasFileUsed] = s.used[jaasFileUsed] || l.hasSASL()
}

// securesRaft reports whether the controller listener's settings are for Raft's port.
func (s *settings) securesRaft() bool { return s.Raft != nil && s.Raft.Cert == "" }

// usedByKafkasController reports whether Kafka would use a setting with no prefix for that listener.
func usedByKafkasController(l *listener, name string) bool {
	switch {
	case asks[name] == 0 || name == "sasl.users.file" || name == "sasl.jaas.config":
		return false
	case name == "ssl.client.auth":
		return l.protocol == "SSL"
	}
	return l.hasTLS() && strings.HasPrefix(name, "ssl.") || l.hasSASL() && strings.HasPrefix(name, "sasl.")
}
