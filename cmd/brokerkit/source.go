package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/cmd/brokerkit/internal/cli"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// A source holds the settings of a properties file, of the environment and of --set, and records which of
// them have been taken for translation. It implements [access.Source].
type source struct {
	given map[string]property
	taken map[string]bool
	env   environment
	// files holds every file that has been read through it.
	files fileDigests
}

// newSource reads the settings in rising order of precedence.
func newSource(paths []string, env environment, pairs []string) (*source, error) {
	s := &source{given: map[string]property{}, taken: map[string]bool{}, env: env, files: fileDigests{}}
	for _, path := range paths {
		all, err := s.readProperties(path)
		if err != nil {
			return s, err
		}
		for _, p := range all {
			s.given[p.key] = p
		}
	}
	if err := s.addEnvironment(); err != nil {
		return s, err
	}
	for i, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		key = strings.TrimSpace(key)
		if !ok || key == "" {
			return s, fmt.Errorf("--set number %d is not KEY=VALUE", i+1) // it may be a password
		}
		s.override(key)
		s.given[key] = property{key: key, value: strings.TrimSpace(value)}
		if showsSecret(key, value) {
			return s, s.SettingError(key, errors.New("would show its secret to everyone who can list processes: put it in the file, or write ${file:PATH:KEY} or ${env:NAME}"))
		}
	}
	return s, s.resolveReferences()
}

// override deletes a setting under all its synonyms, so that none of them can outrank a value that is
// given later.
func (s *source) override(name string) {
	for _, name := range settings.Names(name) {
		delete(s.given, name)
	}
}

// Names lists every setting that was given, in the order of the file.
func (s *source) Names() []string {
	return slices.SortedFunc(maps.Keys(s.given), func(a, b string) int { return cmp.Or(s.given[a].line-s.given[b].line, cmp.Compare(a, b)) })
}

// Peek returns a setting's value, which is empty if it is not set.
func (s *source) Peek(name string) string { return s.given[name].value }

// Take is Peek that marks the setting as translated.
func (s *source) Take(name string) string {
	s.taken[name] = true
	return s.Peek(name)
}

// takeAny is Take for a setting that has several names.
func (s *source) takeAny(name string) (value string) {
	for _, name := range settings.Names(name) {
		value = cmp.Or(value, s.Take(name))
	}
	return value
}

// SettingError returns an error that says where a setting was given. The problem's text follows the
// setting's name, so it is a predicate such as "must be set".
func (s *source) SettingError(name string, problem error) error {
	if p, ok := s.given[name]; ok {
		return fmt.Errorf("%s: %s %w", p.where(), name, problem)
	}
	return fmt.Errorf("%s %w", name, problem)
}

// remaining returns the settings that are not yet taken, in the order of the file.
func (s *source) remaining() (all []property) {
	for _, name := range s.Names() {
		if !s.taken[name] {
			all = append(all, s.given[name])
		}
	}
	return all
}

// checkValues returns an error for each bad value of a setting that we have.
func (s *source) checkValues() (problems cli.Errors) {
	for _, p := range s.remaining() {
		err := settings.CheckValue(p.key, p.value)
		switch {
		case p.loneBackslash && (settings.Names(p.key) != nil || strings.HasSuffix(p.key, ".ssl.principal.mapping.rules")) && !isSecret(p.key):
			problems = append(problems, s.SettingError(p.key, errors.New("has a backslash that would be lost; "+backslashAdvice)))
		case err != nil && p.hasReference:
			problems = append(problems, s.SettingError(p.key, errors.New("refers to a value that it cannot have")))
		case err != nil:
			problems = append(problems, s.SettingError(p.key, err))
		}
	}
	return problems
}
