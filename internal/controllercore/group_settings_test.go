package controllercore

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const startEarliest = "share.auto.offset.reset=earliest"

func newGroupSettingsRig(t *testing.T) *rig {
	r := newRig(t, 2)
	r.cfg.Format = GroupSettingsFormat
	r.failOver(1)
	return r
}

func groupReplacement(group string, settings ...string) SettingsChange {
	change := SettingsChange{Group: []byte(group), Replace: true}
	for name, value := range pairs(settings...) {
		change.Edits = append(change.Edits, Edit{Name: name, Value: value})
	}
	return change
}

func (r *rig) replaceGroupSettings(group string, settings ...string) error {
	r.t.Helper()
	err := r.AlterSettings(r.now, []SettingsChange{groupReplacement(group, settings...)}, false)[0]
	r.flush()
	return err
}

func (r *rig) childrenOf(dir string) (names []string) {
	for _, key := range sortedKeys(r.store) {
		if path.Dir(key) == dir {
			names = append(names, path.Base(key))
		}
	}
	return names
}

func TestAnyTextIsAGroupWithSettingsOfItsOwn(t *testing.T) {
	r := newGroupSettingsRig(t)
	groups := []string{".", "..", "%2E", "../a b", "a+b*~", "é\x00", strings.Repeat("/", maxGroupIDBytes)}
	want := map[string]map[string]string{}
	for i, group := range groups {
		setting := fmt.Sprint("share.delivery.count.limit=", i+2)
		require.NoError(t, r.replaceGroupSettings(group, setting))
		want[group] = pairs(setting)
	}
	require.Equal(t, want, r.stream.Image().GroupSettings)
	require.ElementsMatch(t, []string{"%2E", "%2E%2E", "%252E", "..%2Fa%20b", "a%2Bb%2A%7E", "%C3%A9%00"}, r.childrenOf(GroupConfigDir))
	r.failOver(2)
	require.Equal(t, want, r.stream.Image().GroupSettings)

	for _, group := range groups {
		require.NoError(t, r.replaceGroupSettings(group))
	}
	require.Empty(t, r.stream.Image().GroupSettings)
	require.Empty(t, r.childrenOf(GroupConfigDir))
	require.Empty(t, r.childrenOf(groupSettingsStateDir))
	require.NotContains(t, r.logged.String(), "refused")
}

func TestAGroupsSettingsAreWrittenByHand(t *testing.T) {
	const key, doc = "/config/groups/a%20b", `{"version":1,"config":{"share.auto.offset.reset":"earliest"}}`
	r := newGroupSettingsRig(t)
	r.byHand(key, doc)
	require.Equal(t, pairs(startEarliest), r.stream.Image().GroupSettings["a b"])

	image := r.stream.Image()
	r.byHand(key, `{"version":1,"config":{"share.auto.offset.reset":"never"}}`)
	require.Contains(t, r.logged.String(), "must be earliest")
	require.Equal(t, doc, string(r.store[key]), "it is put back")
	r.byHand("/config/groups/a b", doc)
	require.Contains(t, r.logged.String(), "%XX for each byte")
	require.Same(t, image, r.stream.Image())

	r.byHand(key, `{"version":1,"config":{}}`)
	require.NotContains(t, r.store, key)
	r.failOver(2)
	require.Empty(t, r.stream.Image().GroupSettings)
}

func TestGroupSettingsHaveLimits(t *testing.T) {
	r := newGroupSettingsRig(t)
	require.ErrorIs(t, r.replaceGroupSettings("\xff", startEarliest), ErrInvalidRequest)
	require.ErrorIs(t, r.replaceGroupSettings(strings.Repeat("g", maxGroupIDBytes+1), startEarliest), ErrInvalidRequest)
	require.ErrorContains(t, r.replaceGroupSettings("g", startEarliest+strings.Repeat(" ", maxGroupSettingsBytes)), "the limit is 2048")

	changes := make([]SettingsChange, MaxGroupsWithSettings+1)
	for i := range changes {
		changes[i] = groupReplacement(fmt.Sprint(i), startEarliest)
	}
	errs := r.AlterSettings(r.now, changes, false)
	require.NoError(t, errs[MaxGroupsWithSettings-1])
	require.ErrorIs(t, errs[MaxGroupsWithSettings], ErrLimit)
	errs = r.AlterSettings(r.now, []SettingsChange{
		groupReplacement("0", "share.isolation.level=read_committed"), groupReplacement("1"), groupReplacement("new", startEarliest),
	}, false)
	require.Equal(t, []error{nil, nil, nil}, errs, "at the limit, settings can be changed, and removed to make room")
}

func TestFormatOneStoresNoGroupSettings(t *testing.T) {
	r := newRig(t, 1)
	r.cfg.Format = 1
	r.failOver(1)
	require.ErrorContains(t, r.replaceGroupSettings("g", startEarliest), "brokerkit store format raise STORE 2")
	r.byHand("/config/groups/g", `{"version":1,"config":{"share.auto.offset.reset":"earliest"}}`)
	require.Empty(t, r.childrenOf(groupSettingsStateDir))
}
