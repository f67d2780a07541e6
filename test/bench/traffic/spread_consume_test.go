package traffic

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// A spreadBacklog is cached partitions that each hold a few copies of a batch. Four consumers each
// fetch all of their quarter in one request, again and again.
type spreadBacklog struct {
	spreadLoad
	batch   record.Batch
	batches int // in each partition
}

// consuming returns the benchmark of reading what a load has written.
func (all *sides) consuming(l spreadLoad) func(*testing.B) {
	return func(b *testing.B) {
		backlog := spreadBacklog{spreadLoad: l, batch: jsonBatch(b, l.recordsPerBatch, l.codec)}
		backlog.batches = sized(40<<20, 1<<20) / l.partitions / len(backlog.batch)
		work, bare := fmt.Sprintf("Consume, %d partitions", l.partitions), backlog.sendfileLoops(b)
		if l.secure {
			work, bare = work+", TLS", nil
		}
		on := func(c *brokers) measure.Contender { return backlog.contender(b, c) }
		all.compareDefaults(b, work, on, bare, measure.Metric{Unit: records, Target: 1})
	}
}

func (l spreadBacklog) contender(b *testing.B, c *brokers) measure.Contender {
	t := c.newSpreadTopics(l.layoutOn(c))
	producers := l.connect(b, c, t)
	for range l.batches {
		producers.run(b, 0)
	}
	producers.close()
	return func(b *testing.B) measure.Sample {
		var consumers []*client
		for _, s := range t.shares {
			consumer := c.dial(b, s.addr, l.secure)
			defer consumer.Close()
			consumer.fetched.Version = 11
			require.NoError(b, l.fetch(consumer, s.fetchFrame(), len(s.partitions)))
			l.verify(b, &consumer.fetched)
			consumers = append(consumers, consumer)
		}
		return c.measured(b, func() int64 {
			end := time.Now().Add(sampleTime())
			return sumOf(b, len(consumers), func(i int) (count int64, err error) {
				frame, partitions := t.shares[i].fetchFrame(), len(t.shares[i].partitions)
				for err == nil && (count == 0 || time.Until(end) > 0) {
					err = l.fetch(consumers[i], frame, partitions)
					count += int64(partitions * l.batches * l.recordsPerBatch)
				}
				return count, err
			})
		})
	}
}

// fetchFrame asks for every partition from its start, outside any session.
func (s share) fetchFrame() []byte {
	topic := kmsg.FetchRequestTopic{Topic: s.topic}
	for _, p := range s.partitions {
		asked := kmsg.NewFetchRequestTopicPartition()
		asked.Partition, asked.PartitionMaxBytes = p, fetchBytes
		topic.Partitions = append(topic.Partitions, asked)
	}
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes, req.MaxWaitMillis, req.MaxBytes = 11, 1, fetchWaitMillis, responseBytes
	req.Topics = []kmsg.FetchRequestTopic{topic}
	return wire.Frame(req, 0)
}

// fetch requires all the bytes of so many partitions.
func (l spreadBacklog) fetch(c *client, frame []byte, partitions int) error {
	if _, err := c.Write(frame); err != nil {
		return err
	}
	if err := c.receive(&c.fetched); err != nil {
		return err
	}
	if len(c.fetched.Topics) != 1 || len(c.fetched.Topics[0].Partitions) != partitions {
		return errors.Join(errors.New("a response lacks partitions"), kerr.ErrorForCode(c.fetched.ErrorCode))
	}
	for i := range partitions {
		if p := &c.fetched.Topics[0].Partitions[i]; p.ErrorCode != 0 || len(p.RecordBatches) != l.batches*len(l.batch) {
			return errors.Join(fmt.Errorf("partition %d gave %d bytes", p.Partition, len(p.RecordBatches)), kerr.ErrorForCode(p.ErrorCode))
		}
	}
	return nil
}

func (l spreadBacklog) verify(b *testing.B, resp *kmsg.FetchResponse) {
	for _, p := range resp.Topics[0].Partitions {
		var next int64
		for got, err := range record.Split(p.RecordBatches) {
			if err != nil || got.BaseOffset() != next || !bytes.Equal(got[record.HeaderSize:], l.batch[record.HeaderSize:]) {
				b.Fatalf("partition %d has other records at offset %d: %v", p.Partition, next, err)
			}
			next += int64(got.Count())
		}
	}
}

// sendfileLoops streams a file for each partition over four connections, and waits for no request.
func (l spreadBacklog) sendfileLoops(b *testing.B) measure.Contender {
	content := bytes.Repeat(l.batch, l.batches)
	open := sync.OnceValue(func() []vfs.File {
		files := createFiles(b, l.partitions)
		for _, f := range files {
			_, err := f.WriteAt(content, 0)
			require.NoError(b, err)
		}
		flushDisk()
		return files
	})
	return func(b *testing.B) measure.Sample {
		files, each := open(), l.partitions/spreadClients
		began := time.Now()
		size := sumOf(b, spreadClients, func(i int) (int64, error) {
			return streamFiles(files[i*each:(i+1)*each], int64(len(content)), began.Add(runTime()))
		})
		return measure.Sample{records: float64(size) / float64(len(l.batch)) * float64(l.recordsPerBatch) / time.Since(began).Seconds()}
	}
}

// streamFiles sends files of one size over loopback until a time, and returns how many bytes arrived.
func streamFiles(files []vfs.File, size int64, end time.Time) (arrived int64, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return 0, err
	}
	defer listener.Close()
	sent := make(chan error, 1)
	go func() { sent <- sendFiles(listener, files, size, end) }()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	for buffer := make([]byte, fetchBytes); err == nil; {
		var n int
		n, err = io.ReadFull(conn, buffer)
		arrived += int64(n)
	}
	return arrived, <-sent
}

func sendFiles(listener net.Listener, files []vfs.File, size int64, end time.Time) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()
	raw, err := conn.(*net.TCPConn).SyscallConn()
	for i := 0; err == nil && (i < len(files) || time.Until(end) > 0); i++ {
		var position int64
		var failure error
		file := int(vfs.OSFile(files[i%len(files)]).Fd())
		err = raw.Write(func(socket uintptr) (done bool) {
			for failure = nil; position < size && (failure == nil || errors.Is(failure, unix.EINTR)); {
				_, failure = unix.Sendfile(int(socket), file, &position, int(size-position))
			}
			return !errors.Is(failure, unix.EAGAIN)
		})
		err = errors.Join(err, failure)
	}
	return err
}
