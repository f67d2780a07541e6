package zerocopy_test

import (
	"bytes"
	"errors"
	"os"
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
