package zerocopy_test

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/zerocopy"
)

func TestAnyMixOfBytesAndRegionsArrivesInOrder(t *testing.T) {
	f, data := randomFile(t, 1<<20)
	sizes := []int64{0, 1, 100, zerocopy.MinSendfile - 1, zerocopy.MinSendfile, 256 << 10, 300_001}
	rng := rand.New(rand.NewPCG(1, 2))
	var m zerocopy.Message
	for range 30 {
		var want []byte
		var large, small int64
		for range rng.IntN(12) {
			off, n := rng.Int64N(500_000), sizes[rng.IntN(len(sizes))]
			want = append(want, data[off:off+n]...)
			if rng.IntN(2) == 0 {
				m.AddBytes(data[off : off+n])
				continue
			}
			m.AddRegion(zerocopy.FileRegion(f, off, n))
			if n >= zerocopy.MinSendfile {
				large += n
			} else {
				small += n
			}
		}
		require.EqualValues(t, len(want), m.Len())

		near, far := tcpPair(t)
		got := drain(far)
		sent, err := m.Send(near)
		require.NoError(t, errors.Join(err, near.Close()))
		require.Equal(t, overSocket(large, small), sent)
		require.True(t, bytes.Equal(want, <-got))

		var copied bytes.Buffer
		sent, err = m.Send(&copied)
		require.NoError(t, err)
		require.Equal(t, zerocopy.Sent{Copied: large + small}, sent)
		require.True(t, bytes.Equal(want, copied.Bytes()))
		m.Reset()
	}
}

func TestSmallPartsShareOneWrite(t *testing.T) {
	f, _ := randomFile(t, 1000)
	var m zerocopy.Message
	for range 100 {
		m.AddBytes([]byte("header"))
		m.AddRegion(zerocopy.FileRegion(f, 0, 1000))
	}
	m.AddBytes([]byte("trailer"))
	var writes []int64
	_, err := m.Send(writerFunc(func(p []byte) (int, error) {
		writes = append(writes, int64(len(p)))
		return len(p), nil
	}))
	require.NoError(t, err)
	require.Equal(t, []int64{m.Len()}, writes)
}

func TestWriterThatStopsShortIsAnError(t *testing.T) {
	var m zerocopy.Message
	m.AddBytes([]byte("abc"))
	_, err := m.Send(writerFunc(func([]byte) (int, error) { return 1, nil }))
	require.ErrorIs(t, err, io.ErrShortWrite)
}

func TestMessageOwnsItsParts(t *testing.T) {
	src, closes := &lender{file: bytes.NewReader([]byte("region"))}, 0
	var frame, body zerocopy.Message
	scratch := []byte("<")
	body.AddBytes(scratch)
	body.AddRegion(zerocopy.NewRegion(src, 0, 6, func() { closes++ }))
	body.AddRegion(zerocopy.NewRegion(src, 0, 0, func() { closes++ }))
	scratch[0] = '>'
	body.AddBytes(scratch)

	frame.AddBytes([]byte("8:"))
	frame.AddMessage(&body)
	require.Zero(t, body.Len())
	body.Reset()
	require.Zero(t, closes)

	var out bytes.Buffer
	_, err := frame.Send(&out)
	require.NoError(t, err)
	require.Equal(t, "8:<region>", out.String())
	require.EqualValues(t, 10, frame.Len())
	frame.Reset()
	require.Equal(t, 2, closes)
	require.Zero(t, frame.Len())
}

func TestSendAllocatesOnlyHandlesToDescriptors(t *testing.T) {
	f, _ := randomFile(t, zerocopy.MinSendfile)
	near, far := connect(t, "tcp", "127.0.0.1:0")
	var m zerocopy.Message
	m.AddBytes([]byte("header"))
	m.AddRegion(zerocopy.FileRegion(f, 0, zerocopy.MinSendfile))
	m.AddRegion(zerocopy.FileRegion(f, 0, 100))
	received := make([]byte, m.Len())
	var sendErr, readErr error
	fewest := math.Inf(1) // The race detector empties pools at random.
	for range 30 {
		fewest = min(fewest, testing.AllocsPerRun(1, func() {
			_, sendErr = m.Send(near)
			_, readErr = io.ReadFull(far, received)
		}))
	}
	require.NoError(t, errors.Join(sendErr, readErr))
	require.LessOrEqual(t, fewest, 2.0)
}
