package vfs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
)

func requireNames(t *testing.T, disk vfs.FS, dir string, want ...string) {
	t.Helper()
	names, err := disk.List(dir)
	require.NoError(t, err)
	require.ElementsMatch(t, want, names)
}

func TestADiskThatIgnoresCaseKeepsTheFirstSpelling(t *testing.T) {
	disk := vfs.NewMem().IgnoreCase()
	require.NoError(t, vfs.MkdirAll(disk, "Orders"))
	disk = disk.PowerLoss(nil)
	require.ErrorIs(t, disk.Mkdir("orders"), fs.ErrExist)
	require.NoError(t, vfs.ReplaceFile(disk, "ORDERS/a", nil))
	requireNames(t, disk, ".", "Orders")
	require.NoError(t, disk.Rename("orders", "ORDERS"))
	requireNames(t, disk, ".", "ORDERS")
	require.NoError(t, disk.Remove("orders/A"))
}

func TestWindowsRulesForOpenFiles(t *testing.T) {
	disk := vfs.NewMem().UseWindowsRules()
	require.NoError(t, disk.Mkdir("d"))
	f, err := disk.Open("d/open", os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	require.ErrorIs(t, vfs.ReplaceFile(disk, "d/open", nil), fs.ErrPermission)
	require.ErrorIs(t, disk.Rename("d", "e"), fs.ErrPermission)
	require.NoError(t, disk.Rename("d/open", "d/moved"))

	require.NoError(t, disk.Remove("d/moved"))
	requireNames(t, disk, "d", "moved")
	_, err = disk.Open("d/moved", os.O_RDWR|os.O_CREATE)
	require.ErrorIs(t, err, fs.ErrPermission)
	require.NoError(t, f.Close())
	requireNames(t, disk, "d")

	_, err = disk.Open("d/held", os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	require.NoError(t, disk.Remove("d/held"))
	requireNames(t, disk.Crash(), "d")
}

func TestLockedSeesALockAndCreatesNothing(t *testing.T) {
	for root, disk := range map[string]vfs.FS{t.TempDir(): vfs.OS(), "/": vfs.NewMem()} {
		name := filepath.Join(root, "lock")
		requireLocked := func(want bool) {
			locked, err := disk.(vfs.LockProber).Locked(name)
			require.NoError(t, err)
			require.Equal(t, want, locked)
		}
		requireLocked(false)
		requireNames(t, disk, root)
		for range 2 {
			held, err := disk.Lock(name)
			require.NoError(t, err)
			requireLocked(true)
			require.NoError(t, held.Close())
			requireLocked(false)
		}
	}
}
