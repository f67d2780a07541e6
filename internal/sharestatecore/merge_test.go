package sharestatecore

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func randomRanges(rng *rand.Rand, from int64) (ranges []Range) {
	states := []RecordState{Available, Available, Acknowledged, Archiving, Archived}
	for range rng.IntN(6) {
		first := from + rng.Int64N(30)
		ranges = append(ranges, Range{first, first + rng.Int64N(8), states[rng.IntN(len(states))], int16(rng.IntN(3)), int16(rng.IntN(2)), rng.Int64N(2)})
	}
	return ranges
}

// mergeEachOffset is Merge, one offset at a time.
func mergeEachOffset(writes []WriteRequest) State {
	state := State{StartOffset: NoOffset}
	rank := func(r Range) int {
		return map[RecordState]int{Archiving: 1000, Acknowledged: 2000, Archived: 2002}[r.State] + 100*int(r.Refunds) + 10*int(r.Deliveries) + int(r.RetryAtMs)
	}
	var all []Range
	for _, w := range writes {
		state.StartOffset = max(state.StartOffset, w.StartOffset)
		all = append(all, w.Ranges...)
	}
	for offset := max(state.StartOffset, 0); offset < 40; offset++ {
		covering := slices.DeleteFunc(slices.Clone(all), func(r Range) bool { return offset < r.First || offset > r.Last })
		if len(covering) == 0 {
			continue
		}
		best := slices.MaxFunc(covering, func(a, b Range) int { return rank(a) - rank(b) })
		if n := len(state.Ranges); n > 0 && state.Ranges[n-1].Last == offset-1 && rank(state.Ranges[n-1]) == rank(best) {
			state.Ranges[n-1].Last++
		} else {
			state.Ranges = append(state.Ranges, Range{offset, offset, best.State, best.Deliveries, best.Refunds, best.RetryAtMs})
		}
	}
	return state
}

func TestWritesGiveOneResultInAnyOrderAndHoweverOftenRepeated(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	for range 1000 {
		writes := make([]WriteRequest, 1+rng.IntN(4))
		for i := range writes {
			writes[i] = WriteRequest{StartOffset: rng.Int64N(12) - 1, Ranges: randomRanges(rng, 0)}
		}
		want := mergeEachOffset(writes)
		writes = append(writes, writes[0])
		rng.Shuffle(len(writes), func(i, j int) { writes[i], writes[j] = writes[j], writes[i] })
		state := State{StartOffset: NoOffset}
		for _, w := range writes {
			state = Merge(state, w)
		}
		require.Equal(t, want, state, "%+v", writes)
	}
}

func TestAKeyIsParsedFromItsText(t *testing.T) {
	key := Key{Group: "a:b", TopicID: [16]byte{1}, Partition: 7}
	require.Equal(t, "a:b:AQAAAAAAAAAAAAAAAAAAAA:7", key.String())
	parsed, err := ParseKey(key.String())
	require.NoError(t, err)
	require.Equal(t, key, parsed)
	for _, text := range []string{"", "g", "g:1", ":AQAAAAAAAAAAAAAAAAAAAA:7", "g:AQ:7", "g:AQAAAAAAAAAAAAAAAAAAAA:x", "g:AQAAAAAAAAAAAAAAAAAAAA:-1"} {
		_, err := ParseKey(text)
		require.ErrorIs(t, err, ErrInvalid, text)
	}
}
