package access

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/brokerkit/brokerkit/broker/auth"
)

var mechanisms = []string{auth.MechanismPlain, auth.MechanismScramSHA256, auth.MechanismScramSHA512}

// jaasOption matches NAME="VALUE" or NAME=VALUE in a JAAS configuration.
var jaasOption = regexp.MustCompile(`([^\s=";]+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s";]+))`)

var unescapeJAAS = strings.NewReplacer(`\"`, `"`, `\\`, `\`)

// jaas returns the name and the options of a listener's JAAS setting for a mechanism.
func (s settings) jaas(l *listener, mechanism string) (key string, options map[string]string) {
	key, options = "listener.name."+strings.ToLower(l.name+"."+mechanism)+".sasl.jaas.config", map[string]string{}
	for _, match := range jaasOption.FindAllStringSubmatch(s.get(key), -1) {
		options[match[1]] = unescapeJAAS.Replace(match[2]) + match[3]
	}
	return key, options
}

// byMechanism is an authenticator with its own users for each mechanism, as Kafka has.
type byMechanism map[string]auth.Authenticator

func (m byMechanism) Mechanisms() []string { return slices.Sorted(maps.Keys(m)) }

func (m byMechanism) Begin(ctx context.Context, login auth.Login) (auth.Exchange, error) {
	return m[login.Mechanism].Begin(ctx, login)
}

// secureLogin gives a listener the SASL that its protocol asks for.
func (s settings) secureLogin(l *listener) error {
	enabledKey, enabled := s.of(l, "sasl.enabled.mechanisms")
	fileKey, file := s.of(l, "sasl.users.file")
	if !strings.HasPrefix(l.protocol, "SASL_") {
		return nil
	}
	var shared map[string]string
	if file != "" {
		var err error
		if shared, err = s.ReadFile(file); err != nil {
			return s.errorf(fileKey, "must name a file of NAME=PASSWORD: %w", err)
		}
	}
	offered, badList := byMechanism{}, s.errorf(enabledKey, "must list some of %s, for listener %s", strings.Join(mechanisms, ", "), l.name)
	for _, mechanism := range split(strings.ToUpper(enabled), ",") {
		if !slices.Contains(mechanisms, mechanism) {
			return badList
		}
		key, options := s.jaas(l, mechanism)
		passwords := passwordsIn(options)
		if maps.Copy(passwords, shared); len(passwords) == 0 {
			return s.errorf(enabledKey, "has %s, but listener %s has no users for it: set sasl.users.file, or user_NAME in %s", mechanism, l.name, key)
		}
		var err error
		if offered[mechanism], err = auth.Users(passwords, mechanism); err != nil {
			// A line with no password may be a password out of place, so it is not quoted.
			return s.Blame(fileKey, errors.New("or a JAAS setting has a user whose name or password is empty"))
		}
	}
	if l.security.Authenticator = offered; len(offered) == 0 {
		return badList
	}
	return nil
}

func passwordsIn(options map[string]string) map[string]string {
	passwords := map[string]string{}
	if name := options["username"]; name != "" {
		passwords[name] = options["password"]
	}
	for option, password := range options {
		if name, ok := strings.CutPrefix(option, "user_"); ok {
			passwords[name] = password
		}
	}
	return passwords
}

// ownLogin returns this broker's SASL for a listener, and the principal that it gets,
// which without SASL is the one given.
func (s settings) ownLogin(l *listener, otherwise string) (sasl.Mechanism, string, error) {
	const setting = "sasl.mechanism.inter.broker.protocol"
	chosen := strings.ToUpper(s.get(setting))
	if l.security.Authenticator == nil {
		return nil, otherwise, nil
	}
	offered := l.security.Authenticator.Mechanisms()
	if chosen = cmp.Or(chosen, offered[len(offered)-1]); !slices.Contains(offered, chosen) {
		return nil, "", s.errorf(setting, "must be one that listener %s offers: %s", l.name, strings.Join(offered, ", "))
	}
	key, options := s.jaas(l, chosen)
	own := scram.Auth{User: options["username"], Pass: options["password"]}
	switch principal := "User:" + own.User; {
	case own.User == "" || own.Pass == "":
		return nil, "", s.errorf(key, "must have the username and password with which this broker logs in at the others")
	case chosen == auth.MechanismPlain:
		return plain.Auth{User: own.User, Pass: own.Pass}.AsMechanism(), principal, nil
	case chosen == auth.MechanismScramSHA256:
		return own.AsSha256Mechanism(), principal, nil
	default:
		return own.AsSha512Mechanism(), principal, nil
	}
}
