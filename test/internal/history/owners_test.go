package history

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func owns(client string) Event    { return Event{Kind: Owned, Log: "t", Client: client} }
func revokes(client string) Event { return Event{Kind: Revoked, Log: "t", Client: client} }

func isRevoking(client string) Event {
	return Event{Kind: Owned, Log: "t", Client: client, Revoking: true}
}

func TestOwners(t *testing.T) {
	owned := func(events ...Event) story { return given(Policy{Owned: true}, append(events, empty)...) }
	afterHealing := func(e Event) story {
		return given(Policy{Owned: true}, owns("a"), healed, e, sent("p", "a"), acked(0, "a"), final(0, "a"))
	}
	checkAll(t, map[string]story{
		"handed over":                        owned(owns("a"), isRevoking("a"), revokes("a"), owns("b"), owns("b")),
		"handed over and back":               owned(owns("a"), revokes("a"), owns("b"), revokes("b"), owns("a")),
		"the first is never heard again":     owned(owns("a"), owns("a"), owns("b"), owns("b")),
		"the first's last answer is late":    owned(owns("a"), owns("b"), began(1500*time.Millisecond, owns("a"))),
		"the first's only answer is late":    owned(owns("b"), began(time.Millisecond, owns("a")), owns("b")),
		"owned after healing":                afterHealing(owns("a")),
		"the first is heard again":           owned(owns("a"), owns("b"), owns("a")).finds(TwoOwners),
		"assigned before it is given up":     owned(owns("a"), owns("b"), isRevoking("a"), revokes("a")).finds(TwoOwners),
		"both go on":                         owned(owns("a"), owns("b"), owns("a"), owns("b")).finds(TwoOwners),
		"nobody is assigned it":              afterHealing(revokes("a")).finds(Unowned),
		"its owner only has to give it up":   afterHealing(isRevoking("a")).finds(Unowned),
		"its owner asked before the healing": afterHealing(began(time.Second, owns("a"))).finds(Unowned),
	})
}

func TestAFaultCountsOnlyBetweenTwoHeartbeatsOfAnOwner(t *testing.T) {
	v := given(plain, fault, owns("a"), fault, fault, owns("a"), fault, revokes("a"), owns("a"), fault, empty).verdict(t)
	require.Equal(t, 2, v.FaultsWhileOwned)
}
