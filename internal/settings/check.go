package settings

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// ErrNotDynamic is returned for a broker setting that is read only at start-up.
var ErrNotDynamic = errors.New("cannot be changed while the broker runs")

// namedSetting is a setting together with one of its names, which may have its own unit.
type namedSetting struct {
	*Setting
	alias
}

var byTopicName, byGroupName, byBrokerName = func() (topic, group, broker map[string]namedSetting) {
	topic, group, broker = map[string]namedSetting{}, map[string]namedSetting{}, map[string]namedSetting{}
	for _, s := range all {
		if s.TopicName != "" {
			topic[s.TopicName] = namedSetting{s, alias{s.TopicName, 1}}
		}
		if s.GroupName != "" {
			group[s.GroupName] = namedSetting{s, alias{s.GroupName, 1}}
		}
		if s.BrokerName != "" {
			broker[s.BrokerName] = namedSetting{s, alias{s.BrokerName, 1}}
		}
		for _, a := range s.aliases {
			broker[a.name] = namedSetting{s, a}
		}
	}
	return topic, group, broker
}()

// IsList reports whether the topic or broker setting of that name holds a
// comma-separated list, which can be appended to and subtracted from.
func IsList(name string) bool {
	s, ok := byTopicName[name]
	if !ok {
		s, ok = byBrokerName[name]
	}
	return ok && s.Type == List
}

// CheckTopic returns an error that names the first unknown or invalid override.
func CheckTopic(overrides map[string]string) error {
	if err := check("topic", byTopicName, overrides); err != nil {
		return err
	}
	if t := ForTopic(overrides); t.MinCompactionLag > t.MaxCompactionLag {
		return errors.New("min.compaction.lag.ms must not be above max.compaction.lag.ms")
	}
	return nil
}

// CheckBroker returns an error that names the first unknown or invalid setting
// among those that a broker starts with.
func CheckBroker(values map[string]string) error {
	if err := check("broker", byBrokerName, values); err != nil {
		return err
	}
	if b := ForBroker(values); b.GroupMinSessionTimeout > b.GroupMaxSessionTimeout {
		return errors.New("group.min.session.timeout.ms must not be above group.max.session.timeout.ms")
	}
	return checkGroups(values)
}

// CheckDynamicBroker is [CheckBroker] for settings changed at run time.
func CheckDynamicBroker(values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if s, ok := byBrokerName[name]; ok && (!s.Dynamic || name != s.BrokerName) {
			return fmt.Errorf("%s %w", name, ErrNotDynamic)
		} else if !ok && matchesAny(unsupportedNames, name) {
			return fmt.Errorf("%s tunes a part of Kafka that this broker lacks, and would have no effect", name)
		}
	}
	return check("broker", byBrokerName, values)
}

func check(scope string, known map[string]namedSetting, values map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		s, ok := known[name]
		if !ok {
			return fmt.Errorf("unknown %s setting %q%s", scope, name, suggestion(name, known))
		}
		if _, err := s.parseAs(s.alias, values[name]); err != nil {
			return fmt.Errorf("invalid value %q for %s: %w", values[name], name, err)
		}
	}
	return nil
}

// suggestion offers the name that was probably meant: the setting's name in this
// scope if the other scope's was used, or else a close spelling.
func suggestion(name string, known map[string]namedSetting) string {
	const maxTypos = 3
	best, fewest := "", maxTypos+1
	for _, candidate := range slices.Sorted(maps.Keys(known)) {
		if s := known[candidate]; candidate == s.overrideName() && name == s.BrokerName || candidate == s.BrokerName && name == s.overrideName() {
			best = candidate
			break
		}
		if len(name) > len(candidate)+maxTypos {
			continue
		}
		if typos := editDistance(name, candidate); typos < fewest {
			best, fewest = candidate, typos
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %s?)", best)
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
