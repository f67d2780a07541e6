package traffic

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// passes makes a run long enough to measure without making the partitions larger.
const passes = 20

// A backlog is cached partitions that each hold copies of a batch, and have a consumer.
type backlog struct {
	partitions int
	batch      record.Batch
	batches    int // in each partition
}

func newBacklog(b *testing.B, partitions, size int) backlog {
	total := 96 << 20
	if testing.Short() {
		total = 4 << 20
	}
	return backlog{partitions, fullBatch(b, size), total / partitions / batchBytes}
}

// contender fills a topic, and has consumers that each make one Fetch at a time read it.
// Where pages lie in memory changes the speed, so every run caches its own.
func (l backlog) contender(s side) measure.Contender {
	return func(b *testing.B) measure.Sample {
		t := s.newTopic(b, layout{partitions: l.partitions, replicas: 1})
		defer t.remove()
		var clients []*client
		for p := range l.partitions {
			c := t.connect(b, int32(p), l.batch)
			_, err := c.produceWhile(func(sent int64) bool { return sent < int64(l.batches) }, inFlight)
			require.NoError(b, errors.Join(err, c.Close()))
			clients = append(clients, t.connect(b, int32(p), nil))
		}
		cpu := t.cpu()
		sample := l.time(b, func(partition int) (size int, err error) {
			defer clients[partition].Close()
			for pass := 0; pass < passes && err == nil; pass++ {
				err = clients[partition].read(int64(l.batches)*int64(l.batch.Count()), func(got record.Batch) error {
					size += len(got)
					return nil
				})
			}
			return size, err
		})
		sample[cpuPerGB] = (t.cpu() - cpu).Seconds() / (float64(l.partitions*l.bytesEach()) / 1e9)
		return sample
	}
}

func (l backlog) bytesEach() int { return passes * l.batches * len(l.batch) }

// time runs a consumer for each partition, and checks how much each has read.
func (l backlog) time(b *testing.B, consume func(partition int) (size int, err error)) measure.Sample {
	var running sync.WaitGroup
	sizes, errs := make([]int, l.partitions), make([]error, l.partitions)
	began := time.Now()
	for p := range l.partitions {
		running.Go(func() { sizes[p], errs[p] = consume(p) })
	}
	running.Wait()
	elapsed := time.Since(began)
	require.NoError(b, errors.Join(errs...))
	for _, size := range sizes {
		require.Equal(b, l.bytesEach(), size)
	}
	return measure.Sample{megabytes: float64(l.partitions*l.bytesEach()) / 1e6 / elapsed.Seconds()}
}

// sendfileLoops streams files of the same batches over loopback, and waits for no request.
func (l backlog) sendfileLoops(b *testing.B) measure.Sample {
	files := make([]*os.File, l.partitions)
	for p := range files {
		f, err := os.CreateTemp(b.TempDir(), "")
		require.NoError(b, err)
		defer func() { require.NoError(b, errors.Join(f.Close(), os.Remove(f.Name()))) }()
		for range l.batches {
			_, err := f.Write(l.batch)
			require.NoError(b, err)
		}
		files[p] = f
	}
	return l.time(b, func(partition int) (int, error) { return streamFile(files[partition]) })
}

func streamFile(f *os.File) (size int, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	sent := make(chan error, 1)
	go func() { sent <- sendPasses(listener, f) }()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	for buffer := make([]byte, fetchBytes); err == nil; {
		var n int
		n, err = io.ReadFull(conn, buffer)
		size += n
	}
	return size, <-sent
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

func (all *sides) consume(b *testing.B) {
	const loop = "sendfile loop"
	for i, who := range []string{"one consumer", "four consumers"} {
		partitions := []int{1, 4}[i]
		eachSize(b, fmt.Sprintf("consumers=%d/", partitions), func(b *testing.B, size int, label string) {
			l := newBacklog(b, partitions, size)
			contenders := all.contenders(l.contender)
			contenders[loop] = l.sendfileLoops
			all.compare(b, fmt.Sprintf("Consume, %s, %s", who, label), contenders,
				measure.Metric{Unit: megabytes, Target: 1.1, Against: kafkaName},
				measure.Metric{Unit: megabytes, Target: 0.85, Against: loop},
				measure.Metric{Unit: cpuPerGB, Cost: true})
		})
	}
}
