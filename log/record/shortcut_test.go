package record

import (
	"math/rand/v2"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTheShortCutAcceptsOnlyWhatTheParserDoesAndReadsTheSame(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 1))
	some := func() []byte {
		if n := []int{-1, 0, 1, 5, 63, 64, 200, 8180, 8192}[rng.IntN(9)]; n >= 0 {
			return make([]byte, n)
		}
		return nil
	}
	parsed := 0
	for range 10_000 {
		recs := make([]Record, 2)
		for i := range recs {
			recs[i] = Record{Key: some(), Value: some(), Time: time.UnixMilli(rng.Int64N(1 << rng.IntN(16)))}
			if rng.IntN(4) == 0 {
				recs[i].Headers = []Header{{Key: "h", Value: some()}}
			}
		}
		data, err := AppendBatch(nil, BatchOptions{}, recs...)
		require.NoError(t, err)
		for range rng.IntN(3) {
			data[HeaderSize+rng.IntN(12)] = []byte{0, 1, 2, 3, 0x80, 0xff, byte(rng.Uint32())}[rng.IntN(7)]
		}
		quick, err := Batch(data[:len(data)-rng.IntN(2)*rng.IntN(len(data)-HeaderSize)]).open(0)
		require.NoError(t, err)
		for slow := quick; ; parsed++ {
			more := slow.nextSlow()
			require.Equal(t, more, quick.next())
			if !more {
				require.Equal(t, slow.err, quick.err)
				break
			}
			require.True(t, reflect.DeepEqual(&slow, &quick))
		}
	}
	require.Greater(t, parsed, 5000)
}
