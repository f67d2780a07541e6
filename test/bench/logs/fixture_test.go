package logs

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/test/internal/measure"
)

func TestMain(m *testing.M) { measure.Main(m) }

// eachSize runs a benchmark for each size of record, which it names for the table.
func eachSize(b *testing.B, run func(b *testing.B, size int, label string)) {
	for i, size := range []int{100, 1024} {
		b.Run(fmt.Sprintf("bytes=%d", size), func(b *testing.B) { run(b, size, []string{"100 B", "1 KiB"}[i]) })
	}
}

// scaled returns an amount of work, or a token of it in a short run.
func scaled[T ~int | ~int64](amount T) T {
	if testing.Short() {
		return amount / 32
	}
	return amount
}

// newValues returns n values of random bytes, which lie end to end.
func newValues(n, size int) [][]byte {
	values, all := make([][]byte, n), make([]byte, n*size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(all) // documented never to fail
	for i := range values {
		values[i] = all[i*size : (i+1)*size]
	}
	return values
}

// A value begins with a number, by which a reader knows that it has the right one.
func stamp(value []byte, n int64) { binary.LittleEndian.PutUint64(value, uint64(n)) }
func stampOf(value []byte) int64  { return int64(binary.LittleEndian.Uint64(value)) }

// scratch returns a directory, and a function that removes it. A contender leaves nothing
// for the kernel to write, or the runtime to collect, in the time of the next.
func scratch(b *testing.B) (dir string, remove func()) {
	dir = b.TempDir()
	return dir, func() {
		require.NoError(b, os.RemoveAll(dir))
		runtime.GC()
	}
}

// extend appends n values, in batches as long as values, each stamped with its offset.
func extend(b *testing.B, s store, values [][]byte, n int64) {
	from, err := s.end()
	write := s.appender()
	for offset := from; offset < from+n && err == nil; offset += int64(len(values)) {
		for i, value := range values {
			stamp(value, offset+int64(i))
		}
		err = write(values)
	}
	require.NoError(b, err)
}

// filled returns the directory of a closed store that [extend] has given n values.
func filled(b *testing.B, open opener, values [][]byte, n int64) (dir string) {
	dir = b.TempDir()
	s, err := open(dir, false)
	require.NoError(b, err)
	extend(b, s, values, n)
	require.NoError(b, s.Close())
	return dir
}

// requireInOrder reads a store, which must hold what [extend] wrote.
func requireInOrder(b *testing.B, s store, size int, n int64) {
	var seen, sound int64
	require.NoError(b, s.scan(func(value []byte) {
		if len(value) == size && stampOf(value) == seen {
			sound++
		}
		seen++
	}))
	require.Equal(b, []int64{n, n}, []int64{seen, sound})
}
