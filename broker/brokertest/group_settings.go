package brokertest

import (
	"context"
	"fmt"
)

// SetGroupSettings is [broker.Broker.SetGroupSettings], and returns once every connected broker
// has the settings. Give a share group share.auto.offset.reset=earliest before its first member
// joins, or it skips the records that are already there.
func (c *Cluster) SetGroupSettings(group string, values map[string]string) {
	c.helper()()
	b := c.controllerBroker()
	c.do("change a group's settings", func(ctx context.Context) error { return b.SetGroupSettings(ctx, group, values) })
	c.await(fmt.Sprintf("the settings of group %q to reach every broker", group), func(context.Context) error {
		_, brokers, err := c.connectedBrokers()
		for id, b := range brokers {
			known := b.GroupSettings(group)
			for name, value := range values {
				if known[name] != value {
					return fmt.Errorf("broker %d has %s=%q", id, name, known[name])
				}
			}
		}
		return err
	})
}
