package conformance

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in an encoded batch.
const (
	lengthAt  = 8
	lengthEnd = 12
	magicAt   = 16
	crcAt     = 17
	crcEnd    = 21
)

// Bits of a batch's attributes.
const (
	codecBits        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	deleteHorizonBit = 0x40
)

var (
	castagnoli   = crc32.MakeTable(crc32.Castagnoli)
	decompressor = kgo.DefaultDecompressor()
	codecs       = []kgo.CompressionCodec{
		kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression(),
	}
	codecNames = []string{"uncompressed", "gzip", "snappy", "lz4", "zstd"}
)

// A batch is a record batch before encoding, so that a script can make any part
// of it wrong. It is built without brokerkit's own code.
type batch struct {
	kmsg.RecordBatch // if Records is set, it is sent in place of records
	records          []kmsg.Record
}

// batchOf returns a valid batch of keyless records, timed t0, t0+1 and so on.
func batchOf(values ...string) batch {
	n := int32(len(values))
	b := batch{RecordBatch: kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, LastOffsetDelta: n - 1, NumRecords: n,
		FirstTimestamp: t0, MaxTimestamp: t0 + int64(n) - 1,
		ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
	}}
	for i, value := range values {
		b.records = append(b.records, kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: int64(i), Value: []byte(value)})
	}
	return b
}

// with returns b after edit has changed it.
func (b batch) with(edit func(*batch)) batch {
	b.records = append([]kmsg.Record(nil), b.records...)
	edit(&b)
	return b
}

func (b batch) compressed(codec kgo.CompressionCodecType) batch {
	b.Attributes = b.Attributes&^codecBits | int16(codec)
	return b
}

// from returns b as an idempotent producer sends it.
func (b batch) from(producer int64, epoch int16, sequence int32) batch {
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, epoch, sequence
	return b
}

// at returns b with one time for each record.
func (b batch) at(times ...int64) batch {
	return b.with(func(b *batch) {
		b.FirstTimestamp, b.MaxTimestamp = times[0], times[0]
		for i, t := range times {
			b.records[i].TimestampDelta64 = t - times[0]
			b.MaxTimestamp = max(b.MaxTimestamp, t)
		}
	})
}

// plainRecords encodes the records without compression.
func (b batch) plainRecords() []byte {
	var data []byte
	for _, r := range b.records {
		r.Length = int32(len(r.AppendTo(nil)) - 1) // a length of zero takes one byte
		data = r.AppendTo(data)
	}
	return data
}

func compress(codec kgo.CompressionCodecType, data []byte) []byte {
	if codec == kgo.CodecNone || int(codec) >= len(codecs) {
		return data
	}
	compressor, err := kgo.DefaultCompressor(codecs[codec])
	if err != nil {
		panic(err)
	}
	data, _ = compressor.Compress(new(bytes.Buffer), data)
	return data
}

// encode returns the batch with a true length and checksum.
func (b batch) encode() []byte {
	if b.Records == nil {
		b.Records = compress(kgo.CompressionCodecType(b.Attributes&codecBits), b.plainRecords())
	}
	data := b.AppendTo(nil)
	binary.BigEndian.PutUint32(data[lengthAt:], uint32(len(data)-lengthEnd))
	binary.BigEndian.PutUint32(data[crcAt:], crc32.Checksum(data[crcEnd:], castagnoli))
	return data
}

// splitBatches returns the whole batches in data, and the start of one that was
// cut short.
func splitBatches(data []byte) (whole [][]byte, rest []byte) {
	for len(data) >= lengthEnd {
		size := lengthEnd + int(binary.BigEndian.Uint32(data[lengthAt:]))
		if size > len(data) {
			break
		}
		whole, data = append(whole, data[:size]), data[size:]
	}
	return whole, data
}

// batches renders fetched bytes. It passes over a batch cut short, as clients do.
func (r *renderer) batches(data []byte) string {
	if data == nil {
		return "null"
	}
	whole, _ := splitBatches(data)
	var parts []string
	for _, encoded := range whole {
		parts = append(parts, r.batch(encoded))
	}
	return "[" + strings.Join(parts, " ") + "]"
}

func (r *renderer) batch(encoded []byte) string {
	var b kmsg.RecordBatch
	if err := b.ReadFrom(encoded); err != nil {
		return fmt.Sprintf("(undecodable: %v)", err)
	}
	text := fmt.Sprintf("(offsets %d+%d count %d epoch %d magic %d attributes %#x times %s..%s", b.FirstOffset, b.LastOffsetDelta,
		b.NumRecords, b.PartitionLeaderEpoch, b.Magic, b.Attributes, r.number("", b.FirstTimestamp), r.number("", b.MaxTimestamp))
	if b.ProducerID != -1 || b.ProducerEpoch != -1 || b.FirstSequence != -1 {
		text += fmt.Sprintf(" from %s/%d/%d", r.number("ProducerID", b.ProducerID), b.ProducerEpoch, b.FirstSequence)
	}
	if uint32(b.CRC) != crc32.Checksum(encoded[crcEnd:], castagnoli) {
		text += " with a wrong CRC"
	}
	data, err := decompressor.Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&codecBits))
	if err != nil {
		return fmt.Sprintf("%s, not decompressed: %v)", text, err)
	}
	for len(data) > 0 {
		var rec kmsg.Record
		length, n := binary.Varint(data)
		if n <= 0 || length < 0 || length > int64(len(data)-n) || rec.ReadFrom(data[:n+int(length)]) != nil {
			return fmt.Sprintf("%s, then %s)", text, r.bytes(data))
		}
		text += fmt.Sprintf(" %d@%d:%s=%s", rec.OffsetDelta, rec.TimestampDelta64, r.bytes(rec.Key), r.bytes(rec.Value))
		for _, h := range rec.Headers {
			text += fmt.Sprintf(",%q=%s", h.Key, r.bytes(h.Value))
		}
		data = data[n+int(length):]
	}
	return text + ")"
}

func flipLastBit(data []byte) []byte {
	data = bytes.Clone(data)
	data[len(data)-1] ^= 1
	return data
}

// xerialFrame wraps one snappy block as Java's client does.
func xerialFrame(block []byte) []byte {
	header := []byte("\x82SNAPPY\x00\x00\x00\x00\x01\x00\x00\x00\x01")
	return append(binary.BigEndian.AppendUint32(header, uint32(len(block))), block...)
}
