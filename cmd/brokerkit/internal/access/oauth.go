package access

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/auth/oauth"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
)

// oauthAuthenticator returns a listener's authenticator for OAUTHBEARER.
func (t *translator) oauthAuthenticator(l *listener, module loginModule) (auth.Authenticator, error) {
	find := func(name string) setting { return t.forMechanism(l, oauth.Mechanism, "sasl.oauthbearer."+name) }
	keys := find("jwks.endpoint.url")
	issuer := find("expected.issuer")
	audience := find("expected.audience")
	handler := t.forMechanism(l, oauth.Mechanism, "sasl.server.callback.handler.class")
	switch {
	case handler.value != "" && !strings.HasSuffix(handler.value, ".OAuthBearerValidatorCallbackHandler"):
		return nil, t.errorf(handler, "must be Kafka's OAuthBearerValidatorCallbackHandler, since no other Java class can be run")
	case keys.value == "":
		return nil, t.errorf(keys, "must be set, since listener %s offers OAUTHBEARER and unsigned tokens are never accepted", l.name)
	case issuer.value == "":
		return nil, t.errorf(issuer, "must be set, since listener %s offers OAUTHBEARER", l.name)
	case len(split(audience.value, ",")) == 0:
		return nil, t.errorf(audience, "must be set, since listener %s offers OAUTHBEARER and would take a token for any other service", l.name)
	}
	skew := find("clock.skew.seconds")
	cfg := oauth.Config{Issuer: issuer.value, Audiences: split(audience.value, ","), PrincipalClaim: find("sub.claim.name").value}
	var errs [3]error
	cfg.KeySet, errs[0] = t.keySetLocation(keys)
	cfg.Refresh, errs[1] = t.duration(find("jwks.endpoint.refresh.ms"), time.Millisecond)
	cfg.ClockSkew, errs[2] = t.duration(skew, time.Second)
	if skew.value != "" && cfg.ClockSkew == 0 {
		cfg.ClockSkew = -1
	}
	// As in Kafka, whom to trust for the issuer's certificate is among the JAAS options.
	trust := new(credentials)
	inModule := func(name string) setting { return setting{name + " in " + module.where, module.options[name]} }
	if err := cmp.Or(errs[0], errs[1], errs[2], t.loadAuthorities(trust, inModule)); err != nil {
		return nil, err
	}
	a, err := t.sharedOAuthAuthenticator(cfg, trust)
	if err != nil {
		return nil, t.errorf(keys, "cannot be used: %w", err)
	}
	return a, nil
}

// sharedOAuthAuthenticator shares one authenticator among the listeners and the reloads that have the same settings.
func (t *translator) sharedOAuthAuthenticator(cfg oauth.Config, trust *credentials) (_ auth.Authenticator, err error) {
	id := fmt.Sprintf("%#v", cfg)
	for _, cert := range trust.trusted {
		id += fmt.Sprintf(" %x", sha256.Sum256(cert.Raw))
	}
	a := t.access.issuers[id]
	if a == nil && t.Previous != nil {
		a = t.Previous.issuers[id]
	}
	if a == nil {
		cfg.Logger = t.Logger
		cfg.Client = &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: &tls.Config{RootCAs: trust.authorities}}}
		if a, err = oauth.New(cfg); err != nil {
			return nil, err
		}
	}
	t.access.issuers[id] = a
	return a, nil
}

// keySetLocation returns a URL or a file's path.
func (t *translator) keySetLocation(keys setting) (string, error) {
	u, err := url.Parse(keys.value)
	switch {
	case err == nil && u.Scheme == "file":
		path := cmp.Or(u.Opaque, u.Path)
		if filepath.VolumeName(strings.TrimPrefix(path, "/")) != "" { // file:///C:/keys.json
			path = strings.TrimPrefix(path, "/")
		}
		return path, nil
	case err == nil && u.Scheme == "http":
		if addr, _ := netip.ParseAddr(u.Hostname()); !addr.IsLoopback() && u.Hostname() != "localhost" {
			t.warnf(keys, "is in clear text, so whoever is on the way to the issuer can add a key of their own")
		}
	case !strings.Contains(keys.value, "://"):
		path, err := cli.ExpandPath(keys.value)
		if err != nil {
			return "", t.errorf(keys, "is unusable: %w", err)
		}
		return path, nil
	}
	return keys.value, nil
}
