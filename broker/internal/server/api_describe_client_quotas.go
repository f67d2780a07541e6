package server

import (
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/broker/internal/schema"
	"github.com/brokerkit/brokerkit/internal/quotawire"
)

// DescribeClientQuotas, versions 0 and 1.
//
// It lists the quotas of the entities that match a filter.
//
//   - KIP-546: the request.
//   - KIP-612: addresses.
var describeClientQuotasAPI = api{
	key:          kmsg.DescribeClientQuotas.Int16(),
	minVersion:   0,
	maxVersion:   1,
	layout:       schema.ParseLayout("[ s 1 s ] 1"),
	requestNeeds: onCluster(brokerkit.OpDescribeConfigs),
	neverWaits:   true,
	serve:        handle((*Server).describeClientQuotas),
}

func (s *Server) describeClientQuotas(_ context.Context, from caller, req *kmsg.DescribeClientQuotasRequest, resp *kmsg.DescribeClientQuotasResponse) {
	if err := checkQuotaFilter(req.Components); err != nil {
		resp.ErrorCode, resp.ErrorMessage = s.errorCodeAndMessage(err)
		return
	}
	md := s.Node.Metadata()
	var matching []brokerkit.QuotaEntity
	for e, quotas := range md.AllQuotas() {
		if !matchesQuotaFilter(e, req) {
			continue
		}
		if !from.memory.Spend(entryCost*int64(1+len(quotas)) + textCost(len(e.User)+len(e.ClientID)+len(e.IP))) {
			return
		}
		matching = append(matching, e)
	}
	slices.SortFunc(matching, brokerkit.QuotaEntity.Compare)
	resp.Entries = make([]kmsg.DescribeClientQuotasResponseEntry, len(matching))
	for i, e := range matching {
		entry, quotas := &resp.Entries[i], md.Quotas(e)
		for _, part := range quotawire.Parts(e) {
			entry.Entity = append(entry.Entity, kmsg.DescribeClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
		}
		for _, kind := range slices.Sorted(maps.Keys(quotas)) {
			entry.Values = append(entry.Values, kmsg.DescribeClientQuotasResponseEntryValue{Key: string(kind), Value: quotas[kind]})
		}
	}
}

func checkQuotaFilter(components []kmsg.DescribeClientQuotasRequestComponent) error {
	seen := map[string]bool{}
	for _, c := range components {
		switch {
		case c.EntityType == "" || seen[c.EntityType]:
			return refuse(kerr.InvalidRequest, "a filter must name each type of entity at most once, and none that is empty")
		case quotawire.Field(new(brokerkit.QuotaEntity), c.EntityType) == nil:
			return refuse(kerr.UnsupportedVersion, "%v", quotawire.ErrUnknownType(c.EntityType))
		case c.MatchType < kmsg.QuotasMatchTypeExact || c.MatchType > kmsg.QuotasMatchTypeAny:
			return refuse(kerr.InvalidRequest, "%d is not a way to match", c.MatchType)
		case (c.MatchType == kmsg.QuotasMatchTypeExact) != (c.Match != nil):
			return refuse(kerr.InvalidRequest, "an exact match needs a name, and the others take none")
		}
		seen[c.EntityType] = true
	}
	if seen[quotawire.IP] && len(seen) > 1 {
		return refuse(kerr.InvalidRequest, "a filter on addresses cannot name users or client ids too")
	}
	return nil
}

func matchesQuotaFilter(e brokerkit.QuotaEntity, req *kmsg.DescribeClientQuotasRequest) bool {
	for _, c := range req.Components {
		name := *quotawire.Field(&e, c.EntityType)
		wanted := textOf(c.Match)
		if addr, err := netip.ParseAddr(wanted); err == nil && c.EntityType == quotawire.IP {
			wanted = usualAddr(addr).String()
		}
		switch {
		case name == "",
			c.MatchType == kmsg.QuotasMatchTypeDefault && name != brokerkit.QuotaDefault,
			c.MatchType == kmsg.QuotasMatchTypeExact && (name != wanted || name == brokerkit.QuotaDefault):
			return false
		}
	}
	return !req.Strict || len(quotawire.Parts(e)) == len(req.Components)
}
