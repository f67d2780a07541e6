package traffic

import (
	"bufio"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/proc"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

// A spreadLoad is four connections whose requests each carry a batch for several partitions, and
// together go round all of a topic's.
type spreadLoad struct {
	partitions, batchesPerRequest, recordsPerBatch int
	codec                                          record.Codec
	// unsynced gives brokerkit Kafka's flush policy. Otherwise each has its default.
	unsynced bool
	target   float64
}

const spreadConnections = 4

func (l spreadLoad) String() string {
	policies := "default against default"
	if l.unsynced {
		policies = "unsynced"
	}
	return fmt.Sprintf("Produce, %s, %d partitions, requests of %d × %d records, codec %v",
		policies, l.partitions, l.batchesPerRequest, l.recordsPerBatch, l.codec)
}

// BenchmarkManyPartitions produces JSON records of about 200 B to one broker.
func BenchmarkManyPartitions(b *testing.B) {
	all := startSides(b, 1)
	for _, l := range []spreadLoad{
		{partitions: 4, batchesPerRequest: 1, recordsPerBatch: 5, target: 1.5},
		{partitions: 100, batchesPerRequest: 25, recordsPerBatch: 5, target: 1.5},
		{partitions: 2000, batchesPerRequest: 100, recordsPerBatch: 5, target: 1.5},
		{partitions: 4, batchesPerRequest: 1, recordsPerBatch: 400, codec: record.LZ4, target: 1.1},
		{partitions: 4, batchesPerRequest: 1, recordsPerBatch: 400, codec: record.Zstd, target: 1.1},
		{partitions: 2000, batchesPerRequest: 100, recordsPerBatch: 5, unsynced: true, target: 2},
	} {
		if testing.Short() && l.partitions > 100 {
			continue
		}
		b.Run(fmt.Sprintf("partitions=%d/%v/%s", l.partitions, l.codec, policy(!l.unsynced)), func(b *testing.B) {
			ours := l.contender(all.ours, !l.unsynced)
			if all.kafka == nil {
				for b.Loop() {
					b.ReportMetric(ours(b)[records], records)
				}
				return
			}
			contenders := measure.Contenders{measure.Ours: ours, kafkaName: l.contender(all.kafka, false)}
			all.compare(b, l.String(), contenders, measure.Metric{Unit: records, Target: l.target})
		})
	}
}

func (l spreadLoad) contender(c *brokers, synced bool) measure.Contender {
	return func(b *testing.B) measure.Sample {
		name := c.createTopic(layout{partitions: l.partitions, replicas: 1, synced: synced})
		defer c.DeleteTopic(name)
		addr := c.Addrs()[0]
		frames := l.frames(b, name)
		primed := sendFrames(b, addr, frames, 0)
		touchMemory(b)

		began := time.Now()
		requests := sendFrames(b, addr, frames, runTime())
		elapsed := time.Since(began).Seconds()

		perRequest := int64(l.batchesPerRequest * l.recordsPerBatch)
		require.Equal(b, (primed+requests)*perRequest, storedRecords(b, addr, name, l.partitions))
		return measure.Sample{records: float64(requests*perRequest) / elapsed}
	}
}

// frames returns each connection's requests. No two connections share a partition.
func (l spreadLoad) frames(b *testing.B, topic string) (frames [spreadConnections][][]byte) {
	batch := jsonBatch(b, l.recordsPerBatch, l.codec)
	for i := range l.partitions / l.batchesPerRequest {
		t := kmsg.ProduceRequestTopic{Topic: topic}
		for p := range l.batchesPerRequest {
			t.Partitions = append(t.Partitions, kmsg.ProduceRequestTopicPartition{Partition: int32(i*l.batchesPerRequest + p), Records: batch})
		}
		req := &kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{t}}
		frames[i%spreadConnections] = append(frames[i%spreadConnections], wire.Frame(req, 0))
	}
	return frames
}

func jsonBatch(b *testing.B, count int, codec record.Codec) record.Batch {
	const order = `{"order_id":"%016x","customer_id":%d,"status":"placed","currency":"EUR","total_cents":%d,` +
		`"items":[{"sku":"SKU-%06d","quantity":%d}],"channel":"web","created_at":%d}`
	random := rand.New(rand.NewPCG(1, 2))
	recs := make([]record.Record, count)
	for i := range recs {
		recs[i].Value = fmt.Appendf(nil, order, random.Uint64(), random.IntN(1e7), random.IntN(1e5), random.IntN(1e6), 1+random.IntN(5), 1_700_000_000_000+i)
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now(), Codec: codec}, recs...)
	require.NoError(b, err)
	return batch
}

// sendFrames has each connection repeat its requests for that long, and at least once.
// It returns how many were acknowledged.
func sendFrames(b *testing.B, addr string, frames [spreadConnections][][]byte, length time.Duration) (total int64) {
	var (
		running sync.WaitGroup
		acked   [spreadConnections]int64
		errs    [spreadConnections]error
	)
	end := time.Now().Add(length)
	for i := range frames {
		conn, err := net.Dial("tcp", addr)
		require.NoError(b, err)
		require.NoError(b, conn.SetDeadline(time.Now().Add(proc.Patience)))
		c := &client{Conn: conn, in: bufio.NewReader(conn), produced: kmsg.ProduceResponse{Version: 7}}
		running.Go(func() {
			defer c.Close()
			acked[i], errs[i] = c.repeatUntil(end, frames[i])
		})
	}
	running.Wait()
	require.NoError(b, errors.Join(errs[:]...))
	for _, n := range acked {
		total += n
	}
	return total
}

func (c *client) repeatUntil(end time.Time, frames [][]byte) (acked int64, err error) {
	count := int64(len(frames))
	for sent := int64(0); err == nil; {
		switch {
		case sent-acked < inFlight && (sent < count || time.Now().Before(end)):
			_, err = c.Write(frames[sent%count])
			sent++
		case acked < sent:
			err = c.awaitAck()
			acked++
		default:
			return acked, nil
		}
	}
	return 0, err
}

// storedRecords adds up the end offsets of a topic's partitions.
func storedRecords(b *testing.B, addr, topic string, partitions int) (total int64) {
	asked := kmsg.ListOffsetsRequestTopic{Topic: topic}
	for p := range int32(partitions) {
		asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, Timestamp: -1})
	}
	conn, err := wire.Dial(addr)
	require.NoError(b, err)
	defer conn.Close()
	resp, err := conn.Do(&kmsg.ListOffsetsRequest{Version: 2, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}})
	require.NoError(b, err)
	for _, p := range resp.(*kmsg.ListOffsetsResponse).Topics[0].Partitions {
		require.NoError(b, kerr.ErrorForCode(p.ErrorCode), "partition %d", p.Partition)
		total += p.Offset
	}
	return total
}
