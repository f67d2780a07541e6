package logs

import (
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// The small log has 4 segments and the large one 400. A smaller one would be read from
// the processor's cache, and the comparison would be of that with memory.
const (
	growth       = 100
	smallBytes   = 4 * segmentBytes
	segmentBytes = 8 << 20
	smallLog     = "a hundredth"
)

// appendingMore appends two segments' worth, one record a batch, and waits until that is
// synced. It then cuts the log back, so that every round finds the same one.
func appendingMore(s ours, size int) measure.Contender {
	return func(b *testing.B) measure.Sample {
		end, n, passes := s.EndOffset(), storedIn(scaled[int64](2*segmentBytes), size), 2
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

// bareRate is how fast records are read at random from a log's segments, with one call
// each and nothing to look up.
func (s ours) bareRate(b *testing.B, size int) float64 {
	names, err := filepath.Glob(filepath.Join(s.dir, "*.log"))
	require.NoError(b, err)
	files, rng, value := make([]*os.File, len(names)-1), rand.New(rand.NewPCG(2, 2)), make([]byte, size)
	for i := range files { // all but the last are full
		files[i], err = os.Open(names[i])
		require.NoError(b, err)
		defer files[i].Close()
	}
	reads, span, began := scaled(100_000), scaled[int64](segmentBytes)-4*int64(size), time.Now()
	for i := 0; i < reads && err == nil; i++ {
		_, err = files[rng.IntN(len(files))].ReadAt(value, rng.Int64N(span))
	}
	require.NoError(b, err)
	return float64(reads) / time.Since(began).Seconds()
}

// singles returns a log of n records, each in its own batch, that has just been opened.
// It is filled as a follower's is, which takes a tenth of the time.
func singles(b *testing.B, segmentBytes int64, size int, n int64) ours {
	dir, open, value := b.TempDir(), openSegmented(segmentBytes), newValues(1, size)[0]
	s, err := open(dir, false)
	require.NoError(b, err)
	var batches []byte
	encoding := record.BatchOptions{DefaultTime: time.Now()}
	for offset := int64(0); offset < n && err == nil; offset++ {
		at := len(batches)
		stamp(value, offset)
		if batches, err = record.AppendBatch(batches, encoding, record.Record{Value: value}); err != nil {
			break
		}
		if record.Batch(batches[at:]).SetBaseOffset(offset); len(batches) > 1<<20 || offset == n-1 {
			err, batches = s.(ours).AppendAsFollower(batches), batches[:0]
		}
	}
	require.NoError(b, errors.Join(err, s.Close()))
	s, err = open(dir, false)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, s.Close()) })
	return s.(ours)
}

func BenchmarkGrowth(b *testing.B) {
	eachSize(b, func(b *testing.B, size int, label string) {
		n, segment := storedIn(scaled[int64](smallBytes), size), scaled[int64](segmentBytes)
		small, large := singles(b, segment, size, n), singles(b, segment, size, growth*n)
		metric := measure.Metric{Unit: recordRate, Target: 1 / 1.3}
		b.Run("read", func(b *testing.B) {
			bare := func(b *testing.B) measure.Sample { return measure.Sample{recordRate: large.bareRate(b, size)} }
			measure.Compare(b, "Reading at random, 100 times the data and segments, "+label,
				measure.Contenders{measure.Ours: readingAtRandom(large, size), smallLog: readingAtRandom(small, size), measure.Bare: bare}, metric)
		})
		b.Run("append", func(b *testing.B) {
			measure.Compare(b, "Appending, 100 times the data and segments, "+label,
				measure.Contenders{measure.Ours: appendingMore(large, size), smallLog: appendingMore(small, size)}, metric)
		})
	})
}
