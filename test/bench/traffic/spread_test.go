package traffic

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
	"github.com/brokerkit/brokerkit/test/internal/wire"
)

const (
	// spreadClients each have a quarter of the partitions, and a connection to every broker.
	spreadClients = 4
	// maxTopicSize is the most partitions that one request may create.
	maxTopicSize = 10_000
)

// A spreadLoad is producers of JSON records whose requests each carry a batch for several
// partitions, and together go round all of them.
type spreadLoad struct {
	// A request has fewer batches if its broker leads fewer of the client's partitions.
	partitions, batchesPerRequest, recordsPerBatch int
	codec                                          record.Codec
	// unsynced gives brokerkit Kafka's flush policy. Otherwise each has its default.
	unsynced bool
	secure   bool
}

func (l spreadLoad) describe(replicas int) string {
	text := "default against default"
	if l.unsynced {
		text = "unsynced"
	}
	if replicas > 1 {
		return fmt.Sprintf("%s, %d replicas, %d partitions, batches of %d records", text, replicas, l.partitions, l.recordsPerBatch)
	}
	text += fmt.Sprintf(", %d partitions, requests of %d × %d records", l.partitions, l.batchesPerRequest, l.recordsPerBatch)
	if l.codec != 0 {
		text += fmt.Sprintf(", %v", l.codec)
	}
	if l.secure {
		text += ", TLS"
	}
	return text
}

func (l spreadLoad) layoutOn(c *brokers) layout {
	return layout{partitions: l.partitions, replicas: len(c.Addrs()), synced: c.syncs && !l.unsynced}
}

// contender appends to the same partitions in every run, since many take longer to create than to
// measure. With a partition for each client it takes new ones, which frees the disk.
func (l spreadLoad) contender(c *brokers) measure.Contender {
	return func(b *testing.B) measure.Sample {
		var t *spreadTopics
		if l.partitions > spreadClients {
			t = c.keptTopics(l.layoutOn(c))
		} else {
			t = c.newSpreadTopics(l.layoutOn(c))
			defer c.DeleteTopic(t.names[0])
		}
		producers := l.connect(b, c, t)
		defer producers.close()
		if t.acked == 0 {
			t.acked = producers.run(b, 0)
			flushDisk()
		}
		if !c.warming {
			touchMemory(b, cachedIn(sampleTime()))
		}
		sample := c.measured(b, func() int64 {
			acked := producers.run(b, sampleTime())
			t.acked += acked
			return acked
		})
		require.Equal(b, t.acked, t.stored(b))
		return sample
	}
}

// cachedIn returns about the most that a run of that length adds to the page cache.
func cachedIn(length time.Duration) int { return int(min(length.Seconds(), 8) * (512 << 20)) }

// spreadTopics is a layout's partitions, in as few topics as can hold them.
type spreadTopics struct {
	names  []string
	shares []share
	acked  int64 // records, in all runs
}

// A share is the partitions of one topic that one client uses at one broker.
type share struct {
	client      int
	addr, topic string
	partitions  []int32
}

func (c *brokers) keptTopics(l layout) *spreadTopics {
	if c.kept == nil {
		c.kept = map[layout]*spreadTopics{}
	}
	if c.kept[l] == nil {
		c.kept[l] = c.newSpreadTopics(l)
	}
	return c.kept[l]
}

func (c *brokers) newSpreadTopics(l layout) *spreadTopics {
	t := &spreadTopics{}
	for left := l.partitions; left > 0; left -= maxTopicSize {
		l.partitions = min(left, maxTopicSize)
		name := c.createTopic(l)
		t.names = append(t.names, name)
		for p, addr := range c.Leaders(name) {
			client := p * spreadClients / l.partitions
			i := slices.IndexFunc(t.shares, func(s share) bool { return s.client == client && s.addr == addr && s.topic == name })
			if i < 0 {
				i = len(t.shares)
				t.shares = append(t.shares, share{client: client, addr: addr, topic: name})
			}
			t.shares[i].partitions = append(t.shares[i].partitions, int32(p))
		}
	}
	return t
}

// stored adds up the partitions' end offsets.
func (t *spreadTopics) stored(b *testing.B) (total int64) {
	for _, s := range t.shares {
		asked := kmsg.ListOffsetsRequestTopic{Topic: s.topic}
		for _, p := range s.partitions {
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, Timestamp: -1})
		}
		conn, err := wire.Dial(s.addr)
		require.NoError(b, err)
		resp, err := conn.Do(&kmsg.ListOffsetsRequest{Version: 2, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{asked}})
		require.NoError(b, err)
		require.NoError(b, conn.Close())
		for _, p := range resp.(*kmsg.ListOffsetsResponse).Topics[0].Partitions {
			require.NoError(b, kerr.ErrorForCode(p.ErrorCode), "partition %d", p.Partition)
			total += p.Offset
		}
	}
	return total
}

