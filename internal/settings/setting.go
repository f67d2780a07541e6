package settings

import (
	"cmp"
	"fmt"
	"strconv"
)

// Type is the type of a setting's value, numbered as in Kafka's DescribeConfigs.
type Type int8

// The types in use.
const (
	Boolean Type = 1
	String  Type = 2
	Int     Type = 3
	Short   Type = 4
	Long    Type = 5
	Double  Type = 6
	List    Type = 7
)

// Setting describes one setting.
type Setting struct {
	// TopicName is its name among a topic's overrides, GroupName among a group's, and BrokerName
	// among a broker's settings. It has at least one, and never both of the first two.
	TopicName, GroupName, BrokerName string
	Default                          string
	Doc                              string
	// Dynamic is set if the broker's value can be changed while it runs.
	Dynamic bool
	// DynamicFormat, unless zero, is the format that the cluster needs for that.
	DynamicFormat int
	// ListedOnlyIfSet is for a topic setting that Kafka lacks. DescribeConfigs leaves it out of other
	// topics, so that their settings can be copied to Kafka.
	ListedOnlyIfSet bool
	// aliases are other broker names for it, in order of precedence.
	aliases []alias
	// unnamedDefault is set if Kafka gives BrokerName no default, so that the
	// default is not listed among the setting's synonyms.
	unnamedDefault bool
	kind
}

// alias is another name for a setting. A value given under it is multiplied by scale.
type alias struct {
	name  string
	scale int64
}

// row is a setting and the way to put its value in a T.
type row[T Topic | Broker | Transactions | Groups | ShareState] struct {
	*Setting
	store func(*T, value)
}

// Origin is one place that gives a setting a value.
type Origin struct {
	// Layer is an index into the broker layers, OverrideLayer or DefaultLayer.
	Layer int
	// Text is in the unit of Name, which may be an alias; Value is in the setting's own.
	Name, Text, Value string
}

// The layers that are not a broker's. The first is a topic's or a group's own.
const (
	OverrideLayer = -1
	DefaultLayer  = -2
)

// Origins lists each valid value that the layers give the setting, ending with
// the default. The first is the one in force.
func (s *Setting) Origins(overrides map[string]string, broker ...map[string]string) []Origin {
	last := Origin{Layer: DefaultLayer, Text: s.Default, Value: s.Default}
	if !s.unnamedDefault {
		last.Name = cmp.Or(s.BrokerName, s.GroupName)
	}
	return append(s.given(overrides, broker), last)
}

// given is [Setting.Origins] without the default. It allocates nothing for a setting that is not given.
func (s *Setting) given(overrides map[string]string, broker []map[string]string) (found []Origin) {
	look := func(layer int, in map[string]string, a alias) {
		text, ok := in[a.name]
		if !ok || a.name == "" {
			return
		}
		if v, err := s.parseAs(a, text); err == nil {
			if a.scale == 1 {
				text = v.text
			}
			found = append(found, Origin{Layer: layer, Name: a.name, Text: text, Value: v.text})
		}
	}
	look(OverrideLayer, overrides, alias{s.overrideName(), 1})
	for layer, in := range broker {
		look(layer, in, alias{s.BrokerName, 1})
		for _, a := range s.aliases {
			look(layer, in, a)
		}
	}
	return found
}

// overrideName is the setting's name on a topic or a group, if it has one.
func (s *Setting) overrideName() string { return cmp.Or(s.TopicName, s.GroupName) }

func (s *Setting) resolve(overrides map[string]string, broker []map[string]string) value {
	text := s.Default
	if given := s.given(overrides, broker); len(given) > 0 {
		text = given[0].Value
	}
	v, _ := s.parse(text) // Both are known to parse.
	return v
}

// parseAs parses text that was given under the name a.
func (s *Setting) parseAs(a alias, text string) (value, error) {
	v, err := s.parse(text)
	if err != nil {
		return v, fmt.Errorf("%w%s", err, unitHint(a.name, text))
	}
	if a.scale != 1 && v.number > 0 {
		v.number = saturatingProduct(v.number, a.scale)
		v.text = strconv.FormatInt(v.number, 10)
	}
	return v, nil
}

// All returns every setting: those that a topic has, then those of brokers and of groups.
func All() []*Setting { return all }

var all = func() (list []*Setting) {
	for _, r := range topicTable {
		list = append(list, r.Setting)
	}
	for _, r := range brokerTable {
		list = append(list, r.Setting)
	}
	for _, r := range admissionTable {
		list = append(list, r.Setting)
	}
	for _, r := range transactionTable {
		list = append(list, r.Setting)
	}
	for _, r := range groupTable {
		list = append(list, r.Setting)
		if r.least != nil {
			list = append(list, r.least, r.most)
		}
	}
	for _, r := range groupsTable {
		list = append(list, r.Setting)
	}
	for _, r := range shareStateTable {
		list = append(list, r.Setting)
	}
	return list
}()
