package conformance

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// firstServedProduce is the first version that carries record batches.
const firstServedProduce = 3

func withAcks(acks int16, req *kmsg.ProduceRequest) *kmsg.ProduceRequest {
	req.Acks = acks
	return req
}

// Versions 0 to 2 are advertised, or librdkafka would not compress, and refused.
func TestProduceAppends(t *testing.T) {
	compare(t, kmsg.Produce, func(s *session) {
		orders := s.topic("orders", 1)
		ask(s, "acks from all", produce(orders, 0, batchOf("a", "b").encode()))
		ask(s, "acks from the leader", withAcks(1, produce(orders, 0, batchOf("c").encode())))
		ask(s, "keys, headers, nulls and empties", produce(orders, 0, batchOf("d", "", "").with(func(b *batch) {
			b.records[0].Key = []byte("key")
			b.records[0].Headers = []kmsg.Header{{Key: "h", Value: []byte("v")}, {Key: "h"}, {Key: "", Value: []byte{}}}
			b.records[1].Key = []byte{}
			b.records[2].Value = nil
		}).encode()))
		s.noteLog("the log", orders)
	})
}

func TestProduceKeepsEachCodec(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1)
		for codec, name := range codecNames {
			ask(s, name, produce(orders, 0, batchOf(name, "b").compressed(kgo.CompressionCodecType(codec)).encode()))
		}
		ask(s, "snappy as Java frames it", produce(orders, 0, batchOf("framed").compressed(kgo.CodecSnappy).with(func(b *batch) {
			b.Records = xerialFrame(compress(kgo.CodecSnappy, b.plainRecords()))
		}).encode()))
		s.noteLog("the log", orders)
	})
}

func TestProduceRecompressesToTheTopicsCodec(t *testing.T) {
	compareFrom(t, kmsg.Produce, 12, func(s *session) {
		for _, stored := range codecNames {
			orders := s.topic(stored, 1, "compression.type="+stored)
			for codec, name := range codecNames {
				ask(s, name+" into "+stored, produce(orders, 0, batchOf(name, "b").compressed(kgo.CompressionCodecType(codec)).encode()))
			}
			s.noteLog("the log of "+stored, orders)
		}
	})
}

func TestProduceAnswersEachPartitionAlone(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders, events := s.topic("orders", 2), s.topic("events", 1)
		good := batchOf("a").encode()
		req := produce(orders, 0, good)
		req.Topics[0].Partitions = append(req.Topics[0].Partitions,
			kmsg.ProduceRequestTopicPartition{Partition: 1, Records: flipLastBit(good)},
			kmsg.ProduceRequestTopicPartition{Partition: 2, Records: good},
			kmsg.ProduceRequestTopicPartition{Partition: -1, Records: good})
		req.Topics = append(req.Topics, produce(events, 0, good).Topics[0], produce(s.missingTopic(), 0, good).Topics[0])
		ask(s, "good, corrupt and missing", req)

		twice := produce(events, 0, batchOf("first").encode())
		twice.Topics[0].Partitions = append(twice.Topics[0].Partitions, kmsg.ProduceRequestTopicPartition{Records: batchOf("second").encode()})
		ask(s, "one partition twice", twice)
		s.noteLog("the log of that partition", events)

		ask(s, "an invalid name and a zero id", produce(topic{name: "../outside"}, 0, good))
		ask(s, "no topics", &kmsg.ProduceRequest{Acks: -1})
		ask(s, "no partitions", edited(produce(orders, 0, good), func(r *kmsg.ProduceRequest) { r.Topics[0].Partitions = nil }))
		ask(s, "acks of 2", withAcks(2, produce(orders, 0, good)))
		ask(s, "acks of -2", withAcks(-2, produce(orders, 0, good)))
		s.noteLog("the log", orders)
	})
}

func TestProduceRefusesTheOffsetsTopic(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		offsets := s.offsetsTopic()
		ask(s, "produce", produce(offsets, 0, batchOf("a").with(func(b *batch) { b.records[0].Key = []byte("k") }).encode()))
		ask(s, "delete records", deleteRecords(offsets, 0, 0))
		ask(s, "metadata", metadata(offsets.name))
	})
}

func TestProduceWithoutAcksIsSilentOrHangsUp(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1)
		send(s, withAcks(0, produce(orders, 0, batchOf("a").encode())))
		ask(s, "the next answer is to the next request", produce(orders, 0, batchOf("b").encode()))
		send(s, withAcks(0, produce(orders, 1, batchOf("c").encode()))).answer("a missing partition")
		send(s, withAcks(0, produce(orders, 0, flipLastBit(batchOf("d").encode())))).answer("a corrupt batch")
		s.noteLog("the log", orders)
	})
}

func TestPipelinedRequestsTakeEffectInOrder(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1)
		slow := send(s, waiting(100*time.Millisecond, 1, fetch(from(orders, position(0, 0)))))
		large := send(s, produce(orders, 0, batchOf(strings.Repeat("x", 900_000)).encode()))
		small := send(s, withAcks(1, produce(orders, 0, batchOf("small").encode())))
		last := send(s, produce(orders, 0, batchOf("last").encode()))
		end := send(s, listOffsets(orders, offsetAt(0, latest)))
		slow.answer("a fetch that waits sees nothing sent after it")
		large.answer("large")
		small.answer("small")
		last.answer("last")
		end.answer("a lookup sees everything sent before it")
	})
}

