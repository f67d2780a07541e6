package log

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestSearchingAnUnevenIndexFindsWhatAWalkDoes(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 2000 {
		var x index
		var e, floor, next entry
		bound := entry{rng.Int64N(1<<rng.IntN(22)) - 1, rng.Int64N(1 << 20)}
		if rng.IntN(2) == 0 {
			bound.position = noBound
		}
		for range rng.IntN(1 << rng.IntN(9)) {
			e = entry{e.relative + 1 + rng.Int64N(1<<rng.IntN(16)), e.position + 4096}
			x.offsets = be.AppendUint32(be.AppendUint32(x.offsets, uint32(e.relative)), uint32(e.position))
			if e.relative <= bound.relative && e.position <= bound.position {
				floor = e
			} else if next == (entry{}) {
				next = e
			}
		}
		gotFloor, gotNext := x.around(bound)
		require.Equal(t, []entry{floor, next}, []entry{gotFloor, gotNext})
	}
}
