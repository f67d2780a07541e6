package record_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/brokerkit/brokerkit/log/record"
)

func TestValidBatchIsStoredAsItArrived(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec record.Codec) {
		data := encode(t, codec, sample(10)...)
		original := slices.Clone(data)
		b, err := record.Validate(data, record.Rules{MaxBytes: len(data), RequireKeys: true, Recompress: true, Codec: codec})
		require.NoError(t, err)
		require.Equal(t, original, b)
		require.Same(t, &data[0], &b[0])
	})
}

func TestMaxTimestampComesFromTheRecords(t *testing.T) {
	recs := sample(3)
	recs[1].Time = time.UnixMilli(5000)
	for _, claimed := range []int64{-1, 0, 1 << 50} {
		sent := foreign(recs...)
		sent.MaxTimestamp = claimed
		b, err := record.Validate(sealed(sent), record.Rules{})
		require.NoError(t, err)
		require.Equal(t, sealed(foreign(recs...)), b)
	}
}

func TestProducerCannotSetABrokersFlags(t *testing.T) {
	sent := foreign(sample(3)...)
	sent.Attributes = 0x48 // log append time, delete horizon
	b, err := record.Validate(sealed(sent), record.Rules{})
	require.NoError(t, err)
	require.Equal(t, sealed(foreign(sample(3)...)), b)

	_, err = record.Validate(sealed(sent), record.Rules{AppendTime: time.UnixMilli(1)})
	require.ErrorIs(t, err, record.ErrTimestamp)
}

func TestBatchThatLiesIsRefused(t *testing.T) {
	offsets := func(offsets ...int64) func(*kmsg.RecordBatch) {
		recs := sample(3)
		for i := range recs {
			recs[i].Offset = offsets[i]
		}
		return func(b *kmsg.RecordBatch) { b.Records = foreign(recs...).Records }
	}
	only := func(rec string) func(*kmsg.RecordBatch) {
		return func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 1, 0, []byte(rec) }
	}
	for name, c := range map[string]struct {
		spoil func(*kmsg.RecordBatch)
		want  error
	}{
		"nonzero base offset":  {func(b *kmsg.RecordBatch) { b.FirstOffset = 1 }, record.ErrInvalid},
		"no records":           {func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta, b.Records = 0, -1, nil }, record.ErrInvalid},
		"count against delta":  {func(b *kmsg.RecordBatch) { b.LastOffsetDelta = 9 }, record.ErrInvalid},
		"fewer than declared":  {func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 4, 3 }, record.ErrInvalid},
		"more than declared":   {func(b *kmsg.RecordBatch) { b.NumRecords, b.LastOffsetDelta = 2, 1 }, record.ErrInvalid},
		"repeated offset":      {offsets(0, 0, 2), record.ErrInvalid},
		"offset past the end":  {offsets(0, 1, 3), record.ErrInvalid},
		"negative offset":      {offsets(-1, 1, 2), record.ErrInvalid},
		"control":              {func(b *kmsg.RecordBatch) { b.Attributes = 0x20 }, record.ErrInvalid},
		"producer no sequence": {func(b *kmsg.RecordBatch) { b.ProducerID = 4 }, record.ErrInvalid},
		"record too long":      {only("\x7e\x00\x00\x00\x01\x01\x00"), record.ErrInvalid},
		"padded record":        {only("\x0e\x00\x00\x00\x01\x01\x00\x00"), record.ErrInvalid},
		"key past the record":  {only("\x0c\x00\x00\x00\x7e\x01\x00"), record.ErrInvalid},
		"negative headers":     {only("\x0c\x00\x00\x00\x01\x01\x01"), record.ErrInvalid},
		"a billion headers":    {only("\x14\x00\x00\x00\x01\x01\xfe\xff\xff\xff\x07"), record.ErrInvalid},
		"null header key":      {only("\x10\x00\x00\x00\x01\x01\x02\x01\x01"), record.ErrInvalid},
		"six-byte varint":      {only("\x16\x00\x00\x80\x80\x80\x80\x80\x00\x01\x01\x00"), record.ErrInvalid},
		"not gzip":             {func(b *kmsg.RecordBatch) { b.Attributes = 1 }, record.ErrCorrupt},
		"unknown codec":        {func(b *kmsg.RecordBatch) { b.Attributes = 5 }, record.ErrCodec},
		"future magic":         {func(b *kmsg.RecordBatch) { b.Magic = 3 }, record.ErrCorrupt},
	} {
		b := foreign(sample(3)...)
		c.spoil(&b)
		_, err := record.Validate(sealed(b), record.Rules{})
		require.ErrorIs(t, err, c.want, name)
	}
}

func TestProducerSendsExactlyOneIntactBatch(t *testing.T) {
	b := encode(t, record.None, sample(2)...)
	damaged := slices.Clone(b)
	damaged[len(b)-1]++
	for name, c := range map[string]struct {
		data []byte
		want error
	}{
		"nothing":             {nil, record.ErrInvalid},
		"cut short":           {b[:len(b)-1], record.ErrInvalid},
		"two":                 {slices.Concat(b, b), record.ErrInvalid},
		"damaged":             {damaged, record.ErrCorrupt},
		"garbage after":       {slices.Concat(b, make([]byte, 40)), record.ErrCorrupt},
		"fragment of another": {slices.Concat(b, b[:70]), nil},
	} {
		got, err := record.Validate(c.data, record.Rules{})
		require.ErrorIs(t, err, c.want, name)
		if err == nil {
			require.Equal(t, b, got)
		}
	}
	_, err := record.Validate(b, record.Rules{MaxBytes: len(b) - 1})
	require.ErrorIs(t, err, record.ErrTooLarge)
}

