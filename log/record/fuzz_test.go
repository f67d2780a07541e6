package record_test

import (
	"bytes"
	"encoding/binary"
	"slices"
	"testing"

	"github.com/klauspost/compress/snappy"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
)

// The checksum is made good, so that the input reaches each codec's framing and the parser.
func FuzzValidate(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(encode(f, codec, sample(3)...)))
		f.Add([]byte(encode(f, codec, record.Record{})))
		f.Add([]byte(encode(f, codec, record.Record{Value: bytes.Repeat([]byte("ab"), 100)}, record.Record{Key: []byte{}})))
	}
	raw := foreign(sample(2)...)
	raw.Attributes, raw.Records = int16(record.Snappy), snappy.Encode(nil, raw.Records)
	f.Add([]byte(sealed(raw)))
	endless := foreign(record.Record{})
	endless.Records = []byte{20, 0, 0, 0, 1, 1, 0xfe, 0xff, 0xff, 0xff, 0x0f} // two billion headers
	f.Add([]byte(sealed(endless)))
	marker := foreign(record.Record{Key: []byte{0, 0, 0, 1}, Value: make([]byte, 6)})
	marker.Attributes = 0x30
	f.Add([]byte(sealed(marker)))

	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 1 << 20
		for b, err := range record.Split(data) {
			if err == nil {
				require.NoError(t, b.CheckLength())
			}
		}
		if data = slices.Clone(data); len(data) >= record.HeaderSize {
			reseal(data)
		}
		stored, readable := requireReadersAgree(t, data, limit)
		if readable {
			requireFilterKeeps(t, data, stored)
		}
		b, err := record.Validate(data, record.Rules{MaxDecompressedBytes: limit})
		if err != nil {
			return
		}
		require.True(t, readable, "a producer's batch was accepted that no consumer can read")
		recs := decode(t, b)
		require.Len(t, recs, int(b.Count()))
		plain, err := record.Validate(slices.Clone(b), record.Rules{Recompress: true})
		require.NoError(t, err)
		require.Equal(t, recs, decode(t, plain))
		requireKmsgReads(t, plain, recs)
	})
}

// requireReadersAgree returns the records of a batch, and whether it has no fault.
func requireReadersAgree(t *testing.T, b record.Batch, limit int) (recs []record.Record, readable bool) {
	t.Helper()
	var last error
	for rec, err := range b.Records(limit) {
		if last = err; err == nil {
			recs = append(recs, rec)
		}
	}
	n := 0
	err := b.Scan(limit, func(rec record.Record) bool {
		rec.Headers = recs[n].Headers
		require.Equal(t, recs[n], rec)
		n++
		return true
	})
	require.Equal(t, last, err)
	d := b.Decoder(limit)
	for d.Next() {
		require.NoError(t, d.Err())
	}
	if require.Equal(t, last, d.Err()); last != nil {
		require.Zero(t, len(d.Key())+len(d.Value())+len(d.Headers()))
	}
	require.Len(t, recs, n)
	return recs, err == nil
}

func requireFilterKeeps(t *testing.T, b record.Batch, recs []record.Record) {
	t.Helper()
	rest, err := b.Filter(nil, record.FilterOptions{KeepEmpty: true}, func(r record.Record) bool { return r.Offset > recs[0].Offset })
	require.NoError(t, err)
	require.Equal(t, append([]record.Record{}, recs[min(1, len(recs)):]...), append([]record.Record{}, decode(t, rest)...))
}

// requireKmsgReads compares an uncompressed batch's records with what another parser finds.
func requireKmsgReads(t *testing.T, b record.Batch, recs []record.Record) {
	t.Helper()
	rest := []byte(b[record.HeaderSize:])
	for _, rec := range recs {
		length, n := binary.Varint(rest)
		var r kmsg.Record
		require.NoError(t, r.ReadFrom(rest[:n+int(length)]))
		require.Equal(t, rec.Offset, int64(r.OffsetDelta))
		require.Equal(t, [][]byte{rec.Key, rec.Value}, [][]byte{r.Key, r.Value})
		require.Len(t, r.Headers, len(rec.Headers))
		rest = rest[n+int(length):]
	}
	require.Empty(t, rest)
}