func TestProduceLimitsTheSizeOfABatch(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		fits := batchOf(strings.Repeat("x", 200)).encode()
		limit := fmt.Sprint("max.message.bytes=", len(fits))
		orders := s.topic("orders", 1, limit)
		ask(s, "at the limit", produce(orders, 0, fits))
		ask(s, "one byte over", produce(orders, 0, batchOf(strings.Repeat("x", 201)).encode()))
		squeezed := batchOf(strings.Repeat("x", 5000)).compressed(kgo.CodecGzip).encode()
		ask(s, "under it once compressed", produce(orders, 0, squeezed))
		ask(s, "over it once decompressed for storage", produce(s.topic("plain", 1, limit, "compression.type=uncompressed"), 0, squeezed))
		s.noteLog("the log", orders)

		small := s.topic("small", 1, "segment.bytes=1048576", "max.message.bytes=2000000")
		ask(s, "larger than a segment", produce(small, 0, batchOf(strings.Repeat("x", mebibyte)).encode()))
	})
}

func TestProduceLimitsTheSizeOfADecompressedRecord(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1, "max.decompressed.message.bytes=50")
		for size := 43; size <= 45; size++ { // a record has six bytes besides its value
			b := batchOf("a", strings.Repeat("x", size))
			ask(s, fmt.Sprint(size, " bytes"), produce(orders, 0, b.encode()))
			ask(s, fmt.Sprint(size, " bytes, compressed"), produce(orders, 0, b.compressed(kgo.CodecGzip).encode()))
		}
	})
}

func TestProduceLimitsTheSizeOfADecompressedBatch(t *testing.T) {
	compareFrom(t, kmsg.Produce, 13, func(s *session) {
		bomb := batchOf(slices.Repeat([]string{strings.Repeat("x", mebibyte)}, 129)...).compressed(kgo.CodecZstd)
		s.codesDiffer("Size of a decompressed batch", s.produceCode(s.topic("orders", 1), bomb), nil, kerr.MessageTooLarge)
	})
}

func TestProduceChecksTimes(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		future := started + 3*time.Hour.Milliseconds()
		for _, codec := range []kgo.CompressionCodecType{kgo.CodecNone, kgo.CodecGzip} {
			name := codecNames[codec]
			orders := s.topic(name, 1)
			try := func(label string, b batch) { ask(s, name+": "+label, produce(orders, 0, b.compressed(codec).encode())) }
			try("out of order", batchOf("a", "b", "c").at(t0+5, t0+9, t0))
			try("no maximum", batchOf("d", "e").with(func(b *batch) { b.MaxTimestamp = -1 }))
			try("too high a maximum", batchOf("f").with(func(b *batch) { b.MaxTimestamp = t0 + 99 }))
			try("no time", batchOf("g").at(-1))
			try("two in the future", batchOf("h", "i", "j").at(t0, future, future))
			try("claims the broker's time", batchOf("k").with(func(b *batch) { b.Attributes = logAppendTimeBit }))
			s.noteLog(name+": the log", orders)
		}
		recent := s.topic("recent", 1, "message.timestamp.before.max.ms=60000")
		ask(s, "too old", produce(recent, 0, batchOf("a").encode()))

		stamped := s.topic("stamped", 1, "message.timestamp.type=LogAppendTime")
		ask(s, "stamped", produce(stamped, 0, batchOf("a", "b").encode()))
		ask(s, "stamped, compressed and in the future", produce(stamped, 0, batchOf("c").at(future).compressed(kgo.CodecLz4).encode()))
		s.noteLog("the stamped log", stamped)
	})
}

func TestProduceToACompactedTopicNeedsKeys(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		table := s.topic("table", 1, "cleanup.policy=compact")
		oneKey := batchOf("a", "b", "c").with(func(b *batch) { b.records[1].Key = []byte("k") })
		ask(s, "two without", produce(table, 0, oneKey.encode()))
		ask(s, "two without, compressed", produce(table, 0, oneKey.compressed(kgo.CodecGzip).encode()))
		ask(s, "one without, one in the future", produce(table, 0, batchOf("a", "b").at(t0, started+1e8).with(func(b *batch) {
			b.records[1].Key = []byte("k")
		}).encode()))
		ask(s, "a tombstone with an empty key", produce(table, 0, batchOf("").with(func(b *batch) {
			b.records[0].Key, b.records[0].Value = []byte{}, nil
		}).encode()))
		s.noteLog("the log", table)
	})
}

func TestProduceCapsMinInsyncReplicasAtTheReplicas(t *testing.T) {
	compareFrom(t, kmsg.Produce, 13, func(s *session) {
		orders := s.topic("orders", 1, "min.insync.replicas=2")
		ask(s, "acks from all", produce(orders, 0, batchOf("a").encode()))
		s.noteLog("the log", orders)
	})
}

// offsetsTopic makes the broker create __consumer_offsets.
func (s *session) offsetsTopic() topic {
	s.t.Helper()
	const name = "__consumer_offsets"
	s.await("a group has a coordinator", func() bool {
		return call(s.stage(), &kmsg.FindCoordinatorRequest{CoordinatorKeys: []string{"any"}}).Coordinators[0].ErrorCode == 0
	})
	found := call(s.stage(), metadata(name)).Topics[0]
	require.NotEmpty(s.t, found.Partitions)
	t := topic{name, found.TopicID}
	s.alias(t.id, name)
	s.awaitWritable(t, int32(len(found.Partitions)))
	return t
}
