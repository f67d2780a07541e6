package record_test

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
)

// fewestAllocs discounts the runs in which a pool was empty, which the race
// detector brings about at random.
func fewestAllocs(f func()) float64 {
	fewest := math.Inf(1)
	for range 30 {
		fewest = min(fewest, testing.AllocsPerRun(1, f))
	}
	return fewest
}

func TestPlainBatchesCostNoAllocation(t *testing.T) {
	recs := sample(500)
	for i := range recs {
		recs[i].Headers = nil
	}
	data := []byte(encode(t, record.None, recs...))
	count := 0
	require.Zero(t, fewestAllocs(func() {
		count = 0
		data, _ = record.AppendBatch(data[:0], record.BatchOptions{}, recs...)
		for b, err := range record.Split(data) {
			if err != nil {
				return
			}
			b, _ = record.Validate(b, record.Rules{RequireKeys: true})
			_ = b.Scan(0, func(record.Record) bool { count++; return true })
		}
	}))
	require.Equal(t, len(recs), count)

	require.Zero(t, fewestAllocs(func() {
		count = 0
		for _, err := range record.Batch(data).Records(0) {
			if err == nil {
				count++
			}
		}
	}))
	require.Equal(t, len(recs), count)
}

func TestValidateAllocatesNothingPerRecord(t *testing.T) {
	eachCodec(t, func(t *testing.T, codec record.Codec) {
		b := encode(t, codec, sample(2000)...)
		var err error
		require.LessOrEqual(t, fewestAllocs(func() { _, err = record.Validate(b, record.Rules{}) }), 4.0)
		require.NoError(t, err)
	})
}

func BenchmarkValidate(b *testing.B) {
	recs := sample(1000)
	for _, codec := range codecs {
		b.Run(codec.String(), func(b *testing.B) {
			batch := encode(b, codec, recs...)
			b.SetBytes(int64(len(foreign(recs...).Records)))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := record.Validate(batch, record.Rules{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkAppendBatch(b *testing.B) {
	recs := sample(1000)
	for _, codec := range codecs {
		b.Run(codec.String(), func(b *testing.B) {
			var data []byte
			b.SetBytes(int64(len(foreign(recs...).Records)))
			b.ReportAllocs()
			for b.Loop() {
				var err error
				if data, err = record.AppendBatch(data[:0], record.BatchOptions{Codec: codec}, recs...); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkValidatePlain is a producer's usual batch: values, and nothing else.
func BenchmarkValidatePlain(b *testing.B) {
	recs := make([]record.Record, 1000)
	for i := range recs {
		recs[i].Value = make([]byte, 100)
	}
	batch := encode(b, record.None, recs...)
	b.SetBytes(int64(len(batch)))
	for b.Loop() {
		if _, err := record.Validate(batch, record.Rules{}); err != nil {
			b.Fatal(err)
		}
	}
}
