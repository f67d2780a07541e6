package zerocopy_test

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/zerocopy"
)

func TestLastViewerUnmaps(t *testing.T) {
	m, f, want := mapFile(t, 10_000)
	mapped := func() bool {
		maps, err := os.ReadFile("/proc/self/maps")
		require.NoError(t, err)
		return bytes.Contains(maps, []byte(f.Name()))
	}
	require.NoError(t, m.View(func(data []byte) {
		require.NoError(t, m.Close())
		require.True(t, mapped())
		require.Equal(t, want, data)
	}))
	require.False(t, mapped())
}

func TestFileShrinkingUnderAMappingIsAnErrorNotASignal(t *testing.T) {
	m, f, want := mapFile(t, 1<<20)
	require.NoError(t, f.Truncate(1))
	var got byte
	require.ErrorIs(t, m.View(func(data []byte) { got = data[len(data)-1] }), zerocopy.ErrFault)
	require.NoError(t, m.View(func(data []byte) { got = data[0] }))
	require.Equal(t, want[0], got)
}
