package segment

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSearchingAnUnevenIndexFindsWhatAWalkDoes(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		var x Index
		var e, floor, next IndexEntry
		bound := IndexEntry{rng.Int64N(1<<rng.IntN(22)) - 1, rng.Int64N(1 << 20)}
		if rng.IntN(2) == 0 {
			bound.Position = NoBound
		}
		for range rng.IntN(1 << rng.IntN(9)) {
			e = IndexEntry{e.RelativeOffset + 1 + rng.Int64N(1<<rng.IntN(16)), e.Position + 4096}
			x.Offsets = be.AppendUint32(be.AppendUint32(x.Offsets, uint32(e.RelativeOffset)), uint32(e.Position))
			if e.RelativeOffset <= bound.RelativeOffset && e.Position <= bound.Position {
				floor = e
			} else if next == (IndexEntry{}) {
				next = e
			}
		}
		gotFloor, gotNext := x.Lookup(bound)
		require.Equal(t, []IndexEntry{floor, next}, []IndexEntry{gotFloor, gotNext})
	}
}
