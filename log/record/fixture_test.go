package record_test

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/brokerkit/brokerkit/log/record"
)

var codecs = []record.Codec{record.None, record.Gzip, record.Snappy, record.LZ4, record.Zstd}

func eachCodec(t *testing.T, test func(*testing.T, record.Codec)) {
	t.Helper()
	for _, codec := range codecs {
		t.Run(codec.String(), func(t *testing.T) { test(t, codec) })
	}
}

// sample returns n records with offsets from 0 and timestamps from 1000.
func sample(n int) []record.Record {
	recs := make([]record.Record, n)
	for i := range recs {
		recs[i] = record.Record{
			Offset:  int64(i),
			Time:    time.UnixMilli(int64(1000 + i)),
			Key:     fmt.Appendf(nil, "key-%d", i),
			Value:   fmt.Appendf(nil, "value %d of a run of records that are much alike", i),
			Headers: []record.Header{{Key: "trace", Value: []byte{byte(i)}}},
		}
	}
	return recs
}

func drawRecords(t *rapid.T) []record.Record {
	bytes := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 200))
	recs := make([]record.Record, rapid.IntRange(1, 12).Draw(t, "count"))
	for i := range recs {
		recs[i] = record.Record{
			Offset: int64(i),
			Time:   record.Time(rapid.Int64Range(-1, 1<<45).Draw(t, "time")),
			Key:    bytes.Draw(t, "key"),
			Value:  bytes.Draw(t, "value"),
		}
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			h := record.Header{Key: rapid.String().Draw(t, "name"), Value: bytes.Draw(t, "header")}
			recs[i].Headers = append(recs[i].Headers, h)
		}
	}
	return recs
}

func encode(t require.TestingT, codec record.Codec, recs ...record.Record) record.Batch {
	b, err := record.AppendBatch(nil, record.BatchOptions{Codec: codec}, recs...)
	require.NoError(t, err)
	return b
}

func decode(t require.TestingT, b record.Batch) []record.Record {
	require.NoError(t, b.CheckCRC())
	var recs []record.Record
	for rec, err := range b.Records(0) {
		require.NoError(t, err)
		recs = append(recs, rec)
	}
	return recs
}

// foreign builds a batch with kmsg, which shares no code with this package.
func foreign(recs ...record.Record) kmsg.RecordBatch {
	b := kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		LastOffsetDelta: int32(len(recs) - 1), NumRecords: int32(len(recs)),
		FirstTimestamp: record.Timestamp(recs[0].Time), MaxTimestamp: -1,
	}
	for _, rec := range recs {
		timestamp := record.Timestamp(rec.Time)
		b.MaxTimestamp = max(b.MaxTimestamp, timestamp)
		r := kmsg.Record{TimestampDelta64: timestamp - b.FirstTimestamp, OffsetDelta: int32(rec.Offset), Key: rec.Key, Value: rec.Value}
		for _, h := range rec.Headers {
			r.Headers = append(r.Headers, kmsg.Header{Key: h.Key, Value: h.Value})
		}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	return b
}

// sealed encodes b with a true length and checksum.
func sealed(b kmsg.RecordBatch) record.Batch { return reseal(b.AppendTo(nil)) }

func reseal(data []byte) record.Batch {
	binary.BigEndian.PutUint32(data[8:], uint32(len(data)-12))
	binary.BigEndian.PutUint32(data[17:], crc32.Checksum(data[21:], crc32.MakeTable(crc32.Castagnoli)))
	return data
}
