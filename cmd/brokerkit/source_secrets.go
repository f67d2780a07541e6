package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/brokerkit/brokerkit/internal/settings"
)

// A value may refer to a secret that is kept elsewhere, through Kafka's config providers (KIP-421).
// Kafka leaves in place a reference that it cannot resolve, which makes that text the password.
// Here it is an error.

// reference matches ${PROVIDER:KEY} and ${PROVIDER:PATH:KEY}. A path may begin with a drive.
var reference = regexp.MustCompile(`\$\{([^}:]*):(?:((?:[A-Za-z]:[/\\])?[^}:]*):)?([^}]*)\}`)

// The classes of the providers, without their package.
const (
	fileProvider      = "FileConfigProvider"
	directoryProvider = "DirectoryConfigProvider"
	envProvider       = "EnvVarConfigProvider"
)

// A provider finds secrets in one way.
type provider struct {
	class string
	// allowedPaths and allowedNames, if set, limit it to some files or variables.
	allowedPaths []string
	allowedNames *regexp.Regexp
}

// providers returns those of config.providers, and two that need no declaring.
func (s *source) providers() (map[string]provider, error) {
	all := map[string]provider{"file": {class: fileProvider}, "env": {class: envProvider}}
	for _, name := range splitList(s.Take("config.providers")) {
		prefix := "config.providers." + name
		class := s.Take(prefix + ".class")
		p := provider{class: cmp.Or(class[strings.LastIndexByte(class, '.')+1:], all[name].class), allowedPaths: splitList(s.Take(prefix + ".param.allowed.paths"))}
		if !slices.Contains([]string{fileProvider, directoryProvider, envProvider}, p.class) {
			return nil, s.SettingError(prefix+".class", fmt.Errorf("must be Kafka's %s, %s or %s, since no other Java class can be run", fileProvider, directoryProvider, envProvider))
		}
		if pattern := s.Take(prefix + ".param.allowlist.pattern"); pattern != "" {
			var err error
			if p.allowedNames, err = regexp.Compile(`^(?:` + pattern + `)$`); err != nil {
				return nil, s.SettingError(prefix+".param.allowlist.pattern", fmt.Errorf("is unusable: %w", err))
			}
		}
		all[name] = p
	}
	return all, nil
}

func (s *source) resolveReferences() error {
	providers, err := s.providers()
	if err != nil {
		return err
	}
	for _, p := range s.remaining() {
		var problem error
		resolved := reference.ReplaceAllStringFunc(p.value, func(ref string) string {
			parts := reference.FindStringSubmatch(ref)
			secret, err := s.resolve(providers[parts[1]], parts[2], parts[3])
			problem = cmp.Or(problem, err)
			p.hasReference = true
			return secret
		})
		if problem != nil && settings.IsKnownOrSafeguard(p.key) {
			return s.SettingError(p.key, fmt.Errorf("has a ${...} that cannot be resolved: %w", problem))
		}
		if problem == nil {
			p.value = strings.TrimSpace(resolved)
			s.given[p.key] = p
		}
	}
	return nil
}

func (s *source) resolve(p provider, path, key string) (string, error) {
	if p.class == directoryProvider {
		path = filepath.Join(path, key)
	}
	switch {
	case p.class == "":
		return "", errors.New("its provider is not file, env, or one in config.providers")
	case p.class == envProvider && path != "":
		return "", errors.New("it must be ${env:NAME}, with no default")
	case p.class == envProvider:
		value, ok := s.env[key]
		if !ok || p.allowedNames != nil && !p.allowedNames.MatchString(key) {
			return "", fmt.Errorf("the variable %s is not set, or not allowed", key)
		}
		return value, nil
	case path == "":
		return "", errors.New("it must be ${PROVIDER:PATH:KEY}")
	case len(p.allowedPaths) > 0 && !slices.ContainsFunc(p.allowedPaths, func(dir string) bool { return isWithin(dir, path) }):
		return "", fmt.Errorf("%s is not among its provider's allowed.paths", path)
	case p.class == directoryProvider:
		text, err := s.readText(path)
		return strings.TrimRight(text, "\n"), err
	}
	all, err := s.readProperties(path)
	if err != nil {
		return "", err
	}
	for _, found := range slices.Backward(all) {
		if found.key == key {
			return found.value, nil
		}
	}
	return "", fmt.Errorf("%s has no key %q", path, key)
}

func isWithin(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

func isSecret(name string) bool {
	return strings.HasSuffix(name, ".password") || strings.HasSuffix(name, "ssl.keystore.key") || strings.HasSuffix(name, "sasl.jaas.config")
}

// jaasSecret matches an option of JAAS that holds a secret, and the start of its value.
var jaasSecret = regexp.MustCompile(`(?i)(?:password|secret|user_[^\s=]*)["']?\s*=\s*["']?(..)`)

// showsSecret reports whether a setting has a secret itself, and not a reference to one.
func showsSecret(name, value string) bool {
	if strings.HasSuffix(name, "sasl.jaas.config") {
		return slices.ContainsFunc(jaasSecret.FindAllStringSubmatch(value, -1), func(parts []string) bool { return parts[1] != "${" })
	}
	return isSecret(name) && strings.TrimSpace(reference.ReplaceAllString(value, "")) != ""
}
