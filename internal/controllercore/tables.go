package controllercore

import (
	"github.com/brokerkit/brokerkit/internal/settings"
	"github.com/brokerkit/brokerkit/internal/topicname"
)

// TablesFormat is the first format that has tables and conditional writes.
const TablesFormat = 2

// RefuseTables returns [ErrNeedsFormat] if a cluster of that format can have no table.
func RefuseTables(format int) error {
	if format >= TablesFormat {
		return nil
	}
	return needFormat("a table or a conditional write", TablesFormat, format)
}

// checkTable judges the settings that a topic is to have in place of its current ones, which are nil
// for a new topic. A table stays one, and keeps the last record of each key. Its policy must be its
// own, since a broker's default can change.
func (c *Core) checkTable(name string, current, values map[string]string) error {
	if _, named := values[settings.TableEnable]; named {
		if err := RefuseTables(c.cfg.Format); err != nil {
			return err
		}
	}
	isTable := settings.IsTable(values)
	if !isTable && settings.IsTable(current) {
		return refusef(ErrInvalidSetting, "topic %q is a table, so its settings must keep %s=true", name, settings.TableEnable)
	}
	if !isTable {
		return nil
	}
	if topicname.IsInternal(name) {
		return refusef(ErrInvalidSetting, "topic %q belongs to a coordinator, so it cannot be a table", name)
	}
	if own := settings.ForTopic(values); !own.Compact || own.Delete {
		return refusef(ErrInvalidSetting, "topic %q can be a table only with cleanup.policy=compact, without delete", name)
	}
	return nil
}
