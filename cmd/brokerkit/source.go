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

// A source holds the settings of a file and of --set, and which have been translated.
type source struct {
	given map[string]property
	taken map[string]bool
}

func newSource(files, pairs []string) (*source, error) {
	s := &source{map[string]property{}, map[string]bool{}}
	for _, path := range files {
		all, err := readProperties(path)
		if err != nil {
			return nil, err
		}
		for _, p := range all {
			s.given[p.key] = p
		}
	}
	for i, pair := range pairs {
		key, value, ok := strings.Cut(pair, "=")
		if key = strings.TrimSpace(key); !ok || key == "" {
			return nil, fmt.Errorf("--set number %d is not KEY=VALUE", i+1) // it may be a password
		}
		s.override(key)
		s.given[key] = property{key: key, value: strings.TrimSpace(value)}
	}
	return s, nil
}

// override forgets a setting under all its names, any of which might take precedence.
func (s *source) override(name string) {
	for _, name := range settings.Names(name) {
		delete(s.given, name)
	}
}

// Take marks a setting as translated and returns its value, which is empty if it is not set.
func (s *source) Take(name string) string {
	s.taken[name] = true
	return s.given[name].value
}

// takeAny is Take for a setting that has several names.
func (s *source) takeAny(name string) (value string) {
	for _, name := range settings.Names(name) {
		value = cmp.Or(value, s.Take(name))
	}
	return value
}

// Blame returns an error that says where a setting was given. The problem reads on from its name.
func (s *source) Blame(name string, problem error) error {
	if p, ok := s.given[name]; ok {
		return fmt.Errorf("%s: %s %w", p.where(), name, problem)
	}
	return fmt.Errorf("%s %w", name, problem)
}

// ReadFile reads a file of properties that a setting names.
func (*source) ReadFile(path string) (map[string]string, error) {
	path, err := cli.ExpandPath(path)
	if err != nil {
		return nil, err
	}
	all, err := readProperties(path)
	values := map[string]string{}
	for _, p := range all {
		if p.loneBackslash {
			return nil, fmt.Errorf(`%s: a backslash would be lost; write \\ for each`, p.where())
		}
		values[p.key] = p.value
	}
	return values, err
}

// remaining returns the settings that are not yet taken, in the order of the file.
func (s *source) remaining() []property {
	all := slices.SortedFunc(maps.Values(s.given), func(a, b property) int { return cmp.Or(a.line-b.line, cmp.Compare(a.key, b.key)) })
	return slices.DeleteFunc(all, func(p property) bool { return s.taken[p.key] })
}

// checkValues returns an error for each bad value of a setting that we have.
func (s *source) checkValues() (problems cli.Errors) {
	for _, p := range s.remaining() {
		if p.loneBackslash && settings.Names(p.key) != nil {
			problems = append(problems, s.Blame(p.key, errors.New("has a backslash that would be lost; "+backslashAdvice)))
		} else if err := settings.CheckValue(p.key, p.value); err != nil {
			problems = append(problems, s.Blame(p.key, err))
		}
	}
	return problems
}
