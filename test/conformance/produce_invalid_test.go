package conformance

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// patched returns a copy of data with patch written at a position.
func patched(data []byte, at int, patch ...byte) []byte {
	data = bytes.Clone(data)
	copy(data[at:], patch)
	return data
}

func oldMessage() []byte {
	data := (&kmsg.MessageV1{Magic: 1, Timestamp: t0, Value: []byte("in the format before batches, and long enough for one")}).AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-lengthEnd))
	binary.BigEndian.PutUint32(data[lengthEnd:], crc32.ChecksumIEEE(data[magicAt:]))
	return data
}

func TestProduceRefusesBadFraming(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1)
		good := batchOf("a", "b").encode()
		for _, c := range []struct {
			label   string
			records []byte
		}{
			{"no bytes", []byte{}},
			{"five bytes", good[:5]},
			{"half a header", good[:30]},
			{"cut short by a byte", good[:len(good)-1]},
			{"two batches", slices.Concat(good, good)},
			{"a wrong checksum", flipLastBit(good)},
			{"a negative length", patched(good, lengthAt, 0xff)},
			{"a length of zero", patched(good, lengthAt, 0, 0, 0, 0)},
			{"a huge length", patched(good, lengthAt, 0x7f)},
			{"an old format", oldMessage()},
			{"a future format", patched(good, magicAt, 3)},
		} {
			ask(s, c.label, produce(orders, 0, c.records))
		}
		s.noteLog("the log", orders)

		ask(s, "a batch and five bytes", produce(orders, 0, slices.Concat(good, good[:5])))
		ask(s, "a batch and most of another", produce(orders, 0, slices.Concat(good, good[:len(good)-1])))
		s.noteLog("the log after those", orders)
	})
}

// lies are changes that leave a batch's length and checksum true.
var lies = []struct {
	label string
	edit  func(*batch)
}{
	{"no records", func(b *batch) { b.records, b.NumRecords, b.LastOffsetDelta = nil, 0, -1 }},
	{"a negative count", func(b *batch) { b.NumRecords = -1 }},
	{"a count that is not the offset range", func(b *batch) { b.LastOffsetDelta = 5 }},
	{"fewer records than counted", func(b *batch) { b.records = b.records[:1] }},
	{"more records than counted", func(b *batch) { b.NumRecords, b.LastOffsetDelta = 1, 0 }},
	{"a huge count", func(b *batch) { b.NumRecords, b.LastOffsetDelta = 1<<31-1, 1<<31-2 }},
	{"a base offset", func(b *batch) { b.FirstOffset = 7 }},
	{"a leader epoch", func(b *batch) { b.PartitionLeaderEpoch = 7 }},
	{"a control batch", func(b *batch) { b.Attributes |= controlBit }},
	{"a producer without a sequence", func(b *batch) { b.ProducerID, b.ProducerEpoch = 1<<40, 0 }},
	{"a transaction without an id", func(b *batch) {
		b.Attributes |= transactionalBit
		b.ProducerID, b.ProducerEpoch, b.FirstSequence = 1<<40, 0, 0
	}},
	{"a record cut short", rewriteRecords(func(data []byte) []byte { return data[:len(data)-1] })},
	{"a byte after the records", rewriteRecords(func(data []byte) []byte { return append(data, 0) })},
	{"a record of negative length", rewriteRecords(func(data []byte) []byte { return patched(data, 0, 0x03) })},
	{"a value longer than its record", rewriteRecords(func(data []byte) []byte { return patched(data, 5, 0x20) })},
	{"a negative number of headers", rewriteRecords(func(data []byte) []byte { return patched(data, 7, 0x03) })},
}

func rewriteRecords(rewrite func([]byte) []byte) func(*batch) {
	return func(b *batch) {
		b.Records = compress(kgo.CompressionCodecType(b.Attributes&codecBits), rewrite(b.plainRecords()))
	}
}

func TestProduceRefusesBatchesThatLie(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		for _, codec := range []kgo.CompressionCodecType{kgo.CodecNone, kgo.CodecGzip} {
			name := codecNames[codec]
			orders := s.topic(name, 1)
			for _, lie := range lies {
				ask(s, name+": "+lie.label, produce(orders, 0, batchOf("a", "b").compressed(codec).with(lie.edit).encode()))
			}
			s.noteLog(name+": the log", orders)
		}
	})
}

func TestProduceRefusesRecordsWithWrongOffsets(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1)
		for _, second := range []int32{0, 2} {
			b := batchOf("a", "b").with(func(b *batch) { b.records[1].OffsetDelta = second })
			s.codesDiffer("Wrong offsets within a batch", s.produceCode(orders, b), nil, kerr.InvalidRecord)
			s.codesDiffer(kafkaFails, s.produceCode(orders, b.compressed(kgo.CodecGzip)), kerr.UnknownServerError, kerr.InvalidRecord)
		}
	})
}

func TestProduceClearsADeleteHorizon(t *testing.T) {
	compareFrom(t, kmsg.Produce, firstServedProduce, func(s *session) {
		orders := s.topic("orders", 1)
		ask(s, "produce", produce(orders, 0, batchOf("a").with(func(b *batch) { b.Attributes = deleteHorizonBit }).encode()))
		var stored kmsg.RecordBatch
		require.NoError(s.t, stored.ReadFrom(call(s, fetch(from(orders, position(0, 0)))).Topics[0].Partitions[0].RecordBatches))
		s.differs("A producer's delete horizon", stored.Attributes, deleteHorizonBit, 0)
	})
}

func (s *session) produceCode(t topic, b batch) int16 {
	s.t.Helper()
	return call(s, produce(t, 0, b.encode())).Topics[0].Partitions[0].ErrorCode
}

func TestProduceRefusesWhatDoesNotDecompress(t *testing.T) {
	compareFrom(t, kmsg.Produce, 7, func(s *session) {
		orders := s.topic("orders", 1)
		for codec := kgo.CodecGzip; codec <= kgo.CodecZstd; codec++ {
			garbled := batchOf("a").compressed(codec).with(func(b *batch) { b.Records = []byte("not what the codec wrote, whichever it is") })
			s.codesDiffer(kafkaFails, s.produceCode(orders, garbled), kerr.UnknownServerError, kerr.CorruptMessage)
		}
		s.codesDiffer(kafkaFails, s.produceCode(orders, batchOf("a").compressed(5)), kerr.UnknownServerError, kerr.UnsupportedCompressionType)
		s.noteLog("the log", orders)
	})
}
