package controllercore

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"unicode/utf8"
)

// Settings for each group.
//
// A group's overrides belong to its id, so they can be stored before the group exists and they
// outlast it. Every broker holds them all, and is sent those that change. An id may be any text, so
// the key of the record is a hash of it. The mirror has Kafka's name, which is the id escaped; an id
// that is too long for that has no mirror.
const (
	// GroupSettingsFormat is the first format in which every broker knows these settings.
	GroupSettingsFormat = 2
	// MaxGroupsWithSettings counts the groups that have at least one override.
	MaxGroupsWithSettings = 10_000

	maxGroupIDBytes       = 1024
	maxGroupSettingsBytes = 2048
	maxMirrorNameBytes    = 249 // as for a topic
)

type groupSettingsDoc struct {
	Version int               `json:"version"`
	Group   string            `json:"group"`
	Config  map[string]string `json:"config"`
}

func groupSettingsKey(group string) string {
	return fmt.Sprintf("%s/%.16x", groupSettingsStateDir, sha256.Sum256([]byte(group)))
}

// escapeName escapes a name as Kafka does in ZooKeeper, and also the two that are no
// valid key.
func escapeName(name string) string {
	if name == "." || name == ".." {
		return strings.Repeat("%2E", len(name))
	}
	escaped := strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
	return strings.ReplaceAll(escaped, "~", "%7E")
}

func groupMirrorKey(group string) (key string, ok bool) {
	name := escapeName(group)
	return GroupConfigDir + "/" + name, len(name) <= maxMirrorNameBytes
}

// parseGroupMirrorName accepts only what groupMirrorKey gives, so that no two keys name one group.
func parseGroupMirrorName(name string) (string, error) {
	group, err := url.PathUnescape(name)
	if key, ok := groupMirrorKey(group); err != nil || !ok || key != GroupConfigDir+"/"+name {
		return "", fmt.Errorf("it must be named by a group's id in at most %d bytes, with %%XX for each byte but letters, digits, '.', '_' and '-'", maxMirrorNameBytes)
	}
	return group, nil
}

func (c *Core) loadGroupSettings(key string, value []byte) error {
	var doc groupSettingsDoc
	if err := decode(value, stateVersion, &doc); err != nil {
		return err
	}
	if own := groupSettingsKey(doc.Group); key != own {
		return fmt.Errorf("the settings in it belong at %s", own)
	}
	if len(doc.Config) > 0 {
		c.groupSettings[doc.Group] = doc.Config
		c.dirty.groupMirrors[doc.Group] = true
	}
	return nil
}

func (c *Core) alterGroup(change SettingsChange, validateOnly bool) error {
	group := string(change.Group)
	values, err := c.applyEdits(c.groupSettings[group], change)
	if err == nil && change.KeepOverrides {
		err = checkOverridesKept(c.groupSettings[group], values)
	}
	if err == nil {
		err = c.checkGroupSettings(group, values)
	}
	if err == nil && !validateOnly {
		c.setGroupSettings(group, values, alteredByCall)
	}
	return err
}

func checkOverridesKept(before, after map[string]string) error {
	for _, name := range sortedKeys(before) {
		if value, kept := after[name]; !kept || value != before[name] {
			return refusef(ErrInvalidSetting, "the group already has %s=%q", name, before[name])
		}
	}
	return nil
}

func (c *Core) handleGroupSettingsKey(name string, value []byte) error {
	group, err := parseGroupMirrorName(name)
	if err == nil && c.groupSettings[group] != nil {
		c.dirty.groupMirrors[group] = true
	}
	if len(value) == 0 {
		return nil
	}
	if err != nil {
		return err
	}
	values, err := decodeSettings(value)
	if err == nil {
		err = c.checkGroupSettings(group, values)
	}
	if err == nil {
		c.setGroupSettings(group, values, recordOnly)
		c.dirty.groupMirrors[group] = true
	}
	return err
}

// RefuseGroupSettings returns the error for changing a group's settings in a cluster whose format
// is too low, or else nil.
func RefuseGroupSettings(format int) error {
	if format >= GroupSettingsFormat {
		return nil
	}
	return needFormat("changing a group's settings", GroupSettingsFormat, format)
}

func (c *Core) checkGroupSettings(group string, values map[string]string) error {
	if err := RefuseGroupSettings(c.cfg.Format); err != nil {
		return err
	}
	if len(group) > maxGroupIDBytes || !utf8.ValidString(group) {
		return refusef(ErrInvalidRequest, "a group that has settings needs an id in UTF-8, of at most %d bytes", maxGroupIDBytes)
	}
	if size := len(encodeSettings(values)); size > maxGroupSettingsBytes {
		return refusef(ErrInvalidSetting, "the group's settings take %d bytes, and the limit is %d", size, maxGroupSettingsBytes)
	}
	if err := c.staticGroupSettings.Check(values); err != nil {
		return refusef(ErrInvalidSetting, "%v", err)
	}
	if len(values) > 0 && c.groupSettings[group] == nil && len(c.groupSettings) >= MaxGroupsWithSettings {
		return refusef(ErrLimit, "%d groups have settings of their own, which is the limit: remove those of groups that are gone", MaxGroupsWithSettings)
	}
	return nil
}

func (c *Core) setGroupSettings(group string, values map[string]string, how recordChange) {
	if maps.Equal(c.groupSettings[group], values) {
		return
	}
	if len(values) == 0 {
		delete(c.groupSettings, group)
	} else {
		c.groupSettings[group] = values
	}
	c.dirty.groupSettings[group] = max(c.dirty.groupSettings[group], how)
}

// groupMirror returns the value of a group's mirror, which is nil if it has no overrides.
func (c *Core) groupMirror(group string) []byte {
	if values := c.groupSettings[group]; values != nil {
		return encodeSettings(values)
	}
	return nil
}

func (c *Core) flushGroupSettings(s *Step) {
	for _, group := range sortedKeys(c.dirty.groupSettings) {
		writes := []Write{{Key: groupSettingsKey(group)}}
		if values := c.groupSettings[group]; values != nil {
			writes[0].Value = encode(groupSettingsDoc{stateVersion, group, values})
		}
		if key, ok := groupMirrorKey(group); ok && c.dirty.groupSettings[group] == alteredByCall {
			mirror := c.groupMirror(group)
			c.recordOperatorKey(key, mirror)
			writes = append(writes, Write{key, mirror})
		}
		s.write(writes...)
	}
}

// groupSettingsChanges returns [Delta.GroupSettings].
func (c *Core) groupSettingsChanges(full bool) map[string]map[string]string {
	if full {
		return withChanges(nil, c.groupSettings, isEmpty)
	}
	if len(c.dirty.groupSettings) == 0 {
		return nil
	}
	changes := make(map[string]map[string]string, len(c.dirty.groupSettings))
	for group := range c.dirty.groupSettings {
		changes[group] = c.groupSettings[group]
	}
	return changes
}

func isEmpty(values map[string]string) bool { return len(values) == 0 }
