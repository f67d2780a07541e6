package logs

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log"
	"github.com/brokerkit/brokerkit/log/record"
)

// BenchmarkSendingRegions sends cached batches of 16 KiB to a socket as a broker does, up to
// 1 MiB at a time. Only a first read has to verify them.
func BenchmarkSendingRegions(b *testing.B) {
	opts, total := log.Options{SyncRecords: log.SyncNever}, scaled[int64](128<<20)
	encoded, err := record.AppendBatch(nil, record.BatchOptions{}, log.Record{Value: newValues(1, 16<<10)[0]})
	require.NoError(b, err)
	batch, conn := record.Batch(encoded), drainedSocket(b)
	write := func(b *testing.B, l *log.Log) {
		if _, err := l.AppendValidated(batch, 0); err != nil {
			b.Fatal(err)
		}
	}
	openLog := func(b *testing.B, dir string) *log.Log {
		l, err := log.Open(dir, opts)
		require.NoError(b, err)
		return l
	}
	dir := b.TempDir()
	l := openLog(b, dir)
	for l.Size() < total {
		write(b, l)
	}
	size := l.Size()
	require.NoError(b, l.Close())

	b.Run("tail", func(b *testing.B) {
		l := openLog(b, b.TempDir())
		defer l.Close()
		b.SetBytes(int64(len(batch)))
		for b.Loop() {
			from := l.EndOffset()
			write(b, l)
			sendFrom(b, l, from, conn)
		}
	})
	b.Run("again", func(b *testing.B) {
		l := openLog(b, dir)
		defer l.Close()
		sendFrom(b, l, 0, conn)
		b.SetBytes(size)
		for b.Loop() {
			sendFrom(b, l, 0, conn)
		}
	})
	b.Run("first", func(b *testing.B) {
		b.SetBytes(size)
		for b.Loop() {
			l := openLog(b, dir)
			sendFrom(b, l, 0, conn)
			require.NoError(b, l.Close())
		}
	})
}

func sendFrom(b *testing.B, l *log.Log, from int64, conn net.Conn) {
	for end := l.EndOffset(); from < end; {
		region, next, err := l.Read(from, end, 1<<20, true)
		if err == nil {
			_, err = region.Send(conn)
		}
		region.Close()
		if err != nil {
			b.Fatal(err)
		}
		from = next
	}
}

// drainedSocket returns a connection on loopback whose peer reads and drops everything.
func drainedSocket(b *testing.B) net.Conn {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(b, err)
	peer, err := listener.Accept()
	require.NoError(b, err)
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		defer peer.Close()
		buffer := make([]byte, 1<<20)
		_, _ = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{peer}, buffer)
	}()
	b.Cleanup(func() {
		require.NoError(b, conn.Close())
		<-drained
	})
	return conn
}
