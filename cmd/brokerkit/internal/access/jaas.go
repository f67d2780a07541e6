package access

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/broker/auth"
	"github.com/brokerkit/brokerkit/broker/auth/oauth"
	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/jaas"
)

const (
	// serverSection is the part of a JAAS file that is for listeners without one of their own.
	serverSection = "KafkaServer"
	// jaasFileUsed is the key in translator.used that records that the JAAS file was used.
	jaasFileUsed = "java.security.auth.login.config"
)

var moduleNames = map[string]string{
	auth.MechanismPlain: "PlainLoginModule", oauth.Mechanism: "OAuthBearerLoginModule",
	auth.MechanismScramSHA256: "ScramLoginModule", auth.MechanismScramSHA512: "ScramLoginModule",
}

// A loginModule is the JAAS options of one mechanism of one listener. It may have none.
type loginModule struct {
	options map[string]string
	// where names the setting or the part of a file that has the options, or should have them.
	where string
	// locate prefixes an error with that place.
	locate func(error) error
}

func (m loginModule) errorf(format string, args ...any) error {
	return m.locate(fmt.Errorf(format, args...))
}

func (m loginModule) users() map[string]string {
	passwords := map[string]string{}
	for option, password := range m.options {
		if name, ok := strings.CutPrefix(option, "user_"); ok {
			passwords[name] = password
		}
	}
	return passwords
}

// loginModule looks where Kafka does: in the mechanism's setting, and otherwise in the JAAS file.
func (t *translator) loginModule(l *listener, mechanism string) (loginModule, error) {
	config := t.get(l.prefix() + strings.ToLower(mechanism) + ".sasl.jaas.config")
	m := loginModule{where: config.name, locate: func(problem error) error { return t.SettingError(config.name, problem) }}
	if config.value == "" {
		return t.moduleInFile(l, mechanism, m)
	}
	module, err := jaas.ParseSetting(config.value)
	switch {
	case err != nil:
		return m, m.errorf("is not JAAS: %w", err)
	case module.Name() != moduleNames[mechanism]:
		return m, m.errorf("must be for Kafka's %s, since no other Java class can be run", moduleNames[mechanism])
	}
	m.options = module.Options
	return m, nil
}

// moduleInFile looks for a mechanism's options in the JAAS file. It returns none if the file has no
// section for the listener.
func (t *translator) moduleInFile(l *listener, mechanism string, none loginModule) (loginModule, error) {
	path, sections, err := t.ReadJAAS()
	if path == "" || err != nil {
		return none, err
	}
	name := strings.ToLower(l.name) + "." + serverSection
	if len(sections[name]) == 0 {
		name = serverSection
	}
	if len(sections[name]) == 0 {
		none.where += fmt.Sprintf(" (the JAAS file %s has no %s section)", path, serverSection)
		return none, nil
	}
	t.used[jaasFileUsed] = true
	m := loginModule{options: map[string]string{}, where: fmt.Sprintf("the %s of %s in %s", moduleNames[mechanism], name, path)}
	m.locate = func(problem error) error { return fmt.Errorf("%s %w", m.where, problem) }
	// Of several modules, the first that has an option counts.
	for _, module := range slices.Backward(sections[name]) {
		if module.Name() == moduleNames[mechanism] {
			maps.Copy(m.options, module.Options)
		}
	}
	if m.options["username"] == "" { // Kafka's own login takes the first name that any module has
		if i := slices.IndexFunc(sections[name], func(other jaas.Module) bool { return other.Options["username"] != "" }); i >= 0 {
			m.options["username"] = sections[name][i].Options["username"]
			m.options["password"] = sections[name][i].Options["password"]
		}
	}
	if mechanism != auth.MechanismPlain && len(m.users()) > 0 {
		t.warn(m.errorf("has user_NAME options, which count for nothing there, as in Kafka: see `brokerkit users`"))
		maps.DeleteFunc(m.options, func(option, _ string) bool { return strings.HasPrefix(option, "user_") })
	}
	return m, nil
}
