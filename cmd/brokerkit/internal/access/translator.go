package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/jaas"
)

// Source is the settings that are still to be translated, and the files that they name.
type Source interface {
	// Names lists every setting that was given, in order.
	Names() []string
	// Peek returns a setting's value, which is empty if it is not set. Take also marks it as translated.
	Peek(name string) string
	Take(name string) string
	// SettingError returns an error that says where the setting was given, and then the problem.
	SettingError(name string, problem error) error

	ReadFile(path string) ([]byte, error)
	// ReadUsers reads a file of NAME=PASSWORD.
	ReadUsers(path string) (map[string]string, error)
	// ReadJAAS reads the file that KAFKA_OPTS names. Its path is empty if there is none.
	ReadJAAS() (path string, sections map[string][]jaas.Module, err error)
}

// A translator holds the state of one call to [Translate].
type translator struct {
	Source
	Options
	access *Access
	// used holds the settings that something has asked for.
	used map[string]bool
}

// A setting is a value, and the name under which it was found.
type setting struct{ name, value string }

func (t *translator) get(name string) setting {
	t.used[name] = true
	return setting{name, t.Take(name)}
}

// forListener returns a setting as it applies to one listener.
func (t *translator) forListener(l *listener, name string) setting {
	return t.firstSet(l.prefix()+name, name)
}

// forMechanism returns a setting as it applies to one SASL mechanism of a listener.
func (t *translator) forMechanism(l *listener, mechanism, name string) setting {
	return t.firstSet(l.prefix()+strings.ToLower(mechanism)+"."+name, l.prefix()+name, name)
}

// firstSet returns the first of the settings that has a value, or else the last.
func (t *translator) firstSet(names ...string) (found setting) {
	for _, name := range names {
		if next := t.get(name); found.value == "" {
			found = next
		}
	}
	return found
}

func (t *translator) errorf(about setting, format string, args ...any) error {
	return t.SettingError(about.name, fmt.Errorf(format, args...))
}

func (t *translator) warnf(about setting, format string, args ...any) {
	t.warn(t.errorf(about, format, args...))
}

func (t *translator) warn(problem error) {
	if !slices.Contains(t.access.Warnings, problem.Error()) {
		t.access.Warnings = append(t.access.Warnings, problem.Error())
	}
}

func split(text, separator string) (items []string) {
	for item := range strings.SplitSeq(text, separator) {
		item = strings.TrimSpace(item)
		if item != "" {
			items = append(items, item)
		}
	}
	return items
}
