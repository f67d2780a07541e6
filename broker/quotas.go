package broker

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
)

// SetQuotas sets quotas of a user, a client id or an address on every broker, all or none. Zero
// removes a quota, and those not named stay as they are.
//
// Quotas do not apply to the broker's own calls, or to clients that connect with [Broker.Dial]. Other
// brokers know those by the cluster's [Identity], and without one take them for any other client.
//
// If the entity or a quota is refused, the error matches [controller.ErrInvalidRequest].
func (b *Broker) SetQuotas(ctx context.Context, entity brokerkit.QuotaEntity, quotas brokerkit.Quotas) error {
	ctx, cancel := b.whileOpen(ctx)
	defer cancel()
	change := controller.QuotaChange{Entity: entity, Set: brokerkit.Quotas{}}
	for kind, value := range quotas {
		if value == 0 {
			change.Remove = append(change.Remove, kind)
		} else {
			change.Set[kind] = value
		}
	}
	results, err := b.node.AlterQuotas(ctx, []controller.QuotaChange{change}, controller.AdminOptions{})
	if err == nil {
		err = results[0]
	} else {
		err = cmp.Or(context.Cause(ctx), err)
	}
	if err != nil {
		return fmt.Errorf("broker: change the quotas of %s: %w", entity, err)
	}
	return nil
}

// Quotas returns a copy of all the quotas that are set, as this broker knows them.
func (b *Broker) Quotas() map[brokerkit.QuotaEntity]brokerkit.Quotas {
	all := map[brokerkit.QuotaEntity]brokerkit.Quotas{}
	for entity, quotas := range b.node.Metadata().AllQuotas() {
		all[entity] = maps.Clone(quotas)
	}
	return all
}
