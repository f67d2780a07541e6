package vfs_test

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
)

func TestFailAtFailsOneCall(t *testing.T) {
	disk := vfs.NewMem().FailAt(1)
	require.NoError(t, disk.Mkdir("a"))
	require.ErrorIs(t, disk.Mkdir("b"), vfs.ErrInjected)
	require.NoError(t, disk.Mkdir("c"))
	require.Equal(t, 3, disk.Calls())
	require.Equal(t, []string{"a", "c"}, list(t, disk, "."))
}

func TestFailedWriteLeavesAFragment(t *testing.T) {
	disk := vfs.NewMem()
	f := create(t, disk, "f", "")
	disk.FailAt(0)
	n, err := f.WriteAt([]byte("abcd"), 0)
	require.ErrorIs(t, err, vfs.ErrInjected)
	require.Equal(t, 2, n)
	require.Equal(t, "ab", contents(t, disk, "f"))
}

func TestRetryingAFailedSyncDoesNotSaveItsBytes(t *testing.T) {
	disk := vfs.NewMem()
	f := create(t, disk, "f", "lost")
	require.NoError(t, disk.SyncDir("."))
	disk.FailAt(0)
	require.ErrorIs(t, f.Sync(), vfs.ErrInjected)
	write(t, f, 4, "kept")
	require.NoError(t, f.Sync())
	require.Equal(t, "lostkept", contents(t, disk, "f"))
	require.Equal(t, "\x00\x00\x00\x00kept", contents(t, disk.PowerLoss(nil), "f"))
}

func TestFullDiskRefusesOnlyGrowth(t *testing.T) {
	disk := vfs.NewMem().SetCapacity(6)
	ballast, f := create(t, disk, "ballast", "1234"), create(t, disk, "f", "")
	n, err := f.WriteAt([]byte("abcd"), 0)
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.Equal(t, 2, n)
	require.ErrorIs(t, f.Truncate(3), syscall.ENOSPC)
	write(t, f, 0, "AB")
	create(t, disk, "empty", "")

	require.NoError(t, disk.Remove("ballast"))
	require.EqualValues(t, 6, disk.Used(), "a removed file takes room while it is open")
	require.NoError(t, ballast.Close())
	write(t, f, 2, "cdef")
	require.Equal(t, "ABcdef", contents(t, disk, "f"))
	require.Equal(t, 2, disk.OpenFiles())
}

func TestStalledCallHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		verdict, result := make(chan error), make(chan error)
		disk := vfs.NewMem().Intercept(func(c vfs.Call) error {
			if c == (vfs.Call{Op: vfs.OpSync, Name: "f"}) {
				return <-verdict
			}
			return nil
		})
		f := create(t, disk, "f", "a")
		go func() { result <- f.Sync() }()
		synctest.Wait()
		write(t, f, 1, "b")
		broken := errors.New("broken")
		verdict <- broken
		require.ErrorIs(t, <-result, broken)
	})
}