// A spreadProducer is one connection, and the requests that it repeats.
type spreadProducer struct {
	*client
	requests        []encodedProduce
	recordsPerBatch int
}

type encodedProduce struct {
	frame   []byte
	batches int
}

type spreadProducers []*spreadProducer

func (l spreadLoad) connect(b *testing.B, c *brokers, t *spreadTopics) (all spreadProducers) {
	type route struct {
		client int
		addr   string
	}
	batch, producers := jsonBatch(b, l.recordsPerBatch, l.codec), map[route]*spreadProducer{}
	for _, s := range t.shares {
		p := producers[route{s.client, s.addr}]
		if p == nil {
			p = &spreadProducer{client: c.dial(b, s.addr, l.secure), recordsPerBatch: l.recordsPerBatch}
			producers[route{s.client, s.addr}] = p
			all = append(all, p)
		}
		for partitions := range slices.Chunk(s.partitions, l.batchesPerRequest) {
			topic := kmsg.ProduceRequestTopic{Topic: s.topic}
			for _, partition := range partitions {
				topic.Partitions = append(topic.Partitions, kmsg.ProduceRequestTopicPartition{Partition: partition, Records: batch})
			}
			req := &kmsg.ProduceRequest{Version: 7, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{topic}}
			p.requests = append(p.requests, encodedProduce{wire.Frame(req, 0), len(partitions)})
		}
	}
	return all
}

// run has each connection repeat its requests for that long, and send each at least once.
// It returns how many records were acknowledged.
func (all spreadProducers) run(b *testing.B, length time.Duration) int64 {
	end := time.Now().Add(length)
	return sumOf(b, len(all), func(i int) (int64, error) { return all[i].repeatUntil(end) })
}

func (all spreadProducers) close() {
	for _, p := range all {
		p.Close()
	}
}

func (p *spreadProducer) repeatUntil(end time.Time) (count int64, err error) {
	for sent, acked := 0, 0; err == nil; {
		switch {
		case sent-acked < inFlight && (sent < len(p.requests) || time.Until(end) > 0):
			_, err = p.Write(p.requests[sent%len(p.requests)].frame)
			sent++
		case acked < sent:
			batches := p.requests[acked%len(p.requests)].batches
			err = p.awaitAcks(batches)
			count += int64(batches * p.recordsPerBatch)
			acked++
		default:
			return count, nil
		}
	}
	return 0, err
}

// awaitAcks reads only the error codes of a Produce response of version 7, for one topic:
//
//	topics(4) name(2+n) partitions(4) { index(4) error(2) offset(8) time(8) start(8) }... throttle(4)
func (c *client) awaitAcks(partitions int) error {
	const entrySize, throttleSize = 30, 4
	body, err := c.receiveBody()
	if err != nil {
		return err
	}
	entries := body[4+2+int(binary.BigEndian.Uint16(body[4:]))+4:]
	if len(entries) != partitions*entrySize+throttleSize {
		return fmt.Errorf("a response has %d bytes for %d partitions", len(entries), partitions)
	}
	for ; len(entries) > throttleSize; entries = entries[entrySize:] {
		if code := int16(binary.BigEndian.Uint16(entries[4:])); code != 0 {
			return fmt.Errorf("partition %d: %w", binary.BigEndian.Uint32(entries), kerr.ErrorForCode(code))
		}
	}
	return nil
}

// appendOrder appends a JSON record of about 200 B.
func appendOrder(to []byte, random *rand.Rand) []byte {
	const order = `{"order_id":"%016x","customer_id":%d,"status":"placed","currency":"EUR","total_cents":%d,` +
		`"items":[{"sku":"SKU-%06d","quantity":%d}],"channel":"web","created_at":%d}`
	return fmt.Appendf(to, order, random.Uint64(), random.IntN(1e7), random.IntN(1e5), random.IntN(1e6), 1+random.IntN(5), 1_700_000_000_000+random.Int64N(1000))
}

func jsonBatch(b *testing.B, count int, codec record.Codec) record.Batch {
	random := rand.New(rand.NewPCG(1, 2))
	recs := make([]record.Record, count)
	for i := range recs {
		recs[i].Value = appendOrder(nil, random)
	}
	batch, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.Now(), Codec: codec}, recs...)
	require.NoError(b, err)
	return batch
}
