package zerocopy_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/zerocopy"
)

// unsendable reads from memory, but its descriptor is one that sendfile refuses.
type unsendable struct {
	*bytes.Reader
	syscall.Conn
}

func TestFileThatTheKernelCannotSendIsCopied(t *testing.T) {
	dir, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer dir.Close()
	data := bytes.Repeat([]byte("abcdefg"), 10_000)
	var m zerocopy.Message
	m.AddBytes([]byte("header"))
	m.AddRegion(zerocopy.NewRegion(&lender{file: unsendable{bytes.NewReader(data), dir}}, 0, int64(len(data)), nil))

	near, far := tcpPair(t)
	got := drain(far)
	sent, err := m.Send(near)
	require.NoError(t, errors.Join(err, near.Close()))
	require.Equal(t, zerocopy.Sent{Copied: int64(len(data))}, sent)
	require.True(t, bytes.Equal(append([]byte("header"), data...), <-got))
}

func TestSendsThatWaitInSendfileHoldLittleMemory(t *testing.T) {
	const waiting, size = 12, 1 << 20
	f, _ := randomFile(t, size)
	heap := func() int64 {
		runtime.GC() // Two collections empty every pool.
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	var sends sync.WaitGroup
	defer sends.Wait()
	for range waiting {
		near, far := connect(t, "tcp", "127.0.0.1:0")
		defer near.Close()
		require.NoError(t, near.(*net.TCPConn).SetWriteBuffer(4<<10))
		sends.Go(func() {
			var m zerocopy.Message
			m.AddRegion(zerocopy.FileRegion(f, 0, 10<<10)) // which is copied
			m.AddRegion(zerocopy.FileRegion(f, 0, size))
			_, _ = m.Send(near) // It ends when the connection closes.
		})
		_, err := io.ReadFull(far, make([]byte, 10<<10+1))
		require.NoError(t, err)
		heap() // so that the next send borrows another buffer
	}
	require.Less(t, heap()-before, int64(waiting*32<<10))
}
