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

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/keystore"
	"github.com/brokerkit/brokerkit/internal/principal"
	"github.com/brokerkit/brokerkit/internal/tlsclient"
)

var (
	clientAuths = map[string]tls.ClientAuthType{
		"none": tls.NoClientCert, "requested": tls.VerifyClientCertIfGiven, "required": tls.RequireAndVerifyClientCert,
	}
	tlsVersions = map[string]uint16{"TLSV1.2": tls.VersionTLS12, "TLSV1.3": tls.VersionTLS13}
)

// A sslSettingFunc returns one of Kafka's ssl.* settings as it applies to a listener, or to the store.
type sslSettingFunc func(name string) setting

// configureTLS gives a listener the TLS that its protocol asks for.
func (t *translator) configureTLS(l *listener, c *credentials) (err error) {
	if !l.hasTLS() {
		return nil
	}
	find := func(name string) setting { return t.forListener(l, name) }
	if err := cmp.Or(t.loadKeys(c, find), t.loadAuthorities(c, find), t.limitVersions(c, find("ssl.enabled.protocols"))); err != nil {
		return err
	}
	if c.identity == nil {
		return t.errorf(find("ssl.keystore.location"), "must be set, since listener %s uses TLS", l.name)
	}
	if c.checksHosts, err = t.checksHosts(l); err != nil {
		return err
	}

	asked := t.get(l.prefix() + "ssl.client.auth") // As in Kafka, only this makes a SASL listener ask for certificates.
	if !l.hasSASL() {
		asked = find("ssl.client.auth")
	}
	mode, known := clientAuths[strings.ToLower(cmp.Or(asked.value, "none"))]
	switch {
	case !known:
		return t.errorf(asked, "must be none, requested or required")
	case mode != tls.NoClientCert && c.authorities == nil:
		return t.errorf(asked, "needs %s, to say who may sign clients' certificates", find("ssl.truststore.location").name)
	}
	l.clientAuth = mode

	rules := find("ssl.principal.mapping.rules")
	if _, err := principal.ParseRules(rules.value); err != nil {
		return t.errorf(rules, "%w", err)
	}
	l.rules = rules.value
	return nil
}

// checksHosts reports whether a peer's certificate must be for its host. This is the one setting for which
// an empty value differs from no value: empty turns the check off.
func (t *translator) checksHosts(l *listener) (bool, error) {
	const name = "ssl.endpoint.identification.algorithm"
	algorithm := setting{name, "https"}
	for _, candidate := range []string{name, l.prefix() + name} {
		if slices.Contains(t.Names(), candidate) {
			algorithm = t.get(candidate)
		}
	}
	if algorithm.value != "" && !strings.EqualFold(algorithm.value, "https") {
		return false, t.errorf(algorithm, "must be https, or empty to let a broker's certificate be for any host")
	}
	return algorithm.value != "", nil
}

// readStore returns a key store or a trust store: the file that location names, or else the text of the
// inline settings. from is the setting that an error about the data should name.
func (t *translator) readStore(location setting, inline ...setting) (data []byte, from setting, err error) {
	for _, text := range inline {
		if text.value == "" {
			continue
		}
		if location.value != "" {
			return nil, text, t.errorf(text, "cannot be used together with %s", location.name)
		}
		data = append(data, text.value+"\n"...)
		from = text
	}
	if location.value == "" {
		return data, from, nil
	}
	if data, err = t.ReadFile(location.value); err != nil {
		return nil, location, t.errorf(location, "cannot be read: %w", err)
	}
	return data, location, nil
}

func (t *translator) loadKeys(c *credentials, find sslSettingFunc) error {
	storePassword := find("ssl.keystore.password")
	keyPassword := find("ssl.key.password")
	data, from, err := t.readStore(find("ssl.keystore.location"), find("ssl.keystore.certificate.chain"), find("ssl.keystore.key"))
	if err != nil || from.value == "" {
		return err
	}
	c.identityFrom = from
	c.identity, err = keystore.Identity(data, keystore.Passwords{Store: storePassword.value, Key: keyPassword.value})
	if err != nil {
		return t.errorf(from, "%w", namePassword(err, storePassword, keyPassword))
	}
	if err := keystore.CheckDates(c.identity); err != nil {
		t.warnf(from, "%w", err)
	}
	return nil
}

// namePassword adds to an error about a password the setting that holds it.
func namePassword(err error, store, key setting) error {
	switch {
	case errors.Is(err, keystore.ErrStorePassword) && store.name != "":
		return fmt.Errorf("%w; see %s", err, store.name)
	case errors.Is(err, keystore.ErrKeyPassword) && key.name != "":
		return fmt.Errorf("%w; see %s", err, key.name)
	}
	return err
}

func (t *translator) loadAuthorities(c *credentials, find sslSettingFunc) error {
	password := find("ssl.truststore.password")
	data, from, err := t.readStore(find("ssl.truststore.location"), find("ssl.truststore.certificates"))
	if err != nil || from.value == "" {
		return err
	}
	trusted, err := keystore.Authorities(data, password.value)
	if len(trusted) == 0 {
		return t.errorf(from, "%w", namePassword(err, password, setting{}))
	}
	if err != nil {
		t.warnf(from, "%w; the others are trusted", err)
	}
	c.trusted = trusted
	c.authorities = x509.NewCertPool()
	for _, cert := range c.trusted {
		c.authorities.AddCert(cert)
	}
	return nil
}

func (t *translator) limitVersions(c *credentials, enabled setting) error {
	for _, name := range split(strings.ToUpper(cmp.Or(enabled.value, "TLSv1.2,TLSv1.3")), ",") {
		if version := tlsVersions[name]; version != 0 {
			c.minVersion = min(cmp.Or(c.minVersion, version), version)
			c.maxVersion = max(c.maxVersion, version)
		}
	}
	if c.minVersion == 0 {
		return t.errorf(enabled, "must list TLSv1.2, TLSv1.3 or both")
	}
	return nil
}

// checkOwnCertificate runs a TLS handshake of the listener with itself, as Kafka does, and finds the
// principal that its certificate gives this broker. It checks the certificate's host only if the listener
// advertises one. Otherwise the broker does so later, once it knows its address.
func (t *translator) checkOwnCertificate(l *listener) (err error) {
	if !l.hasTLS() {
		return nil
	}
	c := l.current.Load()
	anyHost := *c
	anyHost.checksHosts = false
	_, err = tlsclient.SelfTest(context.Background(), clientTLS(func() *credentials { return &anyHost }), c.serverTLS(l.clientAuth), "localhost:0")
	if err == nil && !l.hasSASL() && l.clientAuth != tls.NoClientCert {
		c.principal, err = auth.CertificatePrincipal(c.identity.Leaf, l.rules)
	}
	if err != nil && c.authorities == nil {
		err = fmt.Errorf("%w; ssl.truststore.location is not set", err)
	}
	if err != nil {
		return t.errorf(c.identityFrom, "has a certificate that other brokers would refuse on listener %s, %w", l.name, err)
	}
	if host, _, _ := net.SplitHostPort(l.advertise); host != "" && c.checksHosts {
		if err := verifyHost(c.identity.Leaf, host); err != nil {
			t.warnf(c.identityFrom, "has a certificate that is not for the host that listener %s advertises: %w", l.name, err)
		}
	}
	return nil
}
