package access

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A protection is the security that a setting asks for.
//
// A security setting can have no effect, as a key store has when no listener uses TLS. Its author probably
// believes that the broker is protected. So such a setting is an error if a listener that it covers lacks
// the protection. If all of them have the protection in some other way, it is only a warning.
type protection int

const (
	// noProtection is for a setting that only tunes what another setting turns on.
	noProtection protection = iota + 1
	encryption
	authentication
	encryptionAndAuthentication
)

// protectionOf maps each setting that may go unused to what it asks for. Names have no listener's prefix.
var protectionOf = map[string]protection{
	"ssl.keystore.location": encryption, "ssl.keystore.key": encryption, "ssl.keystore.certificate.chain": encryption,
	"ssl.truststore.location": encryption, "ssl.truststore.certificates": encryption,
	"ssl.client.auth": encryptionAndAuthentication,

	"sasl.enabled.mechanisms": authentication, "sasl.users.file": authentication, "sasl.jaas.config": authentication,
	"sasl.oauthbearer.jwks.endpoint.url": authentication, "super.users": authentication,

	"ssl.keystore.type": noProtection, "ssl.keystore.password": noProtection, "ssl.key.password": noProtection,
	"ssl.truststore.type": noProtection, "ssl.truststore.password": noProtection, "ssl.protocol": noProtection, "ssl.enabled.protocols": noProtection,
	"ssl.endpoint.identification.algorithm": noProtection, "ssl.principal.mapping.rules": noProtection,
	"sasl.mechanism.inter.broker.protocol": noProtection, "sasl.mechanism.controller.protocol": noProtection, principalsSetting: noProtection,
	"allow.everyone.if.no.acl.found":   noProtection,
	"sasl.oauthbearer.expected.issuer": noProtection, "sasl.oauthbearer.expected.audience": noProtection, "sasl.oauthbearer.sub.claim.name": noProtection,
	"sasl.oauthbearer.clock.skew.seconds": noProtection, "sasl.oauthbearer.jwks.endpoint.refresh.ms": noProtection,
	// These say how Kafka would retry, read a token's scope, or fetch tokens of its own.
	"sasl.oauthbearer.jwks.endpoint.retry.backoff.ms": noProtection, "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms": noProtection,
	"sasl.oauthbearer.scope.claim.name": noProtection, "sasl.oauthbearer.token.endpoint.url": noProtection, "sasl.login.callback.handler.class": noProtection,
}

// noOpValues holds the values that ask for no protection: Kafka's default, or less.
var noOpValues = map[string]string{"ssl.client.auth": "none", "sasl.enabled.mechanisms": "GSSAPI"}

func (l *listener) has(p protection) bool {
	return (p == authentication || l.hasTLS()) && (p == encryption || l.authenticates())
}

// checkUnused takes the security settings that no listener has asked for. It leaves those that it
// does not know, for the program to refuse.
func (t *translator) checkUnused(controller *listener) error {
	t.markControllerSettingsUsed(controller)
	for _, name := range t.Names() {
		among, base := t.scopeOf(name)
		p := protectionOf[base]
		if base == maxSessionSetting && base != name {
			p = noProtection
		}
		if p == 0 || t.used[name] {
			continue
		}
		unused := setting{name, t.Take(name)}
		if p == noProtection || unused.value == "" || strings.EqualFold(unused.value, noOpValues[base]) {
			continue
		}
		if err := t.reportUnused(p, among, whyUnused(base), func(problem error) error { return t.SettingError(name, problem) }); err != nil {
			return err
		}
	}
	path, sections, err := t.ReadJAAS()
	locate := func(problem error) error { return fmt.Errorf("the JAAS file %s %w", path, problem) }
	forServers := func(name string) bool { return strings.HasSuffix(name, serverSection) }
	switch {
	case path == "" || t.used[jaasFileUsed]:
	case err != nil:
		t.warn(err)
	case slices.ContainsFunc(slices.Collect(maps.Keys(sections)), forServers):
		return t.reportUnused(authentication, t.access.listeners, "no listener uses it", locate)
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

// reportUnused returns an error for an unused setting if one of the listeners lacks its protection.
// Otherwise it adds a warning.
func (t *translator) reportUnused(p protection, among []*listener, why string, locate func(error) error) error {
	i := slices.IndexFunc(among, func(l *listener) bool { return !l.has(p) })
	if i < 0 {
		t.warn(locate(errors.New("has no effect: " + why)))
		return nil
	}
	lack := "lets in anyone"
	if p != authentication && !among[i].hasTLS() {
		lack = "is in clear text"
	}
	return locate(fmt.Errorf("has no effect: %s, and listener %s %s. Make use of it, or remove it", why, among[i].name, lack))
}

// scopeOf returns the listeners that a setting is for, and its name without their prefix. The name
// is empty if there is no such listener.
func (t *translator) scopeOf(name string) (among []*listener, base string) {
	if !strings.HasPrefix(name, "listener.name.") {
		return t.access.listeners, name
	}
	for _, l := range t.access.listeners {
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

// markControllerSettingsUsed keeps the settings of KRaft's controller listener from being reported as
// unused. That listener either stands for Raft's port or is not opened. In the first case, an unknown
// setting with its prefix is left unmarked, and so is still refused.
func (t *translator) markControllerSettingsUsed(l *listener) {
	if l == nil {
		return
	}
	for _, name := range t.Names() {
		general := usedByKafkasController(l, name) || name == "sasl.users.file" && l.hasSASL() && t.securesRaft()
		if general && !t.used[name] && !t.securesRaft() && t.Peek(name) != "" && protectionOf[name] != noProtection {
			t.warnf(setting{name: name}, "has no effect: it is only for listener %s, which is not opened", l.name)
		}
		own := slices.ContainsFunc(t.controllerNames(), func(controller string) bool {
			base := (&listener{name: controller}).baseOf(name)
			return base != "" && (t.Raft == nil || protectionOf[base] != 0 || base == maxSessionSetting)
		})
		if general || own {
			t.get(name)
		}
	}
	t.used[jaasFileUsed] = t.used[jaasFileUsed] || l.hasSASL()
}

// securesRaft reports whether the controller listener's settings are for Raft's port.
func (t *translator) securesRaft() bool { return t.Raft != nil && t.Raft.Cert == "" }

// usedByKafkasController reports whether Kafka would use a setting with no prefix for that listener.
func usedByKafkasController(l *listener, name string) bool {
	switch {
	case protectionOf[name] == 0 || name == "sasl.users.file" || name == "sasl.jaas.config":
		return false
	case name == "ssl.client.auth":
		return l.protocol == "SSL"
	}
	return l.hasTLS() && strings.HasPrefix(name, "ssl.") || l.hasSASL() && strings.HasPrefix(name, "sasl.")
}
