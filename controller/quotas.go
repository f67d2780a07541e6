package controller

import (
	"cmp"
	"context"
	"iter"
	"maps"
	"net/netip"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
)

// QuotaChange changes some of an entity's quotas, all or none. Those not named stay as they are.
type QuotaChange struct {
	Entity brokerkit.QuotaEntity
	Set    brokerkit.Quotas
	Remove []brokerkit.QuotaKind
}

// AlterQuotas makes each change that it can, and returns an error or nil for each. It needs
// format 2. The controller only stores quotas: enforcing them is up to each broker.
func (n *Node) AlterQuotas(ctx context.Context, changes []QuotaChange, opts AdminOptions) ([]error, error) {
	if err := n.Ready(ctx); err != nil {
		return nil, err
	}
	// Each change is checked before it is sent: JSON cannot carry every name or number, and a
	// controller of format 1 may not know the operation.
	req := request{Op: opAlterQuotas, ValidateOnly: opts.ValidateOnly}
	errs := make([]error, len(changes))
	for i, change := range changes {
		if addr, err := netip.ParseAddr(change.Entity.IP); err == nil {
			change.Entity.IP = addr.Unmap().WithZone("").String()
		}
		errs[i] = cmp.Or(controllercore.RefuseQuotas(n.Metadata().Format), controllercore.CheckQuotaChange(controllercore.QuotaChange(change)))
		if errs[i] == nil {
			req.Quotas = append(req.Quotas, controllercore.QuotaChange(change))
		}
	}
	if len(req.Quotas) == 0 {
		return errs, nil
	}
	r, err := n.adminCall(ctx, req)
	if err != nil {
		return nil, err
	}
	for i := range errs {
		if errs[i] == nil {
			errs[i] = r.Outcomes[0].Refusal.Err()
			r.Outcomes = r.Outcomes[1:]
		}
	}
	return errs, nil
}

// HasQuotas reports whether any quota is set.
func (m *Metadata) HasQuotas() bool { return len(m.image.Quotas) > 0 }

// Quotas returns those that are set for exactly this entity, without any defaults.
func (m *Metadata) Quotas(e brokerkit.QuotaEntity) brokerkit.Quotas { return m.image.Quotas[e] }

// AllQuotas yields each entity that has quotas, in no order.
func (m *Metadata) AllQuotas() iter.Seq2[brokerkit.QuotaEntity, brokerkit.Quotas] {
	return maps.All(m.image.Quotas)
}
