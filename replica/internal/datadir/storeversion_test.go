package datadir

import (
	"bytes"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestTheStoreVersionOutlastsAFlipOfAnyByte(t *testing.T) {
	const version = `{"epoch":3,"sequence":14}`
	disk, name := vfs.NewMem(), filepath.Join("/", StoreVersionFile)
	require.Empty(t, *LoadStoreVersion(disk, "/").current.Load())
	require.NoError(t, LoadStoreVersion(disk, "/").Write(version))
	sound, err := vfs.ReadFile(disk, name)
	require.NoError(t, err)
	for i := range sound {
		damaged := bytes.Clone(sound)
		damaged[i] ^= 1 << (i % 8)
		require.NoError(t, vfs.ReplaceFile(disk, name, damaged))
		require.Equal(t, version, *LoadStoreVersion(disk, "/").current.Load(), "byte %d", i)
	}
}
