package history

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// share returns an event of client w about the record at an offset.
func share(kind Kind, offset int64, value string, deliveries int16) Event {
	e := Event{Kind: kind, Log: "t", Client: "w", Records: records(offset, value)}
	e.Records[0].Deliveries = deliveries
	return e
}

func shared(p Policy) Policy {
	p.Share = SharePolicy{DeliveryLimit: 2}
	return p
}

// These are about the record a, at offset 0.
var (
	first, second, third   = share(Delivered, 0, "a", 1), share(Delivered, 0, "a", 2), share(Delivered, 0, "a", 3)
	accepting, accepted    = share(Accepting, 0, "a", 1), share(Accepted, 0, "a", 1)
	released, lastReleased = share(Released, 0, "a", 1), share(Released, 0, "a", 2)
	rejected, deadLettered = share(Rejected, 0, "a", 1), share(DeadLettered, 0, "a", 0)
)

// queued tells of a shared log with the one record a.
func queued(p Policy, events ...Event) story {
	return given(shared(p), slices.Concat([]Event{sent("p", "a"), acked(0, "a")}, events, []Event{final(0, "a")})...)
}

func TestDeliveries(t *testing.T) {
	checkAll(t, map[string]story{
		"accepted":                        queued(plain, first, accepting, accepted),
		"an acceptance in doubt":          queued(plain, first, accepting),
		"again after one in doubt":        queued(plain, first, accepting, second, accepting, accepted),
		"a late answer":                   queued(plain, second, accepting, accepted, began(time.Second, first)),
		"a late acceptance is ignored":    queued(plain, first, second, accepting, accepted, deadLettered),
		"the last attempt is repeated":    queued(plain, first, second, second, accepting),
		"released to the limit":           queued(plain, first, released, second, lastReleased, deadLettered),
		"rejected":                        queued(plain, first, rejected, deadLettered, deadLettered),
		"dead-lettered with answers lost": queued(plain, deadLettered),

		"again after acceptance":       queued(plain, first, accepting, accepted, second).finds(Redelivered),
		"again after rejection":        queued(plain, first, rejected, second, deadLettered).finds(Redelivered),
		"never delivered":              queued(plain).finds(Dropped),
		"released and never again":     queued(plain, first, released).finds(Dropped),
		"a count past the limit":       queued(plain, third, accepting).finds(PastLimit),
		"a count that stands still":    queued(plain, first, began(time.Second, first), accepting).finds(Uncounted),
		"again after the last release": queued(plain, second, lastReleased, second, accepting).finds(PastLimit),
		"a count that falls":           queued(plain, second, first, accepting).finds(Uncounted),
		"rejected and missing":         queued(plain, first, accepting, second, rejected).finds(NoDeadLetter),
		"another value delivered":      queued(plain, share(Delivered, 0, "b", 1), accepting).finds(Invented, TwoValues),
		"another value dead-lettered":  queued(plain, share(DeadLettered, 0, "b", 0)).finds(Invented, TwoValues),
		"the start goes back":          queued(plain, accepting, offset(ShareStart, 1), offset(ShareStart, 0)).finds(StartWentBack),
	})
}

func TestOnlyRetentionAndCompactionExcuseAMissingDelivery(t *testing.T) {
	passed := offset(ShareStart, 1)
	replaced := func(p Policy) story {
		return given(shared(p), sent("p", "a1 a2"), acked(0, "a1 a2"), share(Accepting, 1, "a2", 1), final(0, "a1 a2"))
	}
	checkAll(t, map[string]story{
		"expired":               queued(aged, offset(ShareStart, 0), aMinute, passed),
		"replaced":              replaced(compacted),
		"passed while young":    queued(aged, passed, aMinute, passed).finds(Dropped),
		"not compacted":         replaced(plain).finds(Dropped),
		"the latest of its key": queued(compacted).finds(Dropped),
	})
}

func TestDeliveriesOfTransactions(t *testing.T) {
	all, none := finalCommitted("a b -", 3), finalCommitted("- - -", 3)
	acceptingB := share(Accepting, 1, "b", 1)
	checkAll(t, map[string]story{
		"committed":             given(shared(transactional), staged, committing, first, accepting, acceptingB, all),
		"aborted":               given(shared(transactional), staged, aborted, none),
		"aborted and delivered": given(shared(transactional), staged, aborted, first, none).finds(AbortedDelivered),
		"committed and skipped": given(shared(transactional), staged, committing, first, accepting, all).finds(Dropped),
	})
}

func TestAShareGroupMustMakeProgress(t *testing.T) {
	withClients := func(clients ...string) Policy { return Policy{Share: SharePolicy{DeliveryLimit: 2, Clients: clients}} }
	written := []Event{healed, sent("p", "a"), acked(0, "a"), first, accepting, final(0, "a")}
	checkAll(t, map[string]story{
		"accepted":            given(withClients("w"), append(written, accepted)...),
		"never confirmed":     given(withClients(), written...).finds(Stalled),
		"one client is stuck": given(withClients("w", "x"), append(written, accepted)...).finds(Stalled),
	})
}

func TestAFaultCountsOnlyWhileALockIsHeld(t *testing.T) {
	v := queued(plain, fault, first, fault, released, fault, second, fault, accepting).verdict(t)
	require.Equal(t, 1, v.FaultsWhileLocked)
}
