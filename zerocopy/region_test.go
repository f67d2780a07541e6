package zerocopy_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"io/fs"
	"math"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/zerocopy"
)

func TestASliceIsPartOfItsRegionAndSharesItsLifetime(t *testing.T) {
	f, data := randomFile(t, 100)
	region := zerocopy.FileRegion(f, 10, 50)
	slice := region.Slice(5, 45)
	got, err := slice.AppendTo(nil)
	require.NoError(t, err)
	assert.Equal(t, data[15:60], got)
	assert.Panics(t, func() { region.Slice(5, 46) })
	assert.Panics(t, func() { region.Slice(-1, 1) })

	slice.Close()
	_, err = region.AppendTo(nil)
	assert.ErrorIs(t, err, fs.ErrClosed)
}

func TestRegionTakesTheBestPathItsConnectionAllows(t *testing.T) {
	const off, n = 1001, 3 << 20
	f, data := randomFile(t, 4<<20)
	copied := zerocopy.Sent{Copied: n}
	for name, c := range map[string]struct {
		pair func(*testing.T) (near, far net.Conn)
		want zerocopy.Sent
	}{
		"tcp": {func(t *testing.T) (_, _ net.Conn) { return tcpPair(t) }, overSocket(n, 0)},
		"unix": {func(t *testing.T) (_, _ net.Conn) {
			t.Chdir(t.TempDir()) // The full path may be too long for a socket.
			return connect(t, "unix", filepath.Join(".", "socket"))
		}, overSocket(n, 0)},
		"memory": {func(*testing.T) (_, _ net.Conn) { return net.Pipe() }, copied},
		"tls":    {tlsPair, copied},
		"wrapped": {func(t *testing.T) (_, _ net.Conn) {
			near, far := tcpPair(t)
			return struct{ net.Conn }{near}, far
		}, copied},
	} {
		t.Run(name, func(t *testing.T) {
			near, far := c.pair(t)
			got := drain(far)
			sent, err := zerocopy.FileRegion(f, off, n).Send(near)
			require.NoError(t, err)
			require.NoError(t, near.Close())
			require.Equal(t, c.want, sent)
			require.True(t, bytes.Equal(data[off:off+n], <-got))
		})
	}
}

func tlsPair(t *testing.T) (near, far net.Conn) {
	t.Helper()
	certified := httptest.NewTLSServer(nil)
	certified.Close()
	near, far = tcpPair(t)
	return tls.Server(near, certified.TLS), tls.Client(far, &tls.Config{InsecureSkipVerify: true})
}

func TestConcurrentSendsShareOneFile(t *testing.T) {
	const n = 1 << 20
	f, data := randomFile(t, 2*n)
	_, err := f.Seek(5, io.SeekStart)
	require.NoError(t, err)
	var wg sync.WaitGroup
	for i := range int64(8) {
		near, far := tcpPair(t)
		wg.Go(func() {
			got, off := drain(far), i*100_003
			sent, err := zerocopy.FileRegion(f, off, n).Send(near)
			assert.NoError(t, errors.Join(err, near.Close()))
			assert.Equal(t, overSocket(n, 0), sent)
			assert.True(t, bytes.Equal(data[off:off+n], <-got))
		})
	}
	wg.Wait()
	position, err := f.Seek(0, io.SeekCurrent)
	require.NoError(t, err)
	require.EqualValues(t, 5, position)
}

// stalledSend starts a send that cannot finish until far is read, and returns
// once its first byte has been.
func stalledSend(t *testing.T) (f *os.File, near, far net.Conn, result func() (int64, error)) {
	t.Helper()
	const size = 256 << 20
	f, _ = randomFile(t, 0)
	require.NoError(t, f.Truncate(size))
	near, far = tcpPair(t)
	var n int64
	done := make(chan error, 1)
	go func() {
		var err error
		n, err = zerocopy.FileRegion(f, 0, size).WriteTo(near)
		done <- err
	}()
	_, err := far.Read(make([]byte, 1))
	require.NoError(t, err)
	return f, near, far, func() (int64, error) { err := <-done; return n, err }
}

