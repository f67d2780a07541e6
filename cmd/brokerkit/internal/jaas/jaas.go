// Package jaas reads Java's login configuration, in which Kafka keeps users and passwords.
//
//	setting   MODULE FLAG { NAME = VALUE } ;
//	file      { SECTION "{" { setting } "}" ; }
package jaas

import (
	"regexp"
	"slices"
	"strings"
)

// A Module is one login module with its options.
type Module struct {
	Class   string
	Options map[string]string
}

// Name returns the module's class without its package, such as PlainLoginModule.
func (m Module) Name() string { return m.Class[strings.LastIndexByte(m.Class, '.')+1:] }

// ParseSetting reads the value of sasl.jaas.config, which has exactly one module.
func ParseSetting(text string) (Module, error) {
	s := &scanner{rest: text}
	m := s.module(s.next())
	if s.next().kind != end {
		s.fail("there is more after the ; that ends its one module")
	}
	return m, s.err
}

// ParseFile reads a file's sections, by name. A value's ${NAME} stands for one of the given
// system properties.
func ParseFile(text string, properties map[string]string) (map[string][]Module, error) {
	s := &scanner{rest: text, inFile: true}
	sections := map[string][]Module{}
	for name := s.next(); name.kind != end; name = s.next() {
		if _, repeated := sections[name.text]; repeated {
			s.fail("a section has the name of an earlier one")
		}
		if !name.isText() || !s.next().is("{") {
			s.fail("a section must begin with a name and {")
		}
		modules := []Module{}
		for first := s.next(); s.err == nil && !first.is("}"); first = s.next() {
			m := s.module(first)
			for option, value := range m.Options {
				m.Options[option] = s.expand(value, properties)
			}
			modules = append(modules, m)
		}
		if !s.next().is(";") {
			s.fail("a section must end with };")
		}
		sections[name.text] = modules
	}
	return sections, s.err
}

var flags = []string{"required", "requisite", "sufficient", "optional"}

func (s *scanner) module(class token) Module {
	m := Module{Class: class.text, Options: map[string]string{}}
	if flag := s.next(); !class.isText() || !flag.isText() || !slices.Contains(flags, strings.ToLower(flag.text)) {
		s.fail("a module must begin with its class and one of %s", strings.Join(flags, ", "))
	}
	for name := s.next(); s.err == nil && !name.is(";"); name = s.next() {
		if !name.isText() {
			s.fail("a module must end with ;")
		}
		equals := s.next()
		value := s.next()
		if !equals.is("=") || !value.isText() {
			s.fail(`option number %d is not NAME="VALUE"`, len(m.Options)+1)
		}
		m.Options[name.text] = value.text
	}
	return m
}

var reference = regexp.MustCompile(`\$\{[^{}]*\}`)

func (s *scanner) expand(value string, properties map[string]string) string {
	return reference.ReplaceAllStringFunc(value, func(ref string) string {
		replacement, ok := properties[ref[2:len(ref)-1]]
		if !ok {
			s.fail("a value of the module that ends here has a ${...} that no -D in KAFKA_OPTS defines")
		}
		return replacement
	})
}
