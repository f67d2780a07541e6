package logs

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	tidwall "github.com/tidwall/wal"

	"github.com/brokerkit/brokerkit/test/internal/measure"
)

// readingInOrder reads 128 MiB from the page cache. Opening the store is timed too,
// since tidwall/wal reads its last segment then.
func readingInOrder(b *testing.B, open opener, size int) measure.Contender {
	n := recordsIn(scaled[int64](128<<20), size)
	dir := filled(b, open, newValues(batchLength, size), n)
	return func(b *testing.B) measure.Sample {
		const passes = 3
		runtime.GC()
		var elapsed time.Duration
		for range passes {
			began := time.Now()
			s, err := open(dir, false)
			require.NoError(b, err)
			requireInOrder(b, s, size, n)
			elapsed += time.Since(began)
			require.NoError(b, s.Close())
		}
		return measure.Sample{recordRate: float64(passes*n) / elapsed.Seconds()}
	}
}

// Each side gives its reader memory to keep and change.
func BenchmarkReadingInOrder(b *testing.B) {
	inOrder(b, "Reading in order", openOurs, tidwall.Options{})
}

// Each side lends its own memory.
func BenchmarkBorrowingInOrder(b *testing.B) {
	inOrder(b, "Reading in order without copying", openBorrowing, tidwall.Options{NoCopy: true})
}

func inOrder(b *testing.B, work string, open opener, theirs tidwall.Options) {
	eachSize(b, func(b *testing.B, size int, label string) {
		measure.Compare(b, work+", "+label, measure.Contenders{
			measure.Ours:  readingInOrder(b, open, size),
			"tidwall/wal": readingInOrder(b, openTidwall(theirs), size),
			measure.Bare:  readingInOrder(b, openBare(size), size),
		}, measure.Metric{Unit: recordRate, Target: 2})
	})
}

// opened returns a store that [filled] made, open until the benchmark ends.
func opened(b *testing.B, open opener, values [][]byte, n int64) store {
	s, err := open(filled(b, open, values, n), false)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, s.Close()) })
	return s
}

const randomReads = 100_000

// readingAtRandom reads single records from the page cache, and checks each.
func readingAtRandom(s store, size int) measure.Contender {
	rng := rand.New(rand.NewPCG(1, 1))
	return func(b *testing.B) measure.Sample {
		end, err := s.end()
		require.NoError(b, err)
		runtime.GC()
		reads, began := scaled(randomReads), time.Now()
		for range reads {
			offset := rng.Int64N(end)
			if value, err := s.read(offset); err != nil || len(value) != size || stampOf(value) != offset {
				b.Fatalf("offset %d gave %d bytes that are not its own: %v", offset, len(value), err)
			}
		}
		return measure.Sample{recordRate: float64(reads) / time.Since(began).Seconds()}
	}
}

func BenchmarkReadingAtRandom(b *testing.B) {
	eachSize(b, func(b *testing.B, size int, label string) {
		many := newValues(1000, size)
		n := scaled[int64](64<<20) / int64(size*len(many)) * int64(len(many))
		measure.Compare(b, "Reading one record at random, "+label, measure.Contenders{
			measure.Ours: readingAtRandom(singles(b, 0, size, n), size),
			// These two read a record in the same way however it was appended.
			"raft-wal":   readingAtRandom(opened(b, openRaftWAL, many, n), size),
			measure.Bare: readingAtRandom(opened(b, openBare(size), many, n), size),
		}, measure.Metric{Unit: recordRate, Target: 3})
	})
}
