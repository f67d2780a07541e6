package guardfs_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/internal/guard/guardfs"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// hollow gives out nil for everything, and its other methods are those of a nil FS.
type hollow struct{ vfs.FS }

func (hollow) Open(string, int) (vfs.File, error) { return struct{ vfs.File }{}, nil }
func (hollow) Stat(string) (fs.FileInfo, error)   { return struct{ fs.FileInfo }{}, nil }
func (hollow) Lock(string) (io.Closer, error)     { return struct{ io.Closer }{}, nil }

func errOf[T any](_ T, err error) error { return err }

func TestEveryPanicIsAnError(t *testing.T) {
	disk, absent := guardfs.Wrap(hollow{}), guardfs.Wrap(struct{ vfs.FS }{})
	f, err := disk.Open("f", 0)
	require.NoError(t, err)
	lock, err := disk.Lock("f")
	require.NoError(t, err)
	for i, err := range []error{
		errOf(absent.Open("f", 0)), errOf(absent.Lock("f")), errOf(disk.Stat("f")), errOf(disk.List("d")),
		disk.Mkdir("d"), disk.Rename("f", "g"), disk.Remove("f"), disk.SyncDir("d"), lock.Close(),
		errOf(f.ReadAt(nil, 0)), errOf(f.WriteAt(nil, 0)), errOf(f.Stat()), f.Sync(), f.Truncate(0), f.Close(),
	} {
		require.ErrorIs(t, err, guard.ErrPanic, "call %d", i)
	}
	require.ErrorIs(t, f.(vfs.Reserver).Reserve(0, 1), errors.ErrUnsupported)
	require.ErrorIs(t, errOf(f.(syscall.Conn).SyscallConn()), errors.ErrUnsupported)
}

func TestWhatIsSafeAlreadyIsNotWrapped(t *testing.T) {
	once := guardfs.Wrap(struct{ vfs.FS }{vfs.OS()})
	require.Equal(t, once, guardfs.Wrap(once))
	require.Equal(t, vfs.OS(), guardfs.Wrap(nil))

	f, err := once.Open(filepath.Join(t.TempDir(), "f"), os.O_RDWR|os.O_CREATE)
	require.NoError(t, err)
	defer f.Close()
	require.NotNil(t, vfs.OSFile(f), "a real file must still go by sendfile")
}
