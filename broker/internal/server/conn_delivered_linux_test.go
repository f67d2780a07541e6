package server

import (
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
	"github.com/brokerkit/brokerkit/internal/burst"
)

func TestWhatLeavesBySendfileIsProgress(t *testing.T) {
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
			if _, err := io.CopyN(io.Discard, consumer, membudget.MinProgressBytes); err != nil {
				return
			}
			_, _ = consumer.Write([]byte{0}) // which carries TCP's acknowledgement
		}
	}()

	// The fake clock stands still while the test uses the socket, so the test decides when sweeps run.
	synctest.Test(t, func(t *testing.T) {
		sweep := func() {
			time.Sleep(membudget.SweepInterval)
			synctest.Wait()
		}
		s := &Server{ctx: t.Context(), burstLogger: burst.New(slog.New(slog.DiscardHandler))}
		defer s.burstLogger.Close()
		b, c := membudget.New(1), newConn(s, socket, Listener{})
		c.setMemoryBudget(b)
		require.NoError(t, c.out.memory.Grow(membudget.MinProgressBytes, false))
		waiter := b.Open(t.Context(), nil, nil).NewClaim()
		go waiter.Grow(membudget.MinProgressBytes, true) //nolint:errcheck // it only stands in the queue

		for range 2 * membudget.EvictionSweeps {
			_, err := socket.Write(make([]byte, membudget.MinProgressBytes)) // past the output, as sendfile goes
			require.NoError(t, err)
			_, err = socket.Read(make([]byte, 1))
			require.NoError(t, err)
			sweep()
			require.NoError(t, c.connected.Err(), "a consumer that keeps reading was evicted")
		}
		for range membudget.EvictionSweeps {
			sweep()
		}
		require.Error(t, c.connected.Err())
	})
}
