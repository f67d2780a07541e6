package vfs_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestReservingKeepsTheLengthAndTruncatingGivesTheRoomBack(t *testing.T) {
	f, err := vfs.OS().Open(filepath.Join(t.TempDir(), "f"), os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	defer f.Close()
	takesRoom := func() bool {
		info, err := f.Stat()
		require.NoError(t, err)
		require.EqualValues(t, 1, info.Size())
		return info.Sys().(*syscall.Stat_t).Blocks*512 >= 1<<20
	}
	_, err = f.WriteAt([]byte{1}, 0)
	require.NoError(t, err)
	if err = f.(vfs.Reserver).Reserve(1, 1<<20); !errors.Is(err, errors.ErrUnsupported) {
		require.NoError(t, err)
	}
	require.Equal(t, err == nil, takesRoom())
	require.NoError(t, f.Truncate(1))
	require.False(t, takesRoom())
}
