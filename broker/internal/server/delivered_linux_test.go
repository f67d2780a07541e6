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
			if _, err := io.CopyN(io.Discard, consumer, paceBytes); err != nil {
				return
			}
			_, _ = consumer.Write([]byte{0}) // which carries TCP's acknowledgement
		}
	}()

	s := &Server{ctx: t.Context(), bursts: burst.New(slog.New(slog.DiscardHandler))}
	defer s.bursts.Close()
	b, c := newBudget(1), newConn(s, socket, Listener{})
	c.bankWith(b)
	require.NoError(t, c.out.memory.grow(paceBytes, false))
	// This waiter starts no timer, so the test decides when the budget looks.
	b.waiting = []*want{{claim: &newTenant(t, b, 0).claim, bytes: paceBytes, answer: make(chan error, 1)}}

	for range 2 * evictionSweeps {
		_, err := socket.Write(make([]byte, paceBytes)) // past the output, as sendfile goes
		require.NoError(t, err)
		_, err = socket.Read(make([]byte, 1))
		require.NoError(t, err)
		b.sweep()
		require.NoError(t, c.connected.Err(), "a consumer that keeps reading was evicted")
	}
	for range evictionSweeps {
		b.sweep()
	}
	require.Error(t, c.connected.Err())
}
