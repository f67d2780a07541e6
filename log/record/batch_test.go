package record_test

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/brokerkit/brokerkit/log/record"
)

func TestEncodingEqualsAnIndependentCodec(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		recs := drawRecords(t)
		theirs := sealed(foreign(recs...))
		require.Equal(t, theirs, encode(t, record.None, recs...))
		require.Equal(t, recs, decode(t, theirs))
	})
}

func TestHeaderFieldsNeedOnlyTheHeader(t *testing.T) {
	whole := sealed(kmsg.RecordBatch{
		FirstOffset: 1 << 40, PartitionLeaderEpoch: 7, Magic: 2, Attributes: 0x53, LastOffsetDelta: 9,
		FirstTimestamp: 111, MaxTimestamp: 222, ProducerID: 1 << 33, ProducerEpoch: 5, FirstSequence: 20,
		NumRecords: 4, Records: make([]byte, 100),
	})
	b := whole[:record.HeaderSize]
	size, err := record.CheckHeader(b)
	require.NoError(t, err)
	horizon, hasHorizon := b.DeleteHorizon()
	require.Equal(t, []int{161, 161}, []int{size, b.Size()})
	require.Equal(t, []int64{1 << 40, 1<<40 + 9, 111, 222, 1 << 33},
		[]int64{b.BaseOffset(), b.LastOffset(), horizon, b.MaxTimestamp(), b.ProducerID()})
	require.Equal(t, []int32{7, 4, 5, 20, 29},
		[]int32{b.LeaderEpoch(), b.Count(), int32(b.ProducerEpoch()), b.BaseSequence(), b.LastSequence()})
	require.Equal(t, []bool{true, true, false, false}, []bool{hasHorizon, b.Transactional(), b.Control(), b.LogAppendTime()})
	require.Equal(t, record.LZ4, b.Codec())
	require.ErrorIs(t, b.CheckCRC(), record.ErrCorrupt)
}

func TestSequenceWrapsToZero(t *testing.T) {
	opts := record.BatchOptions{Producer: &record.Producer{ID: 0, Epoch: 1, Sequence: math.MaxInt32 - 1}}
	data, err := record.AppendBatch(nil, opts, sample(3)...)
	require.NoError(t, err)
	require.Zero(t, record.Batch(data).ProducerID())
	require.Zero(t, record.Batch(data).LastSequence())
	require.EqualValues(t, -1, encode(t, record.None, sample(3)...).LastSequence())
}

func TestSettersKeepTheChecksumValid(t *testing.T) {
	b := encode(t, record.Gzip, sample(2)...)
	b.SetBaseOffset(50)
	b.SetLeaderEpoch(3)
	require.NoError(t, b.CheckCRC())
	for i, rec := range decode(t, b) {
		require.EqualValues(t, 50+i, rec.Offset)
	}
}

func TestDefaultTimeFillsOnlyMissingTimes(t *testing.T) {
	recs := []record.Record{{}, {Time: time.UnixMilli(5)}}
	b, err := record.AppendBatch(nil, record.BatchOptions{DefaultTime: time.UnixMilli(70)}, recs...)
	require.NoError(t, err)
	require.Equal(t, []record.Record{{Time: time.UnixMilli(70)}, {Offset: 1, Time: time.UnixMilli(5)}}, decode(t, b))
	require.EqualValues(t, 70, record.Batch(b).MaxTimestamp())
}

func TestAppendBatchLeavesTheBufferAloneOnError(t *testing.T) {
	for _, c := range []struct {
		opts record.BatchOptions
		recs []record.Record
		want error
	}{
		{record.BatchOptions{}, nil, record.ErrInvalid},
		{record.BatchOptions{Codec: 6}, sample(1), record.ErrCodec},
		{record.BatchOptions{Codec: record.Zstd, MaxDecompressedBytes: 100}, sample(5), record.ErrTooLarge},
	} {
		out, err := record.AppendBatch([]byte("before"), c.opts, c.recs...)
		require.ErrorIs(t, err, c.want)
		require.Equal(t, "before", string(out))
	}
}

func TestEveryFlippedBitIsCaughtOutsideOffsetAndEpoch(t *testing.T) {
	b := encode(t, record.None, sample(2)...)
	for at := range b {
		for bit := range 8 {
			b[at] ^= 1 << bit
			if unprotected := at < 8 || (at >= 12 && at < 16); !unprotected {
				require.Error(t, b.CheckCRC(), "byte %d bit %d", at, bit)
			}
			b[at] ^= 1 << bit
		}
	}
}

func TestCheckHeaderRefusesImpossibleFields(t *testing.T) {
	for name, spoil := range map[string]func(*kmsg.RecordBatch){
		"zeros":              func(b *kmsg.RecordBatch) { *b = kmsg.RecordBatch{} },
		"short length":       func(b *kmsg.RecordBatch) { b.Length = 48 },
		"negative length":    func(b *kmsg.RecordBatch) { b.Length = -1 },
		"overflowing length": func(b *kmsg.RecordBatch) { b.Length = math.MaxInt32 },
		"future magic":       func(b *kmsg.RecordBatch) { b.Magic = 3 },
		"negative offset":    func(b *kmsg.RecordBatch) { b.FirstOffset = -1 },
		"overflowing offset": func(b *kmsg.RecordBatch) { b.FirstOffset = math.MaxInt64 - 1 },
		"negative delta":     func(b *kmsg.RecordBatch) { b.LastOffsetDelta, b.NumRecords = -1, 0 },
		"negative count":     func(b *kmsg.RecordBatch) { b.NumRecords = -1 },
		"too many records":   func(b *kmsg.RecordBatch) { b.NumRecords = 3 },
	} {
		b := foreign(sample(2)...)
		b.Length = 100
		spoil(&b)
		_, err := record.CheckHeader(b.AppendTo(nil))
		require.ErrorIs(t, err, record.ErrCorrupt, name)
		require.NotErrorIs(t, err, record.ErrIncomplete, name)
	}
}

func TestSplitKeepsTheWholeBatchesBeforeAnyCut(t *testing.T) {
	first, second := encode(t, record.None, sample(1)...), encode(t, record.LZ4, sample(3)...)
	data := slices.Concat(first, second)
	for cut := len(first); cut <= len(data); cut++ {
		var got []record.Batch
		var failure error
		for b, err := range record.Split(data[:cut]) {
			if failure = err; err == nil {
				got = append(got, b)
			}
		}
		switch cut {
		case len(data):
			require.NoError(t, failure)
			require.Equal(t, []record.Batch{first, second}, got)
		case len(first):
			require.NoError(t, failure)
		default:
			require.ErrorIs(t, failure, record.ErrIncomplete)
			require.ErrorIs(t, failure, record.ErrCorrupt)
			require.Equal(t, []record.Batch{first}, got)
		}
	}
}

func TestDecodedRecordsSurviveLaterCalls(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec record.Codec) {
		got := decode(t, encode(t, codec, sample(3)...))
		decode(t, encode(t, codec, record.Record{Value: make([]byte, 1000)}))
		_ = append(got[0].Key, "must not spill into the value"...)
		require.Equal(t, sample(3), got)
	})
}

func TestScanStopsWhenAsked(t *testing.T) {
	var keys []string
	require.NoError(t, encode(t, record.Zstd, sample(5)...).Scan(0, func(r record.Record) bool {
		keys = append(keys, string(r.Key))
		return r.Offset < 1
	}))
	require.Equal(t, []string{"key-0", "key-1"}, keys)
}
