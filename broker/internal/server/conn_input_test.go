package server

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
)

// ragged returns its bytes in reads of random lengths.
type ragged struct {
	io.Reader
	random *rand.Rand
}

func (r ragged) Read(p []byte) (int, error) {
	return r.Reader.Read(p[:min(len(p), 1+r.random.IntN(1<<r.random.IntN(22)))])
}

func newInput(t *testing.T, from io.Reader, limit int64) *input {
	return &input{from: from, memory: membudget.New(limit).Open(t.Context(), nil, nil).NewClaim()}
}

func TestInputReturnsFramesOfAnySizeHoweverTheyArrive(t *testing.T) {
	sent := make([]byte, 24<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		in := newInput(t, ragged{bytes.NewReader(sent), random}, int64(seed%2)) // with no limit, and always past it
		for rest := sent; len(rest) > 0; {
			n := min(len(rest), 1+random.IntN(1<<random.IntN(24)))
			got, err := in.take(n)
			require.NoError(t, err)
			require.True(t, bytes.Equal(rest[:n], got), "seed %d, %d bytes before the end", seed, len(rest))
			rest = rest[n:]
		}
		_, err := in.peek(4)
		require.ErrorIs(t, err, io.EOF)
		require.Nil(t, in.pooled, "an idle connection holds no lent memory")
		require.Zero(t, in.memory.Size())
	}
}

func TestInputDoesNotTrustALargeSize(t *testing.T) {
	in := newInput(t, bytes.NewReader(make([]byte, idleBufferSize/2-1)), 0)
	_, err := in.peek(1 << 20)
	require.ErrorIs(t, err, io.EOF)
	require.Nil(t, in.pooled)
	require.Zero(t, in.memory.Size())

	for _, arrived := range []int{idleBufferSize, 5 << 20} {
		in := newInput(t, bytes.NewReader(make([]byte, arrived)), 0)
		_, err := in.peek(100 << 20)
		require.ErrorIs(t, err, io.EOF)
		require.LessOrEqual(t, cap(*in.pooled), max(maxPooledBytes, 2*arrived))
	}
}
