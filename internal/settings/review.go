package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// byFileName holds every name that server.properties can use.
var byFileName = func() map[string]named {
	names := maps.Clone(byBrokerName)
	for _, s := range programTable {
		names[s.BrokerName] = named{s, alias{s.BrokerName, 1}}
		for _, a := range s.aliases {
			names[a.name] = named{s, a}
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

// CheckValue checks the value of a setting that a file can have, and passes one that we
// lack. The error reads on from the setting's name.
func CheckValue(name, text string) error {
	s, ok := byFileName[name]
	if !ok {
		return nil
	}
	_, err := s.parseAs(s.alias, text)
	switch habit := misreading(text); {
	case err == nil:
		return nil
	case habit != "":
		return fmt.Errorf("is %q; it %w, %s", text, err, habit)
	}
	return fmt.Errorf("is %q; it %w", text, err)
}

// Matters reports whether a setting is one that we have, or one that must not be passed over.
func Matters(name string) bool {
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
	// Unknown is nobody's that we know of. Kafka's plug-ins and distributions have many.
	Unknown
	// Refused would weaken the broker if it were ignored.
	Refused
)

// Review judges a setting that the program has not taken for itself. With Unknown and
// Refused comes a reason, which reads on from the setting's name and never quotes the value.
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
	if s, ok := byTopicName[name]; ok && s.BrokerName != "" { // which Kafka passes over too
		return Unknown, fmt.Errorf("is a topic's setting; did you mean %s?", s.BrokerName)
	}
	near, typos := nearest(name)
	switch {
	case typos > 1 && among(lacking, name):
		return Ignored, nil
	case typos <= min(2, len(near)/4): // whoever wrote it counts on its effect
		return Refused, fmt.Errorf("is not a setting; did you mean %s?", near)
	case typos <= len(near)/3:
		return Unknown, fmt.Errorf("is not a setting; did you mean %s?", near)
	}
	return Unknown, errors.New("is not a setting")
}

// nearest returns the closest name of a setting or a safeguard. Case, and the underscores
// of an environment variable, count for nothing.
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
