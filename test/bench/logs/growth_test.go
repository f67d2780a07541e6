package logs

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// The small log has about 4 segments of 1 MiB, and the large one 400.
const (
	growth       = 100
	smallBytes   = 4 << 20
	segmentBytes = 1 << 20
	smallLog     = "a hundredth"
)

// appendingMore appends two segments' worth, one record a batch, and waits until that is
// synced. It then cuts the log back, so that every round finds the same one.
func appendingMore(s ours, size int) measure.Contender {
	return func(b *testing.B) measure.Sample {
		end, n, passes := s.EndOffset(), storedIn(2*segmentBytes, size), max(scaled(8), 1)
		var elapsed time.Duration
		for range passes {
			began := time.Now()
			extend(b, s, newValues(1, size), n)
			require.NoError(b, s.Sync())
			elapsed += time.Since(began)
			value, err := s.read(end + n - 1)
			require.NoError(b, err)
			require.Equal(b, end+n-1, stampOf(value))
			require.NoError(b, s.TruncateEnd(end))
		}
		return measure.Sample{recordRate: float64(int64(passes)*n) / elapsed.Seconds()}
	}
}

// storedIn returns how many records take about that many bytes, each in its own batch.
func storedIn(bytes int64, size int) int64 {
	const framing = 70
	return bytes / int64(size+framing)
}

func BenchmarkGrowth(b *testing.B) {
	eachSize(b, func(b *testing.B, size int, label string) {
		n, open := storedIn(scaled[int64](smallBytes), size), openSegmented(segmentBytes)
		small := opened(b, open, newValues(1, size), n).(ours)
		large := opened(b, open, newValues(1, size), growth*n).(ours)
		metric := measure.Metric{Unit: recordRate, Target: 1 / 1.3}
		b.Run("read", func(b *testing.B) {
			measure.Compare(b, "Reading at random, 100 times the data and segments, "+label,
				measure.Contenders{measure.Ours: readingAtRandom(large, size), smallLog: readingAtRandom(small, size)}, metric)
		})
		b.Run("append", func(b *testing.B) {
			measure.Compare(b, "Appending, 100 times the data and segments, "+label,
				measure.Contenders{measure.Ours: appendingMore(large, size), smallLog: appendingMore(small, size)}, metric)
		})
	})
}
