package logs

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/measure"
)

const (
	keyedValueSize = 100
	preloadBatch   = 1000
	recordsPerKey  = 10
)

// keyedFixture is a store that holds many records, and the version of each key's last.
type keyedFixture struct {
	dir      string
	store    keyedStore
	versions []int64
	rng      *rand.Rand
}

func keyName(dst []byte, key int) []byte {
	return strconv.AppendInt(append(dst[:0], "account-"...), int64(key), 10)
}

// preloaded gives a store ten million records on a million keys, opens it again, and warms its cache.
// Each key has one record, and the rest go to keys at random. A value is stamped with its key.
func preloaded(b *testing.B, open func(dir string) (keyedStore, error)) *keyedFixture {
	keys := 1_000_000
	if testing.Short() {
		keys = 10_000
	}
	dir := b.TempDir()
	s, err := open(dir)
	require.NoError(b, err)
	f := &keyedFixture{dir: dir, versions: make([]int64, keys), rng: rand.New(rand.NewPCG(1, 1))}
	names, values := make([][]byte, preloadBatch), newValues(preloadBatch, keyedValueSize)
	for first := 0; first < keys*recordsPerKey; first += preloadBatch {
		for i := range names {
			key := first + i
			if key >= keys {
				key = f.rng.IntN(keys)
			}
			names[i] = keyName(names[i], key)
			stamp(values[i], int64(key))
			f.versions[key] = int64(first + i)
		}
		require.NoError(b, s.preload(names, values))
	}
	require.NoError(b, s.finishPreload())
	require.NoError(b, s.Close())

	f.store, err = open(dir)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, f.store.Close()) })
	for key := range keys {
		f.requireLast(b, names[0], key)
	}
	return f
}

func (f *keyedFixture) requireLast(b *testing.B, buffer []byte, key int) {
	version, value, err := f.store.last(keyName(buffer, key))
	if err != nil || version != f.versions[key] || len(value) != keyedValueSize || stampOf(value) != int64(key) {
		b.Fatalf("key %d gave version %d and %d bytes, and not its last, %d: %v", key, version, len(value), f.versions[key], err)
	}
}

// warm puts the store's files in the page cache, which a kernel may empty while the other side runs.
func (f *keyedFixture) warm(b *testing.B) {
	files, err := os.ReadDir(f.dir)
	require.NoError(b, err)
	for _, entry := range files {
		file, err := os.Open(filepath.Join(f.dir, entry.Name()))
		if errors.Is(err, fs.ErrNotExist) { // It has just been merged into another.
			continue
		}
		require.NoError(b, err)
		_, err = io.Copy(io.Discard, file)
		require.NoError(b, errors.Join(err, file.Close()))
	}
	runtime.GC()
}

// readingLast reads the last records of keys at random, and checks each.
func (f *keyedFixture) readingLast(b *testing.B) measure.Sample {
	f.warm(b)
	buffer := make([]byte, 0, 32)
	reads, began := scaled(2*randomReads), time.Now()
	for range reads {
		f.requireLast(b, buffer, f.rng.IntN(len(f.versions)))
	}
	return measure.Sample{recordRate: float64(reads) / time.Since(began).Seconds()}
}

// appendingIf has 64 goroutines append to keys at random for a second. Each has keys of its own and
// knows their versions, so every condition holds.
func (f *keyedFixture) appendingIf(b *testing.B) measure.Sample {
	const goroutines = 64
	f.warm(b)
	var appended atomic.Int64
	var stop atomic.Bool
	var running sync.WaitGroup
	began := time.Now()
	time.AfterFunc(scaled(time.Second), func() { stop.Store(true) })
	for g, value := range newValues(goroutines, keyedValueSize) {
		rng := rand.New(rand.NewPCG(f.rng.Uint64(), 1))
		running.Go(func() {
			var name []byte
			for !stop.Load() {
				key := rng.IntN(len(f.versions)/goroutines)*goroutines + g
				name = keyName(name, key)
				stamp(value, int64(key))
				version, err := f.store.appendIf(name, value, f.versions[key])
				if !assert.NoError(b, err) {
					return
				}
				f.versions[key] = version
				appended.Add(1)
			}
		})
	}
	running.Wait()
	elapsed := time.Since(began)
	_, err := f.store.appendIf(keyName(nil, 0), nil, f.versions[0]-1)
	require.ErrorIs(b, err, errStaleVersion)
	return measure.Sample{recordRate: float64(appended.Load()) / elapsed.Seconds()}
}

func BenchmarkKeys(b *testing.B) {
	theirs, ours := preloaded(b, openPebble), preloaded(b, openKeyedLog)
	size := fmt.Sprintf("10 million records of %d B on a million keys", keyedValueSize)
	b.Run("Last", func(b *testing.B) {
		measure.Compare(b, "A key's last record, "+size,
			measure.Contenders{measure.Ours: ours.readingLast, "Pebble": theirs.readingLast},
			measure.Metric{Unit: recordRate, Target: 0.5})
	})
	b.Run("AppendIf", func(b *testing.B) {
		measure.Compare(b, "Durable conditional appends, 64 goroutines, "+size,
			measure.Contenders{measure.Ours: ours.appendingIf, "Pebble": theirs.appendingIf},
			measure.Metric{Unit: recordRate, Target: 1.5})
	})
}
