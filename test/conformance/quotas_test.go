package conformance

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

type (
	quotaOp     = kmsg.AlterClientQuotasRequestEntryOp
	quotaEntry  = kmsg.AlterClientQuotasRequestEntry
	quotaFilter = kmsg.DescribeClientQuotasRequestComponent
)

// quotasOf returns an entry for an entity such as "user=ann,client-id". A type alone is its default.
func quotasOf(entity string, ops ...quotaOp) quotaEntry {
	entry := quotaEntry{Ops: ops}
	for part := range strings.FieldsFuncSeq(entity, func(r rune) bool { return r == ',' }) {
		named := kmsg.AlterClientQuotasRequestEntryEntity{Type: part}
		if nameType, name, ok := strings.Cut(part, "="); ok {
			named = kmsg.AlterClientQuotasRequestEntryEntity{Type: nameType, Name: &name}
		}
		entry.Entity = append(entry.Entity, named)
	}
	return entry
}

func alterQuotas(entries ...quotaEntry) *kmsg.AlterClientQuotasRequest {
	return &kmsg.AlterClientQuotasRequest{Entries: entries}
}

func describeQuotas(strict bool, filters ...quotaFilter) *kmsg.DescribeClientQuotasRequest {
	return &kmsg.DescribeClientQuotasRequest{Strict: strict, Components: filters}
}

func exactly(nameType, name string) quotaFilter {
	return quotaFilter{EntityType: nameType, Match: &name}
}

func produceRate(value float64) quotaOp { return quotaOp{Key: "producer_byte_rate", Value: value} }

func TestAlterClientQuotas(t *testing.T) {
	compare(t, kmsg.AlterClientQuotas, func(s *session) {
		ann := s.name("ann é/*")
		user := "user=" + ann
		try := func(label, entity string, ops ...quotaOp) { ask(s, label, alterQuotas(quotasOf(entity, ops...))) }
		code := func(entity string, ops ...quotaOp) int16 {
			req := alterQuotas(quotasOf(entity, ops...))
			req.ValidateOnly = true
			return call(s, req).Entries[0].ErrorCode
		}
		ask(s, "nothing", alterQuotas())
		try("every kind", user, produceRate(1024), quotaOp{Key: "consumer_byte_rate", Value: 2048},
			quotaOp{Key: "request_percentage", Value: 12.5}, quotaOp{Key: "controller_mutation_rate", Value: 0.5})
		try("a removal", user, quotaOp{Key: "consumer_byte_rate", Remove: true})
		try("removing what is unknown", user, quotaOp{Key: "unknown", Remove: true})
		try("no change", user)
		s.note("only validated", errorName(code(user, produceRate(1))))
		for _, value := range []float64{0, -1, 1.5, 1e19} {
			try("a bad value", user, quotaOp{Key: "request_percentage", Value: 1}, produceRate(value))
		}
		try("not a number", user, quotaOp{Key: "request_percentage", Value: math.NaN()})
		try("an unknown key", user, quotaOp{Key: "unknown", Value: 1})
		try("an address's key", user, quotaOp{Key: "connection_creation_rate", Value: 1})
		try("a key twice", user, produceRate(1), produceRate(2))
		try("no entity", "", produceRate(1))
		try("an empty name", "user=", produceRate(1))
		try("an unknown type", "group=g", produceRate(1))
		try("an address with a user", user+",ip=127.0.0.9", quotaOp{Key: "connection_creation_rate", Value: 1})
		try("a user's key for an address", "ip=127.0.0.9", produceRate(1))
		try("a fraction of a connection", "ip=127.0.0.9", quotaOp{Key: "connection_creation_rate", Value: 1.5})
		try("too many connections", "ip=127.0.0.9", quotaOp{Key: "connection_creation_rate", Value: 1 << 31})
		twice := "user=" + s.name("twice")
		ask(s, "an entity twice", alterQuotas(quotasOf(twice, produceRate(1)), quotasOf(twice, produceRate(2))))
		s.settle()
		ask(s, "what was stored", describeQuotas(true, exactly("user", ann)))

		s.codesDiffer("Quotas", code("ip=localhost", quotaOp{Key: "connection_creation_rate", Value: 1}), nil, kerr.InvalidRequest)
		s.codesDiffer("Quotas", code("user=<default>", produceRate(1)), nil, kerr.InvalidRequest)
	})
}

func TestDescribeClientQuotas(t *testing.T) {
	compare(t, kmsg.DescribeClientQuotas, func(s *session) {
		ann, app := s.name("ann"), s.name("app")
		ip := []string{"127.0.0.10", "127.0.0.11"}[s.versionOf(kmsg.DescribeClientQuotas)]
		for _, result := range call(s, alterQuotas(
			quotasOf("user="+ann, produceRate(1)),
			quotasOf("user="+ann+",client-id="+app, produceRate(2)),
			quotasOf("user="+ann+",client-id", produceRate(3)),
			quotasOf("user,client-id="+app, produceRate(4)),
			quotasOf("client-id="+app, produceRate(5)),
			quotasOf("ip="+ip, quotaOp{Key: "connection_creation_rate", Value: 6}),
		)).Entries {
			s.requireOK(result.ErrorCode)
		}
		s.settle()
		isOthers := func(e kmsg.DescribeClientQuotasResponseEntry) bool {
			return !slices.ContainsFunc(e.Entity, func(part kmsg.DescribeClientQuotasResponseEntryEntity) bool {
				return part.Name != nil && slices.Contains([]string{ann, app}, *part.Name)
			})
		}
		byDefault := func(nameType string) quotaFilter {
			return quotaFilter{EntityType: nameType, MatchType: kmsg.QuotasMatchTypeDefault}
		}
		anyOf := func(nameType string) quotaFilter {
			return quotaFilter{EntityType: nameType, MatchType: kmsg.QuotasMatchTypeAny}
		}
		for _, filters := range [][]quotaFilter{
			nil,
			{exactly("user", ann)},
			{exactly("user", "<default>")},
			{exactly("client-id", app)},
			{byDefault("user")},
			{anyOf("user")},
			{exactly("user", ann), byDefault("client-id")},
			{anyOf("user"), exactly("client-id", app)},
			{anyOf("user"), anyOf("client-id")},
		} {
			for _, strict := range []bool{false, true} {
				resp := call(s, describeQuotas(strict, filters...))
				resp.Entries = slices.DeleteFunc(resp.Entries, isOthers)
				s.record("a filter", resp)
			}
		}
		ask(s, "an address", describeQuotas(true, exactly("ip", ip)))
		ask(s, "an empty type", describeQuotas(false, anyOf("")))
		ask(s, "an unknown type", describeQuotas(false, anyOf("group")))
		ask(s, "a type twice", describeQuotas(false, anyOf("user"), byDefault("user")))
		ask(s, "an address with a user", describeQuotas(false, anyOf("user"), anyOf("ip")))
		ask(s, "an exact match with no name", describeQuotas(false, quotaFilter{EntityType: "user"}))
		ask(s, "a default with a name", describeQuotas(false, quotaFilter{EntityType: "user", MatchType: kmsg.QuotasMatchTypeDefault, Match: &ann}))
		ask(s, "an unknown way to match", describeQuotas(false, quotaFilter{EntityType: "user", MatchType: 3}))
	})
}
