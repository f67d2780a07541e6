package sharestatecore

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAListInPagesMergesAsOneSliceDoes(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 3))
	var list rangeList
	var want []Range
	var start int64
	mostPages := 0
	for range 200 {
		var written []Range
		for range rng.IntN(50) {
			first := start + rng.Int64N(12_000)
			r := Range{First: first, Last: first + rng.Int64N(4), Deliveries: int16(rng.IntN(3))}
			switch n := rng.IntN(1000); {
			case n == 0: // it covers whole pages
				r = Range{First: first, Last: first + rng.Int64N(1000), State: Acknowledged}
			case n < 50: // it lies under others, from one page into the next
				r = Range{First: first, Last: first + rng.Int64N(1000)}
			}
			written = append(written, r)
		}
		start += rng.Int64N(40)
		before, was := list, want
		list = list.merge(written, start)
		want = overlay(want, disjoint(written), start)
		require.True(t, slices.Equal(want, list.all()))
		require.True(t, slices.Equal(was, before.all()), "the earlier list has changed")
		require.Len(t, want, list.count)
		require.Equal(t, rangeList{}.merge(want, start).completed, list.completed)
		for i, p := range list.pages {
			require.True(t, len(p.ranges) <= maxPageRanges && (len(p.ranges) >= minPageRanges || i == len(list.pages)-1))
		}
		mostPages = max(mostPages, len(list.pages))
	}
	require.Greater(t, mostPages, 5)
}
