package traffic

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// passes makes a run long enough to measure without making the partition larger.
const passes = 8

// A backlog is a cached partition that holds many copies of a batch.
type backlog struct {
	batch   record.Batch
	batches int
}

func newBacklog(b *testing.B, size int) backlog {
	total := 256 << 20
	if testing.Short() {
		total = 4 << 20
	}
	return backlog{fullBatch(b, size), total / batchBytes}
}

// contender fills a topic, and returns a consumer that reads it one Fetch at a time.
func (l backlog) contender(b *testing.B, s side) measure.Contender {
	t := s.newTopic(b, layout{partitions: 1, replicas: 1, synced: false})
	b.Cleanup(t.remove)
	producer := t.connect(b, 0, l.batch)
	defer producer.Close()
	for range l.batches {
		require.NoError(b, errors.Join(producer.sendProduce(), producer.awaitAck()))
	}
	return func(b *testing.B) measure.Sample {
		c := t.connect(b, 0, nil)
		defer c.Close()
		cpu, began := t.cpu(), time.Now()
		size := 0
		for range passes {
			require.NoError(b, c.read(int64(l.batches)*int64(l.batch.Count()), func(got record.Batch) error {
				size += len(got)
				return nil
			}))
		}
		elapsed, cpu := time.Since(began), t.cpu()-cpu
		require.Equal(b, passes*l.batches*len(l.batch), size)
		return measure.Sample{megabytes: float64(size) / 1e6 / elapsed.Seconds(), cpuPerGB: cpu.Seconds() / (float64(size) / 1e9)}
	}
}

// sendfileLoop sends a file of the same batches over loopback, with no requests.
func (l backlog) sendfileLoop(b *testing.B) measure.Contender {
	f, err := os.Create(filepath.Join(b.TempDir(), "batches"))
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, f.Close()) })
	for range l.batches {
		_, err := f.Write(l.batch)
		require.NoError(b, err)
	}
	return func(b *testing.B) measure.Sample {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		defer listener.Close()
		sent := make(chan error, 1)
		go func() { sent <- sendPasses(listener, f) }()
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(b, err)
		defer conn.Close()
		buffer, size, began := make([]byte, fetchBytes), 0, time.Now()
		for err == nil {
			var n int
			n, err = io.ReadFull(conn, buffer)
			size += n
		}
		elapsed := time.Since(began)
		require.NoError(b, <-sent)
		require.Equal(b, passes*l.batches*len(l.batch), size)
		return measure.Sample{megabytes: float64(size) / 1e6 / elapsed.Seconds()}
	}
}

func sendPasses(listener net.Listener, f *os.File) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	for range passes {
		if _, err := f.Seek(0, io.SeekStart); err != nil {
			return err
		}
		if _, err := conn.(*net.TCPConn).ReadFrom(f); err != nil { // which is a loop of sendfile
			return err
		}
	}
	return nil
}

func BenchmarkConsume(b *testing.B) {
	all := startSides(b, 1)
	eachSize(b, "", func(b *testing.B, size int, label string) {
		l := newBacklog(b, size)
		all.compareWith(b, "Consume, "+label, func(s side) measure.Contender { return l.contender(b, s) }, l.sendfileLoop(b),
			measure.Metric{Unit: megabytes, Target: 1.1},
			measure.Metric{Unit: megabytes, Target: 0.85, Against: measure.Bare},
			measure.Metric{Unit: cpuPerGB, Cost: true})
	})
}