func TestDeadlineEndsASendAndTheCountIsExact(t *testing.T) {
	_, near, far, result := stalledSend(t)
	require.NoError(t, near.SetWriteDeadline(time.Now()))
	n, err := result()
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, near.Close())
	require.EqualValues(t, n-1, len(<-drain(far)))
}

func TestClosingTheConnectionEndsASend(t *testing.T) {
	_, near, _, result := stalledSend(t)
	require.NoError(t, near.Close())
	_, err := result()
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestPeerLeavingEndsASend(t *testing.T) {
	_, _, far, result := stalledSend(t)
	require.NoError(t, far.Close())
	_, err := result()
	require.Error(t, err)
}

func TestFileShrinkingDuringASendIsAnError(t *testing.T) {
	f, _, far, result := stalledSend(t)
	require.NoError(t, f.Truncate(10))
	drain(far)
	_, err := result()
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
}

func TestFileClosingDuringASendIsAnError(t *testing.T) {
	f, _, far, result := stalledSend(t)
	require.NoError(t, f.Close())
	drain(far)
	_, err := result()
	require.ErrorIs(t, err, os.ErrClosed)
}

func TestSourceIsHeldOnlyWhileInUse(t *testing.T) {
	src, closes := &lender{file: bytes.NewReader([]byte("0123456789"))}, 0
	r := zerocopy.NewRegion(src, 2, 3, func() { closes++ })
	require.Zero(t, src.loans)

	got, err := r.AppendTo([]byte(">"))
	require.NoError(t, err)
	require.Equal(t, ">234", string(got))
	_, err = r.WriteTo(writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe }))
	require.ErrorIs(t, err, io.ErrClosedPipe)
	require.Equal(t, []int{2, 0, 0}, []int{src.loans, src.held, closes})

	duplicate := r
	r.Close()
	duplicate.Close()
	require.Equal(t, 1, closes)
	_, err = duplicate.AppendTo(nil)
	require.ErrorIs(t, err, fs.ErrClosed)
}

func TestSourceWithoutADescriptorIsCopied(t *testing.T) {
	data := bytes.Repeat([]byte("abcdefg"), 100_000)
	near, far := tcpPair(t)
	got := drain(far)
	sent, err := zerocopy.NewRegion(&lender{file: bytes.NewReader(data)}, 0, int64(len(data)), nil).Send(near)
	require.NoError(t, errors.Join(err, near.Close()))
	require.Equal(t, zerocopy.Sent{Copied: int64(len(data))}, sent)
	require.True(t, bytes.Equal(data, <-got))
}

func TestBadRegionsGiveErrors(t *testing.T) {
	f, _ := randomFile(t, 10)
	gone := errors.New("gone")
	for _, c := range []struct {
		region zerocopy.Region
		want   error
	}{
		{zerocopy.FileRegion(f, 5, 6), io.ErrUnexpectedEOF},
		{zerocopy.FileRegion(f, -1, 2), fs.ErrInvalid},
		{zerocopy.FileRegion(f, 0, -2), fs.ErrInvalid},
		{zerocopy.FileRegion(f, math.MaxInt64, 2), fs.ErrInvalid},
		{zerocopy.FileRegion(nil, 0, 2), fs.ErrInvalid},
		{zerocopy.NewRegion(&lender{err: gone}, 0, 1, nil), gone},
		{zerocopy.Region{}, nil},
	} {
		n, err := c.region.WriteTo(io.Discard)
		require.ErrorIs(t, err, c.want)
		require.Zero(t, n)
		got, err := c.region.AppendTo([]byte("kept"))
		require.ErrorIs(t, err, c.want)
		require.Equal(t, "kept", string(got))
		c.region.Close()
	}
}
