package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/settings"
)

// SetGroupSettings overrides settings of a consumer group or a share group, all or none. They have
// Kafka's names, such as share.auto.offset.reset. An empty value removes an override, and those
// not named stay as they are. The group need not exist, and the settings outlast it.
//
// If a setting is unknown or its value is refused, the error matches [controller.ErrInvalidSetting].
func (b *Broker) SetGroupSettings(ctx context.Context, group string, values map[string]string) error {
	if group == "" {
		return fmt.Errorf("broker: change a group's settings: %w: no group is named", controller.ErrInvalidRequest)
	}
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	change := controller.SettingsChange{Group: group}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		edit := controller.Edit{Op: controller.EditSet, Name: name, Value: values[name]}
		if edit.Value == "" && settings.IsGroupSetting(name) {
			edit.Op = controller.EditDelete
		}
		change.Edits = append(change.Edits, edit)
	}
	results, err := b.node.AlterSettings(ctx, []controller.SettingsChange{change}, controller.AdminOptions{})
	if err == nil {
		err = results[0]
	} else {
		err = cmp.Or(context.Cause(ctx), err)
	}
	if err != nil {
		return fmt.Errorf("broker: change the settings of group %q: %w", group, err)
	}
	return nil
}

// GroupSettings returns a copy of a group's overrides, as this broker knows them.
func (b *Broker) GroupSettings(group string) map[string]string {
	return maps.Clone(b.node.Metadata().GroupSettings(group))
}
