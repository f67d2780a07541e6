package access

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/auth/oauth"
)

// mechanisms lists the supported ones, from least to most preferred for a broker's own login.
var mechanisms = []string{oauth.Mechanism, auth.MechanismPlain, auth.MechanismScramSHA256, auth.MechanismScramSHA512}

// configureSASL gives a listener the SASL that its protocol asks for.
func (t *translator) configureSASL(l *listener, c *credentials, mechanismSetting string) (err error) {
	if !l.hasSASL() {
		return nil
	}
	enabled := t.forListener(l, "sasl.enabled.mechanisms")
	asked := split(strings.ToUpper(enabled.value), ",")
	offered := slices.DeleteFunc(slices.Clone(mechanisms), func(m string) bool { return !slices.Contains(asked, m) })
	if len(asked) == 0 || slices.ContainsFunc(asked, func(m string) bool { return !slices.Contains(mechanisms, m) }) {
		return t.errorf(enabled, "must list some of PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 and OAUTHBEARER, for listener %s", l.name)
	}
	own := ""
	if mechanismSetting != "" {
		if own, err = t.ownMechanism(l, t.get(mechanismSetting), offered); err != nil {
			return err
		}
	}
	var shared map[string]string
	if file := t.forListener(l, "sasl.users.file"); file.value != "" {
		if shared, err = t.ReadUsers(file.value); err != nil {
			return t.errorf(file, "must name a file of NAME=PASSWORD: %w", err)
		}
	}

	var authenticators []auth.Authenticator
	for _, mechanism := range offered {
		module, err := t.loginModule(l, mechanism)
		if err != nil {
			return err
		}
		var a auth.Authenticator
		if mechanism == oauth.Mechanism {
			a, err = t.oauthAuthenticator(l, module)
			c.hasUsers = true
		} else {
			a, err = t.passwordAuthenticator(l, c, mechanism, module, shared, mechanism == own)
		}
		if err == nil {
			a, err = t.limitSessions(l, mechanism, a)
		}
		if err != nil {
			return err
		}
		authenticators = append(authenticators, a)
	}
	c.authenticator = auth.Combine(authenticators...)
	return nil
}

// ownMechanism returns the mechanism with which this broker logs in at the others: the chosen one, or else
// the most preferred that the listener offers.
func (t *translator) ownMechanism(l *listener, chosen setting, offered []string) (string, error) {
	switch own := cmp.Or(strings.ToUpper(chosen.value), offered[len(offered)-1]); {
	case !slices.Contains(offered, own):
		return "", t.errorf(chosen, "must be one that listener %s offers: %s", l.name, strings.Join(offered, ", "))
	case own == oauth.Mechanism:
		return "", t.errorf(chosen, "must be PLAIN or SCRAM, and listener %s must offer that: brokers fetch no tokens of their own", l.name)
	default:
		return own, nil
	}
}

// passwordAuthenticator returns the authenticator for PLAIN or SCRAM. If own is set, this broker logs in
// at the others with the module's username and password. That user is then accepted here too, since the
// other brokers use the same login unless they are listed separately.
func (t *translator) passwordAuthenticator(l *listener, c *credentials, mechanism string, module loginModule, shared map[string]string, own bool) (auth.Authenticator, error) {
	passwords := module.users()
	maps.Copy(passwords, shared)
	if own {
		login := scram.Auth{User: module.options["username"], Pass: module.options["password"]}
		if login.User == "" || login.Pass == "" {
			return nil, module.errorf("must have the username and password with which this broker logs in at the others")
		}
		if listed, ok := passwords[login.User]; ok && listed != login.Pass {
			return nil, module.errorf("has a password for this broker's own login that is not the one listed for %q, so other brokers would refuse it", login.User)
		}
		passwords[login.User] = login.Pass
		c.principal = "User:" + login.User
		switch mechanism {
		case auth.MechanismPlain:
			c.ownLogin = plain.Auth{User: login.User, Pass: login.Pass}.AsMechanism()
		case auth.MechanismScramSHA256:
			c.ownLogin = login.AsSha256Mechanism()
		default:
			c.ownLogin = login.AsSha512Mechanism()
		}
	}
	if len(passwords) == 0 && mechanism == auth.MechanismPlain {
		return nil, t.errorf(t.forListener(l, "sasl.enabled.mechanisms"), "has PLAIN, but listener %s has no users for it: set sasl.users.file, or user_NAME in %s", l.name, module.where)
	}
	c.hasUsers = c.hasUsers || len(passwords) > 0
	a, err := auth.Users(passwords, mechanism)
	if err != nil {
		return nil, module.errorf("has a user whose name or password is empty")
	}
	return a, nil
}

const maxSessionSetting = "connections.max.reauth.ms"

// limitSessions wraps a so that its logins expire after connections.max.reauth.ms, as set for the listener
// or the mechanism. The broker itself applies the setting that has no prefix, unless any listener
// overrides it. Then it is taken here, and never reaches the broker.
func (t *translator) limitSessions(l *listener, mechanism string, a auth.Authenticator) (auth.Authenticator, error) {
	limit := setting{maxSessionSetting, t.Peek(maxSessionSetting)}
	if slices.ContainsFunc(t.Names(), func(name string) bool { return strings.HasSuffix(name, "."+maxSessionSetting) }) {
		limit = t.forMechanism(l, mechanism, maxSessionSetting)
	}
	lifetime, err := t.duration(limit, time.Millisecond)
	if err != nil || lifetime == 0 {
		return a, err
	}
	return limitedSessions{a, lifetime}, nil
}

// duration parses a setting that counts the given unit. It is zero for one that has no value.
func (t *translator) duration(of setting, unit time.Duration) (time.Duration, error) {
	const longest = 100 * 365 * 24 * time.Hour
	n, err := strconv.ParseUint(cmp.Or(of.value, "0"), 10, 63)
	if err != nil {
		units := map[time.Duration]string{time.Millisecond: "milliseconds", time.Second: "seconds"}[unit]
		return 0, t.SettingError(of.name, fmt.Errorf("is %q; it must be a whole number of %s from 0 to %d", of.value, units, int64(math.MaxInt64)))
	}
	return time.Duration(min(int64(n), int64(longest/unit)) * int64(unit)), nil
}

type limitedSessions struct {
	auth.Authenticator
	lifetime time.Duration
}

func (a limitedSessions) Begin(ctx context.Context, login auth.Login) (auth.Exchange, error) {
	exchange, err := a.Authenticator.Begin(ctx, login)
	if err != nil {
		return nil, err
	}
	return func(message []byte) (auth.Step, error) {
		step, err := exchange(message)
		if limit := time.Now().Add(a.lifetime); step.Expires.IsZero() || step.Expires.After(limit) {
			step.Expires = limit
		}
		return step, err
	}, nil
}
