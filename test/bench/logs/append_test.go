package logs

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	tidwall "github.com/tidwall/wal"

	"github.com/brokerkit/brokerkit/test/internal/measure"
)

const recordRate = "records/s"

// appendingDurably has some goroutines append batches to a new store for half a second,
// and then opens it again to count what is there.
func appendingDurably(open opener, goroutines, batch, size int) measure.Contender {
	return func(b *testing.B) measure.Sample {
		dir, remove := scratch(b)
		defer remove()
		s, err := open(dir, true)
		require.NoError(b, err)
		var appended, stored atomic.Int64
		var stop atomic.Bool
		var running sync.WaitGroup
		values := newValues(batch, size)
		began := time.Now()
		time.AfterFunc(scaled(500*time.Millisecond), func() { stop.Store(true) })
		for range goroutines {
			running.Go(func() {
				n := 0
				for write := s.appender(); !stop.Load(); n += batch {
					if err := write(values); err != nil {
						assert.NoError(b, err)
						break
					}
				}
				appended.Add(int64(n))
			})
		}
		running.Wait()
		elapsed := time.Since(began)

		require.NoError(b, s.Close())
		s, err = open(dir, true)
		require.NoError(b, err)
		require.NoError(b, s.scan(func(value []byte) { stored.Add(int64(len(value))) }))
		require.NoError(b, s.Close())
		require.Equal(b, appended.Load()*int64(size), stored.Load())
		return measure.Sample{recordRate: float64(appended.Load()) / elapsed.Seconds()}
	}
}

func durableAppends(b *testing.B, work string, goroutines int, target float64) {
	eachSize(b, func(b *testing.B, size int, label string) {
		measure.Compare(b, work+", "+label, measure.Contenders{
			measure.Ours:  appendingDurably(openOurs, goroutines, 1, size),
			"tidwall/wal": appendingDurably(openTidwall(tidwall.Options{}), goroutines, 1, size),
			"raft-wal":    appendingDurably(openRaftWAL, goroutines, 1, size),
			// No sync can cover more than one record of each goroutine.
			measure.Bare: appendingDurably(openBare(size), 1, goroutines, size),
		}, measure.Metric{Unit: recordRate, Target: target})
	})
}

func BenchmarkSharedSyncs(b *testing.B) { durableAppends(b, "Durable appends, 64 goroutines", 64, 20) }
func BenchmarkLoneSyncs(b *testing.B)   { durableAppends(b, "Durable appends, one goroutine", 1, 1) }

// batchLength is the number of records in an unsynced append.
const batchLength = 100

// recordsIn returns how many records have about that many bytes, in whole batches.
func recordsIn(bytes int64, size int) int64 {
	return max(bytes/int64(size*batchLength), 1) * batchLength
}

// appendingLazily appends 128 MiB to a new store, and reads it back afterwards.
func appendingLazily(open opener, size int) measure.Contender {
	return func(b *testing.B) measure.Sample {
		dir, remove := scratch(b)
		defer remove()
		s, err := open(dir, false)
		require.NoError(b, err)
		values, n := newValues(batchLength, size), recordsIn(scaled[int64](128<<20), size)
		began := time.Now()
		extend(b, s, values, n)
		elapsed := time.Since(began)
		requireInOrder(b, s, size, n)
		require.NoError(b, s.Close())
		return measure.Sample{recordRate: float64(n) / elapsed.Seconds()}
	}
}

// tidwall/wal syncs each segment that fills, so it also runs with segments as large as ours.
func BenchmarkUnsyncedBatches(b *testing.B) {
	eachSize(b, func(b *testing.B, size int, label string) {
		measure.Compare(b, "Unsynced batches of 100, "+label, measure.Contenders{
			measure.Ours:                  appendingLazily(openOurs, size),
			"tidwall/wal":                 appendingLazily(openTidwall(tidwall.Options{}), size),
			"tidwall/wal, 1 GiB segments": appendingLazily(openTidwall(tidwall.Options{SegmentSize: 1 << 30}), size),
			measure.Bare:                  appendingLazily(openBare(size), size),
		}, measure.Metric{Unit: recordRate, Target: 3})
	})
}
