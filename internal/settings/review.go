package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// byFileName holds every name that server.properties can use.
var byFileName = func() map[string]namedSetting {
	names := maps.Clone(byBrokerName)
	for _, s := range programTable {
		names[s.BrokerName] = namedSetting{s, alias{s.BrokerName, 1}}
		for _, a := range s.aliases {
			names[a.name] = namedSetting{s, a}
		}
	}
	return names
}()

// Program returns the settings that brokerkit serve reads itself. They are not among [All].
func Program() []*Setting { return programTable }

// Names returns every name that the named setting of a file has, in order of precedence.
// It returns none for a setting that we lack.
func Names(name string) (names []string) {
	if s, ok := byFileName[name]; ok {
		names = append(names, s.BrokerName)
		for _, a := range s.aliases {
			names = append(names, a.name)
		}
	}
	return names
}

// CheckValue checks the value of a setting in server.properties. A setting that we lack passes. The
// error's text is written to follow the setting's name.
func CheckValue(name, text string) error {
	s, ok := byFileName[name]
	if !ok {
		return nil
	}
	_, err := s.parseAs(s.alias, text)
	switch hint := syntaxHint(text); {
	case err == nil:
		return nil
	case hint != "":
		return fmt.Errorf("is %q; it %w, %s", text, err, hint)
	}
	return fmt.Errorf("is %q; it %w", text, err)
}

// IsKnownOrSafeguard reports whether a setting is one that we have, or one that must not be ignored.
func IsKnownOrSafeguard(name string) bool {
	_, has := byFileName[name]
	_, guards := findSafeguard(name)
	return has || guards
}

// A Verdict says what to do with a setting of server.properties.
type Verdict int

// The verdicts.
const (
	// Accepted is a broker's setting.
	Accepted Verdict = iota + 1
	// Ignored is a setting of Kafka's that we can safely do without.
	Ignored
	// Unknown is neither ours nor Kafka's. Kafka's plug-ins and distributions have many.
	Unknown
	// Refused would weaken the broker if it were ignored.
	Refused
)

// Review classifies a setting that brokerkit serve has not consumed itself. With Unknown and
// Refused comes a reason, which is written to follow the setting's name and never quotes the value.
func Review(name, text string) (Verdict, error) {
	if _, ok := byBrokerName[name]; ok {
		return Accepted, nil
	}
	if g, ok := findSafeguard(name); ok {
		if text == "" || strings.EqualFold(text, g.harmless) {
			return Ignored, nil
		}
		return Refused, errors.New("is not supported, and without it " + g.risk)
	}
	if s, ok := byTopicName[name]; ok && s.BrokerName != "" { // Kafka ignores it too
		return Unknown, fmt.Errorf("is a topic's setting; did you mean %s?", s.BrokerName)
	}
	if s, ok := byGroupName[name]; ok && s.BrokerName != "" {
		return Unknown, fmt.Errorf("is a group's setting; did you mean %s?", s.BrokerName)
	}
	if _, ok := byGroupName[name]; ok {
		return Unknown, errors.New("is a group's setting, which has no default on a broker")
	}
	near, typos := nearest(name)
	switch {
	case typos > 1 && matchesAny(unsupportedNames, name):
		return Ignored, nil
	case typos <= min(2, len(near)/4): // a likely typo, whose author expects an effect
		return Refused, fmt.Errorf("is not a setting; did you mean %s?", near)
	case typos <= len(near)/3:
		return Unknown, fmt.Errorf("is not a setting; did you mean %s?", near)
	}
	return Unknown, errors.New("is not a setting")
}

// nearest returns the closest name of a setting or a safeguard. It ignores case, and takes
// dashes and the underscores of an environment variable for dots.
func nearest(name string) (best string, typos int) {
	const longest = 200
	name = strings.NewReplacer("_", ".", "-", ".").Replace(strings.ToLower(name[:min(len(name), longest)]))
	candidates := slices.Sorted(maps.Keys(byFileName))
	for _, g := range safeguards {
		candidates = append(candidates, strings.Fields(g.names)...)
	}
	typos = longest
	for _, candidate := range candidates {
		if n := editDistance(strings.TrimPrefix(name, "kafka."), candidate); n < typos && !strings.HasSuffix(candidate, ".") {
			best, typos = candidate, n
		}
	}
	return best, typos
}

// HasNoEffect reports whether a topic's or a broker's setting is one that is only accepted.
func HasNoEffect(name string) bool {
	if s, ok := byTopicName[name]; ok {
		return s.Doc == noEffectDoc
	}
	s, ok := byBrokerName[name]
	return ok && s.Doc == noEffectDoc
}
