package zerocopy_test

import (
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/zerocopy"
)

// randomFile returns an open file and its contents.
func randomFile(t testing.TB, size int) (*os.File, []byte) {
	t.Helper()
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It cannot fail.
	f, err := os.Create(filepath.Join(t.TempDir(), "data"))
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	_, err = f.Write(data)
	require.NoError(t, err)
	return f, data
}

func connect(t testing.TB, network, address string) (near, far net.Conn) {
	t.Helper()
	l, err := net.Listen(network, address)
	require.NoError(t, err)
	defer l.Close()
	near, err = net.Dial(network, l.Addr().String())
	require.NoError(t, err)
	far, err = l.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

// tcpPair returns a connection whose send buffer is so small that any large
// write is cut short many times.
func tcpPair(t testing.TB) (near, far net.Conn) {
	t.Helper()
	near, far = connect(t, "tcp", "127.0.0.1:0")
	require.NoError(t, near.(*net.TCPConn).SetWriteBuffer(128<<10))
	return near, far
}

// drain reads r to its end in the background.
func drain(r io.Reader) <-chan []byte {
	got := make(chan []byte, 1)
	go func() {
		data, _ := io.ReadAll(r) // A failure shows as missing bytes.
		got <- data
	}()
	return got
}

// overSocket is what Send should report for regions of those total lengths.
func overSocket(large, small int64) zerocopy.Sent {
	if runtime.GOOS != "linux" {
		return zerocopy.Sent{Copied: large + small}
	}
	return zerocopy.Sent{Sendfile: large, Copied: small}
}

// lender is a Source that counts its loans.
type lender struct {
	file        io.ReaderAt
	err         error
	loans, held int
}

func (l *lender) Acquire() (io.ReaderAt, func(), error) {
	if l.err != nil {
		return nil, nil, l.err
	}
	l.loans++
	l.held++
	return l.file, func() { l.held-- }, nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
