package assignor

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
)

// contested stands in place of a member's number where the newest claims tie.
const contested int32 = -2

// A claim is what a member says it has, in either of the forms it arrives in.
type claim struct {
	generation int32
	owned      map[string][]int32
	encoded    []byte // a well-formed partition list
}

// ownedClaim returns the claim in a member's subscription.
func ownedClaim(m *Member) claim {
	return claim{generation: max(m.Generation, NoGeneration), owned: m.Owned}
}

// eagerClaim also reads the user data of Kafka's eager sticky strategy, whose
// members own nothing while they join and list there what they had.
func eagerClaim(m *Member) claim {
	if len(m.Owned) == 0 {
		if c, ok := parseStickyData(m.UserData); ok {
			return c
		}
	}
	return ownedClaim(m)
}

// cooperativeClaim also finds the generation of a client whose subscription has
// no field for it (KIP-792). Java's sends it alone as user data, and librdkafka
// sends the user data of the eager strategy.
func cooperativeClaim(m *Member) claim {
	c := ownedClaim(m)
	if c.generation == NoGeneration {
		if len(m.UserData) == 4 {
			c.generation = max((&kbin.Reader{Src: m.UserData}).Int32(), NoGeneration)
		} else if old, ok := parseStickyData(m.UserData); ok {
			c.generation = old.generation
		}
	}
	return c
}

// parseStickyData reads a partition list and, if one follows, a generation.
func parseStickyData(data []byte) (c claim, ok bool) {
	r := kbin.Reader{Src: data}
	scanPartitions(&r, func(string, []byte) {})
	if !r.Ok() {
		return claim{}, false
	}
	c = claim{generation: NoGeneration, encoded: data}
	if len(r.Src) >= 4 {
		c.generation = max(r.Int32(), NoGeneration)
	}
	return c, true
}

// settle returns, for each partition, the member with the newest claim to it,
// or nobody, or contested. That member may no longer subscribe to the topic.
func (l *layout) settle(read func(*Member) claim) []int32 {
	claims := make([]claim, len(l.members))
	newestFirst := make([]int32, len(l.members))
	for m, member := range l.members {
		claims[m], newestFirst[m] = read(member), int32(m)
	}
	slices.SortStableFunc(newestFirst, func(a, b int32) int {
		return cmp.Compare(claims[b].generation, claims[a].generation)
	})

	owners := l.unassigned()
	stake := func(m int32, owners []int32, p int32) {
		if p < 0 || int(p) >= len(owners) {
			return
		}
		if rival := owners[p]; rival == nobody {
			owners[p] = m
		} else if rival >= 0 && rival != m && claims[rival].generation == claims[m].generation {
			owners[p] = contested
		}
	}
	for _, m := range newestFirst {
		for name, partitions := range claims[m].owned {
			if t, ok := l.byName[name]; ok {
				for _, p := range partitions {
					stake(m, l.topics[t].of(owners), p)
				}
			}
		}
		scanPartitions(&kbin.Reader{Src: claims[m].encoded}, func(name string, partitions []byte) {
			if t, ok := l.byName[name]; ok {
				for i := range len(partitions) / 4 {
					stake(m, l.topics[t].of(owners), int32At(partitions, i))
				}
			}
		})
	}
	return owners
}
