package bench

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/broker"
	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

const (
	consumedBytes = 256 << 20
	// passes makes a run long enough to measure without making the file larger.
	passes = 4
	// fetchBytes is the default of max.partition.fetch.bytes.
	fetchBytes = 1 << 20
)

// seeded returns a broker with one partition of 16 KiB batches, and its end offset.
func seeded(b *testing.B, dir string, size int) (*broker.Broker, int64) {
	ours, err := broker.Start(b.Context(), broker.Config{Dir: dir, Listen: ":0", Settings: map[string]string{"log.flush.interval.messages": "1000000000"}})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, ours.Close()) })
	batch := make([]broker.Record, 16<<10/size)
	for i := range batch {
		batch[i].Value = make([]byte, size)
	}
	for range consumedBytes / (16 << 10) {
		_, err := ours.Produce(b.Context(), "t", batch...)
		require.NoError(b, err)
	}
	return ours, ours.Stats().Replicas[0].End
}

// fetching reads the partition one Fetch at a time, as a consumer does, and counts
// the records in the batches' headers.
func fetching(addr string, end int64) contender {
	return func(b *testing.B) (megabytes float64, elapsed time.Duration) {
		conn, err := net.Dial("tcp", addr)
		require.NoError(b, err)
		defer conn.Close()
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.PartitionMaxBytes = fetchBytes
		req := kmsg.NewPtrFetchRequest()
		req.Version, req.MinBytes = 11, 1
		req.Topics = []kmsg.FetchRequestTopic{{Topic: "t", Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
		offset, buffer := &req.Topics[0].Partitions[0].FetchOffset, make([]byte, 2*fetchBytes)

		var records int64
		began := time.Now()
		for range passes {
			for *offset = 0; *offset < end; {
				batches, err := fetch(conn, req, buffer)
				require.NoError(b, err)
				for batch, err := range record.Split(batches) {
					if err != nil {
						b.Fatal(err)
					}
					*offset, records = batch.LastOffset()+1, records+int64(batch.Count())
				}
				megabytes += float64(len(batches)) / 1e6
			}
		}
		elapsed = time.Since(began)
		require.Equal(b, passes*end, records)
		return megabytes, elapsed
	}
}

func fetch(conn net.Conn, req *kmsg.FetchRequest, buffer []byte) ([]byte, error) {
	if _, err := conn.Write(wire.Frame(req, 0)); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(conn, buffer[:4]); err != nil {
		return nil, err
	}
	frame := buffer[:binary.BigEndian.Uint32(buffer)]
	if _, err := io.ReadFull(conn, frame); err != nil {
		return nil, err
	}
	resp := req.ResponseKind().(*kmsg.FetchResponse)
	if err := resp.ReadFrom(frame[4:]); err != nil {
		return nil, err
	}
	if result := resp.Topics[0].Partitions[0]; len(result.RecordBatches) > 0 {
		return result.RecordBatches, nil
	}
	return nil, fmt.Errorf("a fetch came back empty: %+v", resp)
}

// streaming sends a file over loopback with nothing but sendfile, and no requests.
func streaming(name string) contender {
	return func(b *testing.B) (megabytes float64, elapsed time.Duration) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(b, err)
		defer listener.Close()
		sent := make(chan error, 1)
		go func() { sent <- sendPasses(listener, name) }()
		conn, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(b, err)
		defer conn.Close()
		buffer, began := make([]byte, fetchBytes), time.Now()
		for err == nil {
			var n int
			n, err = io.ReadFull(conn, buffer)
			megabytes += float64(n) / 1e6
		}
		elapsed = time.Since(began)
		require.NoError(b, <-sent)
		return megabytes, elapsed
	}
}

func sendPasses(listener net.Listener, name string) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	f, err := os.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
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
	for _, size := range []int{100, 1024} {
		b.Run(fmt.Sprintf("bytes=%d", size), func(b *testing.B) {
			dir := b.TempDir()
			ours, end := seeded(b, dir, size)
			rates := race(b, "MB/s", map[string]contender{
				"brokerkit": fetching(ours.Addr(), end),
				"sendfile":  streaming(filepath.Join(dir, "t-0", "00000000000000000000.log")),
			})
			b.ReportMetric(100*rates["brokerkit"]/rates["sendfile"], "%-of-sendfile")
		})
	}
}
