package server

import (
	"io"
	"log/slog"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/burst"
)

func TestWhatLeavesBySendfileIsHeadway(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	consumer, err := net.Dial("tcp", l.Addr().String())
	require.NoError(t, err)
	defer consumer.Close()
	socket, err := l.Accept()
	require.NoError(t, err)
	defer socket.Close()
	go func() {
		for {
			if _, err := io.CopyN(io.Discard, consumer, MinProgressBytes); err != nil {
				return
			}
			_, _ = consumer.Write([]byte{0}) // which carries TCP's acknowledgement
		}
	}()

	s := &Server{ctx: t.Context(), burstLogger: burst.New(slog.New(slog.DiscardHandler))}
	defer s.burstLogger.Close()
	b, c := New0(1), newConn(s, socket, Listener{})
	c.setMemoryBudget(b)
	require.NoError(t, c.out.memory.Grow(MinProgressBytes, false))
	// This waiter starts no timer, so the test decides when the budget looks.
	b.waiters = []*waiter{{claim: &newHolder(t, b, 0).Claim, bytes: MinProgressBytes, result: make(chan error, 1)}}

	for range 2 * EvictionSweeps {
		_, err := socket.Write(make([]byte, MinProgressBytes)) // past the output, as sendfile goes
		require.NoError(t, err)
		_, err = socket.Read(make([]byte, 1))
		require.NoError(t, err)
		b.sweep()
		require.NoError(t, c.connected.Err(), "a consumer that keeps reading was evicted")
	}
	for range EvictionSweeps {
		b.sweep()
	}
	require.Error(t, c.connected.Err())
}
