package access

import (
	"fmt"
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
	// Blame returns an error that says where the setting was given.
	Blame(name string, problem error) error

	ReadFile(path string) ([]byte, error)
	// ReadUsers reads a file of NAME=PASSWORD.
	ReadUsers(path string) (map[string]string, error)
	// ReadJAAS reads the file that KAFKA_OPTS names. Its path is empty if there is none.
	ReadJAAS() (path string, sections map[string][]jaas.Module, err error)
}

// settings is a translation under way.
type settings struct {
	Source
	Options
	access *Access
	// used holds the settings that something has asked for.
	used map[string]bool
}

// A setting is a value, and the name under which it was found.
type setting struct{ name, value string }

func (s *settings) get(name string) setting {
	s.used[name] = true
	return setting{name, s.Take(name)}
}

// of returns a setting as it applies to one listener.
func (s *settings) of(l *listener, name string) setting { return s.first(l.prefix()+name, name) }

// ofMechanism returns a setting as it applies to one SASL mechanism of a listener.
func (s *settings) ofMechanism(l *listener, mechanism, name string) setting {
	return s.first(l.prefix()+strings.ToLower(mechanism)+"."+name, l.prefix()+name, name)
}

// first returns the first of the settings that has a value, or else the last.
func (s *settings) first(names ...string) (found setting) {
	for _, name := range names {
		if next := s.get(name); found.value == "" {
			found = next
		}
	}
	return found
}

func (s *settings) errorf(about setting, format string, args ...any) error {
	return s.Blame(about.name, fmt.Errorf(format, args...))
}

func (s *settings) warnf(about setting, format string, args ...any) {
	s.warn(s.errorf(about, format, args...))
}

func (s *settings) warn(problem error) {
	for _, given := range s.access.Warnings {
		if given == problem.Error() {
			return
		}
	}
	s.access.Warnings = append(s.access.Warnings, problem.Error())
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
