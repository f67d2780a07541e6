package record_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/brokerkit/brokerkit/log/record"
)

func keepAll(record.Record) bool  { return true }
func keepNone(record.Record) bool { return false }

func TestFilterKeepsOffsetsTimesAndProducer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		opts := record.BatchOptions{Codec: rapid.SampledFrom(codecs).Draw(t, "codec"), Producer: &record.Producer{ID: 8, Epoch: 1, Sequence: 40}}
		data, err := record.AppendBatch(nil, opts, drawRecords(t)...)
		require.NoError(t, err)
		original := record.Batch(data)
		if rapid.Bool().Draw(t, "log append time") {
			original, err = record.Validate(original, record.Rules{AppendTime: time.UnixMilli(12345)})
			require.NoError(t, err)
		}
		original.SetBaseOffset(100)
		original.SetLeaderEpoch(6)
		b := original
		for range 3 {
			var want []record.Record
			latest, all := record.NoTimestamp, decode(t, b)
			filter := record.FilterOptions{KeepEmpty: true, DeleteHorizon: record.Time(rapid.Int64Range(-1, 1).Draw(t, "horizon"))}
			out, err := b.Filter([]byte("before"), filter, func(record.Record) bool {
				keep := rapid.IntRange(0, 3).Draw(t, "keep") > 0
				if keep {
					want, latest = append(want, all[0]), max(latest, record.Timestamp(all[0].Time))
				}
				all = all[1:]
				return keep
			})
			require.NoError(t, err)
			require.Equal(t, "before", string(out[:6]))
			b = out[6:]
			require.Equal(t, want, decode(t, b))
			require.Equal(t, []int64{100, original.LastOffset(), 8}, []int64{b.BaseOffset(), b.LastOffset(), b.ProducerID()})
			require.Equal(t, []int32{6, 40, original.LastSequence()}, []int32{b.LeaderEpoch(), b.BaseSequence(), b.LastSequence()})
			if len(want) > 0 {
				require.Equal(t, latest, b.MaxTimestamp())
				require.Equal(t, opts.Codec, b.Codec())
			}
		}
	})
}

func TestFilterCopiesAnUnchangedBatch(t *testing.T) {
	b := encode(t, record.Gzip, sample(3)...)
	out, err := b.Filter(nil, record.FilterOptions{DeleteHorizon: time.UnixMilli(9)}, keepAll)
	require.NoError(t, err)
	require.Equal(t, b, record.Batch(out))
}

func TestEmptiedBatchIsDroppedOrKeptAsAHeader(t *testing.T) {
	b := encode(t, record.Zstd, sample(3)...)
	out, err := b.Filter(nil, record.FilterOptions{}, keepNone)
	require.NoError(t, err)
	require.Empty(t, out)

	out, err = b.Filter(nil, record.FilterOptions{KeepEmpty: true}, keepNone)
	require.NoError(t, err)
	require.Len(t, out, record.HeaderSize)
	require.Empty(t, decode(t, out))
	require.Equal(t, b.MaxTimestamp(), record.Batch(out).MaxTimestamp())

	out, err = record.Batch(out).Filter(nil, record.FilterOptions{}, keepAll)
	require.NoError(t, err)
	require.Empty(t, out)
}

func TestDeleteHorizonIsStampedOnceAndMovesNoTime(t *testing.T) {
	recs := sample(3)
	recs[1].Value = nil
	b := encode(t, record.LZ4, recs...)
	for _, horizon := range []int64{1 << 41, 1 << 42} {
		var err error
		b, err = b.Filter(nil, record.FilterOptions{DeleteHorizon: time.UnixMilli(horizon)}, keepAll)
		require.NoError(t, err)
		got, ok := b.DeleteHorizon()
		require.True(t, ok)
		require.EqualValues(t, 1<<41, got)
		require.Equal(t, recs, decode(t, b))
	}
}

func TestBatchAtTheDecompressionLimitStaysReadableOnceStamped(t *testing.T) {
	recs := sample(3)
	recs[1].Value = nil
	limit := len(foreign(recs...).Records)
	opts := record.FilterOptions{DeleteHorizon: time.UnixMilli(1 << 41), MaxDecompressedBytes: limit}
	out, err := encode(t, record.Gzip, recs...).Filter(nil, opts, keepAll)
	require.NoError(t, err)
	require.NoError(t, record.Batch(out).Scan(limit, keepAll))
}

func TestFilterDoesNotHideDamageUnderANewChecksum(t *testing.T) {
	b := encode(t, record.None, sample(3)...)
	b[len(b)-1]++
	_, err := b.Filter(nil, record.FilterOptions{}, func(r record.Record) bool { return r.Offset > 0 })
	require.ErrorIs(t, err, record.ErrCorrupt)
}

func TestPrefixEndsABatchEarly(t *testing.T) {
	recs := []record.Record{{Value: []byte("a")}, {Value: []byte("b")}, {Value: []byte("c")}}
	opts := record.BatchOptions{Codec: record.Gzip, Producer: &record.Producer{ID: 1, Sequence: 5}}
	whole, err := record.AppendBatch(nil, opts, recs...)
	require.NoError(t, err)
	want, err := record.AppendBatch(nil, opts, recs[:2]...)
	require.NoError(t, err)

	got, err := record.Batch(whole).Prefix(nil, 2, 0)
	require.NoError(t, err)
	require.Equal(t, want, got)
	for _, end := range []int64{0, 3} {
		_, err := record.Batch(whole).Prefix(nil, end, 0)
		require.ErrorIs(t, err, record.ErrInvalid)
	}
}
