package controllercore

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// maxSettingsBytes bounds one topic's or broker's overrides as they are stored,
// so that a topic's record and mirrors fit in one transaction of any store.
const maxSettingsBytes = 100 << 10

// SettingsChange changes the settings of one topic, group or broker, all or none.
type SettingsChange struct {
	Topic     string
	ForBroker bool
	Broker    brokerkit.BrokerID
	Replace   bool
	Edits     []Edit
	// Group is not a string, because JSON would alter one that is not UTF-8.
	Group         []byte `json:",omitempty"`
	KeepOverrides bool   `json:",omitempty"`
}

// Edit changes one setting.
type Edit struct {
	Op          EditOp
	Name, Value string
}

// EditOp is a way to change a setting.
type EditOp int8

// The ways, numbered as in Kafka.
const (
	EditSet EditOp = iota
	EditDelete
	EditAppend
	EditSubtract
)

// settingsDoc is Kafka's document under /config, and ours under /state/settings.
type settingsDoc struct {
	Version int               `json:"version"`
	Config  map[string]string `json:"config"`
}

func encodeSettings(values map[string]string) []byte {
	if values == nil {
		values = map[string]string{}
	}
	return encode(settingsDoc{Version: 1, Config: values})
}

func decodeSettings(value []byte) (map[string]string, error) {
	var doc settingsDoc
	if err := decode(value, 1, &doc); err != nil {
		return nil, err
	}
	if doc.Config == nil {
		return nil, errors.New(`it has no "config"`)
	}
	return doc.Config, nil
}

// settingsLayers returns the broker settings in force on the controller, most specific first.
func (c *Core) settingsLayers() []map[string]string {
	return []map[string]string{c.settings[c.cfg.ID], c.settings[AllBrokers], c.cfg.Settings}
}

// topicSettings resolves a topic's settings. Unclean elections are off until a restore is
// confirmed.
func (c *Core) topicSettings(t *topic) settings.Topic {
	resolved := settings.ForTopic(t.Settings, c.settingsLayers()...)
	resolved.UncleanElection = resolved.UncleanElection && c.restore == nil
	return resolved
}

// AlterSettings makes each change that it can.
func (c *Core) AlterSettings(now time.Time, changes []SettingsChange, validateOnly bool) []error {
	subject := func(change SettingsChange) string {
		switch {
		case change.ForBroker:
			return "broker " + brokerName(change.Broker)
		case len(change.Group) > 0:
			return fmt.Sprintf("group %q", change.Group)
		}
		return "topic " + change.Topic
	}
	mentions := map[string]int{}
	for _, change := range changes {
		mentions[subject(change)]++
	}
	errs := make([]error, len(changes))
	for i, change := range changes {
		switch {
		case mentions[subject(change)] > 1:
			errs[i] = refusef(ErrInvalidRequest, "the request names %s more than once", subject(change))
		case change.ForBroker:
			errs[i] = c.alterBroker(now, change, validateOnly)
		case len(change.Group) > 0:
			errs[i] = c.alterGroup(change, validateOnly)
		default:
			errs[i] = c.alterTopic(now, change, validateOnly)
		}
	}
	return errs
}

func (c *Core) alterTopic(now time.Time, change SettingsChange, validateOnly bool) error {
	t := c.topics[change.Topic]
	if t == nil {
		return unknownTopic(change.Topic)
	}
	values, err := c.applyEdits(t.Settings, change)
	if err == nil {
		err = c.checkTopicSettings(t.name, t.Settings, values)
	}
	if err == nil && !validateOnly {
		c.setTopicSettings(now, t, values, alteredByCall)
	}
	return err
}

func (c *Core) alterBroker(now time.Time, change SettingsChange, validateOnly bool) error {
	if change.Broker < AllBrokers {
		return refusef(ErrInvalidRequest, "%d is not a broker id", change.Broker)
	}
	values, err := c.applyEdits(c.settings[change.Broker], change)
	if err == nil {
		err = c.checkBrokerSettings(values)
	}
	if err == nil && !validateOnly {
		c.setBrokerSettings(now, change.Broker, values, alteredByCall)
	}
	return err
}

