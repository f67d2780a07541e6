package server

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/quotawire"
)

// AlterClientQuotas, versions 0 and 1.
//
// It has the controller set and remove quotas.
//
//   - KIP-546: the request.
//   - KIP-612: addresses.
var alterClientQuotasAPI = api{
	key:        kmsg.AlterClientQuotas.Int16(),
	minVersion: 0,
	maxVersion: 1,
	layout:     schema.ParseLayout("[ [ s s ] [ s 9 ] ] 1"),
	access:     checkedByHandler,
	serve:      handle((*Server).alterClientQuotas),
}

// alterClientQuotas checks the client's rights itself, since a refusal repeats each entity.
func (s *Server) alterClientQuotas(ctx context.Context, from caller, req *kmsg.AlterClientQuotasRequest, resp *kmsg.AlterClientQuotasResponse) {
	ctx, cancel := context.WithTimeout(ctx, defaultAdminTimeout)
	defer cancel()
	denied := s.require(ctx, from, brokerkit.OpAlterConfigs, clusterResource)
	parsed := make([]controller.QuotaChange, len(req.Entries))
	refusals := make([]error, len(req.Entries))
	mentions := map[brokerkit.QuotaEntity]int{}
	for i, entry := range req.Entries {
		parsed[i], refusals[i] = quotaChange(entry)
		mentions[parsed[i].Entity]++
	}
	var changes adminBatch[controller.QuotaChange]
	for i, change := range parsed {
		if refusals[i] == nil && mentions[change.Entity] > 1 {
			refusals[i] = refuse(kerr.InvalidRequest, "the request names %s more than once", change.Entity)
		}
		changes.add(change, cmp.Or(denied, refusals[i]))
	}
	answered := map[brokerkit.QuotaEntity]bool{}
	for i, err := range changes.outcomes(s.Node.AlterQuotas(ctx, changes.items, controller.AdminOptions{ValidateOnly: req.ValidateOnly})) {
		entity := parsed[i].Entity
		if answered[entity] && entity != (brokerkit.QuotaEntity{}) {
			continue
		}
		answered[entity] = true
		var result kmsg.AlterClientQuotasResponseEntry
		result.ErrorCode, result.ErrorMessage = s.errorCodeAndMessage(err)
		for _, part := range req.Entries[i].Entity {
			result.Entity = append(result.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		resp.Entries = append(resp.Entries, result)
	}
}

// quotaChange converts an entry. The change has no entity if that is the entry's fault.
func quotaChange(entry kmsg.AlterClientQuotasRequestEntry) (controller.QuotaChange, error) {
	var parts []quotawire.Part
	for _, part := range entry.Entity {
		parts = append(parts, quotawire.Part{Type: part.Type, Name: part.Name})
	}
	entity, err := quotawire.Entity(parts)
	if err != nil {
		return controller.QuotaChange{}, refuse(kerr.InvalidRequest, "%v", err)
	}
	change := controller.QuotaChange{Entity: entity, Set: brokerkit.Quotas{}}
	seen := map[string]bool{}
	for _, op := range entry.Ops {
		switch kind := brokerkit.QuotaKind(op.Key); {
		case seen[op.Key]:
			return change, refuse(kerr.InvalidRequest, "the request changes %q more than once", op.Key)
		case op.Remove:
			change.Remove = append(change.Remove, kind)
		default:
			change.Set[kind] = op.Value
		}
		seen[op.Key] = true
	}
	return change, nil
}