func TestOldMessageFormatsAreRefusedByName(t *testing.T) {
	v0, v1 := kmsg.MessageV0{MessageSize: 15, Value: []byte("x")}, kmsg.MessageV1{MessageSize: 23, Magic: 1, Value: []byte("x")}
	for _, data := range [][]byte{v0.AppendTo(nil), v1.AppendTo(nil)} {
		_, err := record.Validate(data, record.Rules{})
		require.ErrorIs(t, err, record.ErrMagic)
	}
}

func rejected(t *testing.T, err error) (indexes []int32) {
	t.Helper()
	var e *record.RejectedError
	require.ErrorAs(t, err, &e)
	for _, r := range e.Records {
		indexes = append(indexes, r.Index)
	}
	return indexes
}

func TestCompactedTopicNamesItsKeylessRecords(t *testing.T) {
	recs := sample(4)
	recs[1].Key, recs[2].Key, recs[3].Key = nil, []byte{}, nil
	_, err := record.Validate(encode(t, record.Snappy, recs...), record.Rules{RequireKeys: true})
	require.ErrorIs(t, err, record.ErrInvalid)
	require.ErrorContains(t, err, "record 1 has no key")
	require.Equal(t, []int32{1, 3}, rejected(t, err))

	_, err = record.Validate(encode(t, record.None, make([]record.Record, 5000)...), record.Rules{RequireKeys: true})
	require.Len(t, rejected(t, err), 1000)
}

func TestPastAndFutureHaveSeparateLimits(t *testing.T) {
	recs := append(sample(5), record.Record{}) // 1000 to 1004, then none
	b := encode(t, record.None, recs...)
	_, err := record.Validate(b, record.Rules{Earliest: time.UnixMilli(1001)})
	require.ErrorIs(t, err, record.ErrTimestamp)
	require.Equal(t, []int32{0}, rejected(t, err))
	_, err = record.Validate(b, record.Rules{Latest: time.UnixMilli(1002)})
	require.Equal(t, []int32{3, 4}, rejected(t, err))
	_, err = record.Validate(b, record.Rules{Earliest: time.UnixMilli(1000), Latest: time.UnixMilli(1004)})
	require.NoError(t, err)
}

func TestAppendTimeReplacesEveryTimeAndLiftsTheLimits(t *testing.T) {
	now := time.UnixMilli(777_000)
	b, err := record.Validate(encode(t, record.LZ4, sample(3)...), record.Rules{AppendTime: now, Earliest: now})
	require.NoError(t, err)
	for _, rec := range decode(t, b) {
		require.Equal(t, now, rec.Time)
	}
}

func TestRecompressionKeepsRecordsAndProducer(t *testing.T) {
	eachCodec(t, func(t *testing.T, from record.Codec) {
		producer := &record.Producer{ID: 3, Epoch: 2, Sequence: 1}
		sent, err := record.AppendBatch(nil, record.BatchOptions{Codec: from, Producer: producer}, sample(50)...)
		require.NoError(t, err)
		for _, to := range codecs {
			want, err := record.AppendBatch(nil, record.BatchOptions{Codec: to, Producer: producer}, sample(50)...)
			require.NoError(t, err)
			got, err := record.Validate(sent, record.Rules{Recompress: true, Codec: to})
			require.NoError(t, err)
			require.Equal(t, record.Batch(want), got)
		}
	})
}

func TestLimitsApplyAfterRecompression(t *testing.T) {
	small := encode(t, record.Zstd, sample(200)...)
	_, err := record.Validate(small, record.Rules{MaxBytes: len(small), Recompress: true, Codec: record.None})
	require.ErrorIs(t, err, record.ErrTooLarge)

	plain := encode(t, record.None, sample(200)...)
	_, err = record.Validate(plain, record.Rules{MaxDecompressedBytes: 100, Recompress: true, Codec: record.Zstd})
	require.ErrorIs(t, err, record.ErrTooLarge, "no reader could decompress it")
}

func TestOnlyCompressedRecordsAreLimitedOneByOne(t *testing.T) {
	rec := record.Record{Value: make([]byte, 44)} // with six bytes besides
	_, err := record.Validate(encode(t, record.Gzip, rec, rec), record.Rules{MaxRecordBytes: 50})
	require.NoError(t, err)
	_, err = record.Validate(encode(t, record.Gzip, rec), record.Rules{MaxRecordBytes: 49})
	require.ErrorIs(t, err, record.ErrInvalid)
	_, err = record.Validate(encode(t, record.None, rec), record.Rules{MaxRecordBytes: 49})
	require.NoError(t, err)
}

// FuzzValidate checks that nothing panics, and that whatever is accepted can be
// read and compacted. It repairs checksums so that mutations reach the parser.
