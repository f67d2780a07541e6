package traffic

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// The defaults of Kafka's clients.
const (
	batchBytes      = 16 << 10 // batch.size
	inFlight        = 5        // max.in.flight.requests.per.connection
	fetchBytes      = 1 << 20  // max.partition.fetch.bytes
	responseBytes   = 50 << 20 // fetch.max.bytes
	fetchWaitMillis = 500      // fetch.max.wait.ms
)

// encodeBatch returns a batch of random values.
func encodeBatch(b *testing.B, records, size int) record.Batch {
	random := rand.NewChaCha8([32]byte{})
	recs := make([]record.Record, records)
	for i := range recs {
		recs[i].Value = make([]byte, size)
		_, _ = random.Read(recs[i].Value)
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now()}, recs...)
	require.NoError(b, err)
	return batch
}

// fullBatch returns as many records as a producer would put in a batch.
func fullBatch(b *testing.B, size int) record.Batch {
	const overhead = 10 // bytes for each record
	return encodeBatch(b, (batchBytes-record.HeaderSize)/(size+overhead), size)
}

// A client is a connection to the leader of one partition.
type client struct {
	net.Conn
	in    *bufio.Reader
	frame []byte // of the latest response

	produceFrame []byte
	produced     kmsg.ProduceResponse
	fetchRequest *kmsg.FetchRequest
	fetched      kmsg.FetchResponse
}

// connect returns a client whose every Produce carries batch.
func (t topic) connect(b *testing.B, partition int32, batch record.Batch) *client {
	conn, err := net.Dial("tcp", t.leaders[partition])
	require.NoError(b, err)
	require.NoError(b, conn.SetDeadline(time.Now().Add(proc.Patience)))
	c := &client{Conn: conn, in: bufio.NewReader(conn), produced: kmsg.ProduceResponse{Version: 7}, fetched: kmsg.FetchResponse{Version: 11}}
	c.produceFrame = wire.Frame(&kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: t.name, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: batch}},
	}}}, 0)

	asked := kmsg.NewFetchRequestTopicPartition()
	asked.Partition, asked.PartitionMaxBytes = partition, fetchBytes
	c.fetchRequest = kmsg.NewPtrFetchRequest()
	c.fetchRequest.Version, c.fetchRequest.MinBytes, c.fetchRequest.MaxWaitMillis = 11, 1, fetchWaitMillis
	c.fetchRequest.Topics = []kmsg.FetchRequestTopic{{Topic: t.name, Partitions: []kmsg.FetchRequestTopicPartition{asked}}}
	return c
}

func (c *client) sendProduce() error {
	_, err := c.Write(c.produceFrame)
	return err
}

func (c *client) awaitAck() error {
	if err := c.receive(&c.produced); err != nil {
		return err
	}
	return kerr.ErrorForCode(c.produced.Topics[0].Partitions[0].ErrorCode)
}

func (c *client) sendFetch(offset int64) error {
	c.fetchRequest.Topics[0].Partitions[0].FetchOffset = offset
	_, err := c.Write(wire.Frame(c.fetchRequest, 0))
	return err
}

// awaitBatches returns memory that the next response overwrites.
func (c *client) awaitBatches() ([]byte, error) {
	for {
		if err := c.receive(&c.fetched); err != nil {
			return nil, err
		}
		result := &c.fetched.Topics[0].Partitions[0]
		if result.ErrorCode != 0 || len(result.RecordBatches) > 0 {
			return result.RecordBatches, kerr.ErrorForCode(result.ErrorCode)
		}
		if err := c.sendFetch(c.fetchRequest.Topics[0].Partitions[0].FetchOffset); err != nil {
			return nil, err
		}
	}
}

func (c *client) receive(resp kmsg.UnsafeReadFrom) error {
	body, err := c.receiveBody()
	if err != nil {
		return err
	}
	return resp.UnsafeReadFrom(body)
}

// receiveBody returns what follows a response's header, in memory that the next response overwrites.
func (c *client) receiveBody() ([]byte, error) {
	size, err := c.in.Peek(4)
	if err != nil {
		return nil, err
	}
	n := 4 + int(binary.BigEndian.Uint32(size))
	if n > cap(c.frame) {
		c.frame = make([]byte, 2*n)
	}
	if _, err := io.ReadFull(c.in, c.frame[:n]); err != nil {
		return nil, err
	}
	return c.frame[8:n], nil
}

// read fetches the offsets below end, one request at a time, and fails at any gap.
func (c *client) read(end int64, visit func(record.Batch) error) error {
	for next := int64(0); next < end; {
		if err := c.sendFetch(next); err != nil {
			return err
		}
		batches, err := c.awaitBatches()
		if err != nil {
			return err
		}
		for batch, err := range record.Split(batches) {
			if err != nil {
				break // Kafka ends a response in the middle of a batch
			}
			if batch.BaseOffset() != next {
				return fmt.Errorf("got offset %d, want %d", batch.BaseOffset(), next)
			}
			if err := visit(batch); err != nil {
				return err
			}
			next += int64(batch.Count())
		}
	}
	return nil
}
