package zerocopy_test

import (
	"bytes"
	"io/fs"
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/zerocopy"
)

func mapFile(t *testing.T, size int) (*zerocopy.Mapping, *os.File, []byte) {
	t.Helper()
	f, data := randomFile(t, size)
	m, err := zerocopy.Map(f)
	require.NoError(t, err)
	t.Cleanup(func() { m.Close() })
	return m, f, data
}

func TestMappingOutlivesItsFile(t *testing.T) {
	for _, size := range []int{0, 1, 10_000} {
		m, f, want := mapFile(t, size)
		require.NoError(t, f.Close())
		var got []byte
		require.NoError(t, m.View(func(data []byte) { got = append([]byte{}, data...) }))
		require.Equal(t, want, got)
		require.NoError(t, m.Close())
		require.ErrorIs(t, m.View(nil), fs.ErrClosed)
		require.NoError(t, m.Close())
	}
}

func TestViewsRacingWithCloseSeeEverythingOrNothing(t *testing.T) {
	m, _, want := mapFile(t, 100_000)
	var started, finished sync.WaitGroup
	for range 4 {
		started.Add(1)
		start := sync.OnceFunc(started.Done)
		finished.Go(func() {
			var err error
			for err == nil {
				err = m.View(func(data []byte) {
					start()
					assert.True(t, bytes.Equal(want, data))
				})
			}
			assert.ErrorIs(t, err, fs.ErrClosed)
		})
	}
	started.Wait()
	require.NoError(t, m.Close())
	finished.Wait()
}

func TestViewPassesOnTheCallersOwnPanic(t *testing.T) {
	m, _, _ := mapFile(t, 10)
	require.PanicsWithValue(t, "mine", func() { _ = m.View(func([]byte) { panic("mine") }) })
}

func TestOnlyRegularFilesAreMapped(t *testing.T) {
	dir, err := os.Open(t.TempDir())
	require.NoError(t, err)
	defer dir.Close()
	_, err = zerocopy.Map(dir)
	require.ErrorIs(t, err, fs.ErrInvalid)
}
