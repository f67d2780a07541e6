package quota

import (
	"cmp"
	"time"

	"github.com/brokerkit/brokerkit"
)

// A Limit is one quota as it applies to one client. The zero value limits nothing.
type Limit struct {
	Kind brokerkit.QuotaKind
	// Group is who shares the bucket. It is the entity that has the quota, with the client's own
	// names in place of defaults.
	Group brokerkit.QuotaEntity
	// Rate is in units a second: bytes, partitions, connections, or seconds of work.
	Rate float64
	// Burst is for how long an idle group saves up its rate.
	Burst time.Duration
}

// IsSet reports whether it limits anything.
func (l *Limit) IsSet() bool { return l.Rate > 0 }

const (
	// ShortBurst is for traffic that is steady, and whose average should show at once.
	ShortBurst = time.Second
	// LongBurst is for work that comes in bunches. It is Kafka's for topic changes.
	LongBurst = 11 * time.Second
)

// Limits holds the quotas that apply to one client.
type Limits struct {
	Produce, Fetch, Time, Mutations Limit
}

// Lookup returns the quotas that are set for exactly one entity.
type Lookup func(brokerkit.QuotaEntity) brokerkit.Quotas

// ForClient finds the quota of each kind that applies to a user's client, and reports whether any
// does. As in Kafka, the most specific entity wins, and a user counts for more than a client id.
func ForClient(lookup Lookup, user, clientID string) (limits Limits, found bool) {
	const anyone = brokerkit.QuotaDefault
	type candidate struct {
		name, own string // as the entity has it, and as the group does
		isNamed   bool
	}
	// The empty id can have no quota of its own, and needs a name by which to have a bucket.
	users := [...]candidate{{user, user, user != ""}, {anyone, user, true}, {isNamed: true}}
	clients := [...]candidate{{clientID, clientID, clientID != ""}, {anyone, cmp.Or(clientID, anyone), true}, {isNamed: true}}
	for _, u := range users {
		for _, c := range clients {
			if !u.isNamed || !c.isNamed {
				continue
			}
			if quotas := lookup(brokerkit.QuotaEntity{User: u.name, ClientID: c.name}); len(quotas) > 0 {
				limits.fill(quotas, brokerkit.QuotaEntity{User: u.own, ClientID: c.own})
				found = true
			}
		}
	}
	return limits, found
}

// fill sets the limits that are not set yet.
func (l *Limits) fill(quotas brokerkit.Quotas, group brokerkit.QuotaEntity) {
	set := func(limit *Limit, kind brokerkit.QuotaKind, unit float64, burst time.Duration) {
		if value, ok := quotas[kind]; ok && !limit.IsSet() {
			*limit = Limit{Kind: kind, Group: group, Rate: value * unit, Burst: burst}
		}
	}
	set(&l.Produce, brokerkit.ProducerByteRate, 1, ShortBurst)
	set(&l.Fetch, brokerkit.ConsumerByteRate, 1, ShortBurst)
	set(&l.Time, brokerkit.RequestPercentage, 0.01, ShortBurst)
	set(&l.Mutations, brokerkit.ControllerMutationRate, 1, LongBurst)
}

// ForAddress returns the quota on new connections from an IP address.
func ForAddress(lookup Lookup, ip string) Limit {
	const kind = brokerkit.ConnectionCreationRate
	own := brokerkit.QuotaEntity{IP: ip}
	rate := cmp.Or(lookup(own)[kind], lookup(brokerkit.QuotaEntity{IP: brokerkit.QuotaDefault})[kind])
	return Limit{Kind: kind, Group: own, Rate: rate, Burst: ShortBurst}
}