func (c *Core) setTopicSettings(now time.Time, t *topic, values map[string]string, how recordChange) {
	if maps.Equal(t.Settings, values) {
		return
	}
	t.Settings = values
	c.dirty.markTopic(t.name, how)
	for _, p := range t.partitions {
		c.applySettings(now, p)
	}
}

func (c *Core) setBrokerSettings(now time.Time, id brokerkit.BrokerID, values map[string]string, how recordChange) {
	if maps.Equal(c.settings[id], values) {
		return
	}
	c.settings[id] = values
	c.dirty.settings[id] = max(c.dirty.settings[id], how)
	for p := range c.allPartitions {
		c.applySettings(now, p)
	}
}

// applySettings acts on a change that may have allowed an unclean election, or made an ISR large enough.
func (c *Core) applySettings(now time.Time, p *partition) {
	if p.Leader == brokerkit.NoBroker || len(p.ELR) > 0 {
		c.reevaluate(now, p, settingsChanged)
	}
}

// applyEdits returns a copy of current with the change's edits made.
func (c *Core) applyEdits(current map[string]string, change SettingsChange) (map[string]string, error) {
	values := map[string]string{}
	edited := map[string]bool{}
	if !change.Replace {
		maps.Copy(values, current)
	}
	for _, e := range change.Edits {
		if edited[e.Name] {
			return nil, refusef(ErrInvalidRequest, "the request changes %s more than once", e.Name)
		}
		edited[e.Name] = true
		switch e.Op {
		case EditSet:
			values[e.Name] = e.Value
		case EditDelete:
			delete(values, e.Name)
		case EditAppend, EditSubtract:
			if !settings.IsList(e.Name) {
				return nil, refusef(ErrInvalidSetting, "%s is not a list, so nothing can be appended to it or subtracted from it", e.Name)
			}
			if len(e.Value) > maxSettingsBytes {
				return nil, settingsTooLarge(len(e.Value))
			}
			list, overridden := values[e.Name]
			if !overridden {
				list = c.inheritedValue(e.Name)
			}
			values[e.Name] = editList(list, e)
		default:
			return nil, refusef(ErrInvalidRequest, "%d is not a way to change a setting", e.Op)
		}
	}
	return values, nil
}

// inheritedValue returns the value that a setting has where it is not overridden.
func (c *Core) inheritedValue(name string) string {
	for _, s := range settings.All() {
		if s.TopicName == name || s.BrokerName == name {
			return s.Origins(nil, c.settingsLayers()...)[0].Value
		}
	}
	return ""
}

func editList(list string, e Edit) string {
	split := func(text string) []string {
		return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
	}
	items := split(list)
	for _, item := range split(e.Value) {
		switch i := slices.Index(items, item); {
		case e.Op == EditAppend && i < 0:
			items = append(items, item)
		case e.Op == EditSubtract && i >= 0:
			items = slices.Delete(items, i, i+1)
		}
	}
	return strings.Join(items, ",")
}

func (c *Core) checkTopicSettings(name string, current, values map[string]string) error {
	if err := settings.CheckTopic(values); err != nil {
		return refusef(ErrInvalidSetting, "%v", err)
	}
	if err := c.checkTable(name, current, values); err != nil {
		return err
	}
	return checkSettingsSize(values)
}

func (c *Core) checkBrokerSettings(values map[string]string) error {
	if format, name := settings.DynamicFormat(values); c.cfg.Format < format {
		return needFormat("changing "+name+" while brokers run", format, c.cfg.Format)
	}
	switch err := settings.CheckDynamicBroker(values); {
	case errors.Is(err, settings.ErrNotDynamic):
		return refusef(ErrInvalidRequest, "%v", err)
	case err != nil:
		return refusef(ErrInvalidSetting, "%v", err)
	}
	return checkSettingsSize(values)
}

func checkSettingsSize(values map[string]string) error {
	if size := len(encodeSettings(values)); size > maxSettingsBytes {
		return settingsTooLarge(size)
	}
	return nil
}

func settingsTooLarge(size int) error {
	return refusef(ErrInvalidSetting, "the settings take %d bytes, and the limit is %d", size, maxSettingsBytes)
}
