package logs

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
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
	rateKept     = "% of the rate kept"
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

// readingBare reads records' worth of bytes at random from a log's segments, with one call each and
// nothing to look up. No run repeats another's positions, which would then be in a cache.
func (s ours) readingBare(size int) measure.Contender {
	rng := rand.New(rand.NewPCG(2, 2))
	return func(b *testing.B) measure.Sample {
		names, err := filepath.Glob(filepath.Join(s.dir, "*.log"))
		require.NoError(b, err)
		files, value := make([]*os.File, len(names)-1), make([]byte, size)
		for i := range files { // all but the last are full
			files[i], err = os.Open(names[i])
			require.NoError(b, err)
			defer files[i].Close()
		}
		reads, span, began := scaled(randomReads), scaled[int64](segmentBytes)-4*int64(size), time.Now()
		for i := 0; i < reads && err == nil; i++ {
			_, err = files[rng.IntN(len(files))].ReadAt(value, rng.Int64N(span))
		}
		require.NoError(b, err)
		return measure.Sample{recordRate: float64(reads) / time.Since(began).Seconds()}
	}
}

// cached gives a reader's result from a run that the page cache served.
//
// A kernel may evict idle pages although memory is free, as those of many virtual machines do. One
// read from the disk takes as long as ten from the cache, and only a large log has idle pages. So
// the files are read through first, and a run that went to the disk all the same is repeated.
func (s ours) cached(read measure.Contender) measure.Contender {
	const attempts, blocksPerPage = 10, 8
	return func(b *testing.B) measure.Sample {
		for range attempts {
			s.readFiles(b)
			before := blocksRead(b)
			sample := read(b)
			if (blocksRead(b)-before)/blocksPerPage <= randomReads/1000 {
				return sample
			}
		}
		b.Fatalf("the page cache did not keep the log for one run in %d", attempts)
		return nil
	}
}

func (s ours) readFiles(b *testing.B) {
	names, err := filepath.Glob(filepath.Join(s.dir, "[0-9]*"))
	require.NoError(b, err)
	buffer := make([]byte, bareWindow)
	for _, name := range names {
		f, err := os.Open(name)
		for err == nil {
			_, err = f.Read(buffer)
		}
		require.ErrorIs(b, err, io.EOF)
		require.NoError(b, f.Close())
	}
}

// blocksRead returns how many blocks of 512 B this process has had from the disk.
func blocksRead(b *testing.B) int64 {
	var usage syscall.Rusage
	require.NoError(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return usage.Inblock
}

// keeping adds to a reader of the large log what share it keeps of its rate on the small one.
func keeping(large, small measure.Contender) measure.Contender {
	return func(b *testing.B) measure.Sample {
		sample := large(b)
		sample[rateKept] = 100 * sample[recordRate] / small(b)[recordRate]
		return sample
	}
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
			readSmall := small.cached(readingAtRandom(small, size))
			measure.Compare(b, "Reading at random, 100 times the data and segments, "+label, measure.Contenders{
				measure.Ours: keeping(large.cached(readingAtRandom(large, size)), readSmall),
				smallLog:     readSmall,
				measure.Bare: keeping(large.cached(large.readingBare(size)), small.cached(small.readingBare(size))),
			}, metric, measure.Metric{Unit: rateKept, Target: 1, Against: measure.Bare})
		})
		b.Run("append", func(b *testing.B) {
			measure.Compare(b, "Appending, 100 times the data and segments, "+label,
				measure.Contenders{measure.Ours: appendingMore(large, size), smallLog: appendingMore(small, size)}, metric)
		})
	})
}
