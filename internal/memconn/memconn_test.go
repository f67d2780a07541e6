package memconn_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/brokerkit/brokerkit/internal/memconn"
)

func TestBehavesAsANetConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		a, b := memconn.Pipe()
		return a, b, func() { _, _ = a.Close(), b.Close() }, nil
	})
}

func TestWhatWasWrittenOutlivesTheWriter(t *testing.T) {
	a, b := memconn.Pipe()
	_, err := a.Write([]byte("last words"))
	require.NoError(t, err)
	require.NoError(t, a.Close())

	got, err := io.ReadAll(b)
	require.NoError(t, err)
	require.Equal(t, "last words", string(got))
}

func TestAWriterRunsOnlySoFarAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := memconn.Pipe()
		require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Hour)))
		_, err := a.Write(make([]byte, 256<<10))
		require.NoError(t, err)
		n, err := a.Write([]byte{0})
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Zero(t, n)
	})
}

func TestAWriteThatTimesOutCountsWhatWasRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := memconn.Pipe()
		go func() { _, _ = io.ReadFull(b, make([]byte, 1000)) }()
		require.NoError(t, a.SetWriteDeadline(time.Now().Add(time.Hour)))
		n, err := a.Write(make([]byte, 1<<20))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.NoError(t, a.Close())
		rest, err := io.ReadAll(b)
		require.NoError(t, err)
		require.Equal(t, 1000+len(rest), n)
	})
}

func TestADeadlineCanMoveEitherWayDuringARead(t *testing.T) {
	for _, moved := range []time.Duration{time.Minute, 2 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			a, _ := memconn.Pipe()
			began := time.Now()
			require.NoError(t, a.SetReadDeadline(began.Add(time.Hour)))
			time.AfterFunc(time.Second, func() { _ = a.SetReadDeadline(began.Add(moved)) })
			_, err := a.Read(make([]byte, 1))
			require.ErrorIs(t, err, os.ErrDeadlineExceeded)
			require.Equal(t, moved, time.Since(began))
		})
	}
}

func TestBytesArriveInOrderWhateverTheSizes(t *testing.T) {
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	piece := func(rng *rand.Rand, of []byte) []byte { return of[:min(len(of), rng.IntN(1<<rng.IntN(21)))] }
	a, b := memconn.Pipe()
	go func() {
		defer a.Close()
		for rng, rest := rand.New(rand.NewPCG(1, 1)), sent; len(rest) > 0; {
			n, _ := a.Write(piece(rng, rest))
			rest = rest[n:]
		}
	}()
	got := make([]byte, len(sent))
	for rng, rest := rand.New(rand.NewPCG(2, 2)), got; len(rest) > 0; {
		n, err := b.Read(piece(rng, rest))
		require.NoError(t, err)
		rest = rest[n:]
	}
	require.True(t, bytes.Equal(sent, got))
}
