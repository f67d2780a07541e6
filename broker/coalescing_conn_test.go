package broker

import (
	"bytes"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestCoalescingConnJoinsSmallWritesAndKeepsTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe() // a read gets no more than one write
		conn := newCoalescingConn(ours)
		defer conn.Close()
		large := bytes.Repeat([]byte("L"), maxCoalescedBytes)
		go func() {
			for _, p := range [][]byte{[]byte("a"), []byte("b"), []byte("c"), large, []byte("d")} {
				_, _ = conn.Write(p) // the reader finds what is missing
				time.Sleep(time.Millisecond)
			}
		}()
		time.Sleep(time.Second)
		buf := make([]byte, 2*maxCoalescedBytes)
		for _, want := range []string{"a", "bc", string(large), "d"} {
			n, err := theirs.Read(buf)
			require.NoError(t, err)
			require.Equal(t, want, string(buf[:n]))
		}
		time.Sleep(time.Second)
	})
}

func TestCoalescingConnClosesWhenAFlushFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, _ := net.Pipe()
		conn := newCoalescingConn(ours)
		require.NoError(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
		_, err := conn.Write([]byte("never read"))
		require.NoError(t, err)
		_, err = conn.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.ErrClosedPipe)
	})
}
