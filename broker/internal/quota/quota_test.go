package quota

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit"
)

type entity = brokerkit.QuotaEntity

const anyone = brokerkit.QuotaDefault

var t0 = time.Unix(1e9, 0)

func TestTheMostSpecificQuotaOfEachKindApplies(t *testing.T) {
	both, user, client := entity{User: "ann", ClientID: "app"}, entity{User: "ann"}, entity{ClientID: "app"}
	precedence := []struct{ set, group entity }{
		{both, both},
		{entity{User: "ann", ClientID: anyone}, both},
		{user, user},
		{entity{User: anyone, ClientID: "app"}, both},
		{entity{User: anyone, ClientID: anyone}, both},
		{entity{User: anyone}, user},
		{client, client},
		{entity{ClientID: anyone}, client},
	}
	set := map[entity]brokerkit.Quotas{{User: "bob"}: {brokerkit.ProducerByteRate: 100}}
	lookup := func(e entity) brokerkit.Quotas { return set[e] }
	for i, p := range precedence {
		set[p.set] = brokerkit.Quotas{brokerkit.ProducerByteRate: float64(i + 1)}
	}
	set[entity{ClientID: anyone}][brokerkit.RequestPercentage] = 50

	limits, _ := ForClient(lookup, "eve", "")
	require.Equal(t, Limit{brokerkit.ProducerByteRate, entity{User: "eve", ClientID: anyone}, 5, ShortBurst}, limits.Produce, "no id has the default's")
	for i, p := range precedence {
		limits, found := ForClient(lookup, "ann", "app")
		require.True(t, found)
		require.Equal(t, Limit{brokerkit.ProducerByteRate, p.group, float64(i + 1), ShortBurst}, limits.Produce)
		require.Equal(t, Limit{brokerkit.RequestPercentage, client, 0.5, ShortBurst}, limits.Time)
		require.False(t, limits.Fetch.IsSet())
		delete(set, p.set)
	}
	_, found := ForClient(lookup, "ann", "app")
	require.False(t, found)
}

func limitFor(user, clientID string) *Limit {
	return &Limit{brokerkit.ProducerByteRate, entity{User: user, ClientID: clientID}, 100, ShortBurst}
}

func TestADebtIsPaidAtTheRateInForce(t *testing.T) {
	l, limit := NewLedger(), limitFor("ann", "")
	require.Zero(t, l.Charge(t0, limit, 100))
	require.Equal(t, time.Hour, l.Charge(t0, limit, 360_000))
	wait, ok := l.Reserve(t0.Add(time.Minute), limit, 1e9, time.Minute)
	require.False(t, ok)
	require.Equal(t, 59*time.Minute, wait)
	limit.Rate *= 60
	require.Equal(t, 59*time.Second, l.Delay(t0.Add(time.Minute), limit))
	require.Equal(t, time.Second, l.Charge(t0.Add(time.Hour), limit, 2*limit.Rate), "an idle hour saves up one burst")
	require.Equal(t, maxDelay, l.Charge(t0.Add(time.Hour), limit, 1e300))
}

func TestInventedIDsShareABucketAndAreForgotten(t *testing.T) {
	l := NewLedger()
	known := limitFor("eve", "known")
	l.Charge(t0, known, 1)
	for i := range maxBuckets + 1000 {
		l.Charge(t0, limitFor("eve", strconv.Itoa(i)), 50)
	}
	require.Len(t, l.buckets, maxBuckets+1)
	require.Greater(t, l.Delay(t0, limitFor("eve", "another")), time.Minute)
	require.Zero(t, l.Delay(t0, known))
	require.Zero(t, l.Delay(t0, limitFor("ann", "new")), "another user is not held up")

	for i := range maxBuckets + 1000 {
		l.Charge(t0, limitFor(strconv.Itoa(i), ""), 50)
	}
	require.Len(t, l.buckets, 2*maxBuckets+1)

	require.Zero(t, l.Delay(t0.Add(time.Hour), limitFor("eve", "later")))
	require.Len(t, l.buckets, 1)
}
