package server

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

// ragged returns its bytes in reads of random lengths.
type ragged struct {
	io.Reader
	random *rand.Rand
}

func (r ragged) Read(p []byte) (int, error) {
	return r.Reader.Read(p[:min(len(p), 1+r.random.IntN(1<<r.random.IntN(22)))])
}

func TestInputReturnsFramesOfAnySizeHoweverTheyArrive(t *testing.T) {
	sent := make([]byte, 24<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		in := &input{from: ragged{bytes.NewReader(sent), random}}
		for rest := sent; len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(24)))
			got, err := in.take(n)
			require.NoError(t, err)
			require.True(t, bytes.Equal(rest[:n], got), "seed %d, %d bytes before the end", seed, len(rest))
			rest = rest[n:]
		}
		_, err := in.peek(4)
		require.ErrorIs(t, err, io.EOF)
		require.Nil(t, in.lent, "an idle connection holds no lent memory")
	}
}

func TestInputDoesNotTrustALargeSize(t *testing.T) {
	for _, arrived := range []int{10, 5 << 20} {
		in := &input{from: bytes.NewReader(make([]byte, arrived))}
		_, err := in.peek(100 << 20)
		require.ErrorIs(t, err, io.EOF)
		require.LessOrEqual(t, cap(*in.lent), max(trustedBytes, 2*arrived))
	}
}
