package vfs_test

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// onBoth runs a test on the real disk and on the model, which must agree.
func onBoth(t *testing.T, test func(t *testing.T, disk vfs.FS, path func(string) string)) {
	t.Helper()
	for name, disk := range map[string]vfs.FS{"os": vfs.OS(), "mem": vfs.NewMem()} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, vfs.MkdirAll(disk, dir))
			test(t, disk, func(name string) string { return filepath.Join(dir, name) })
		})
	}
}

func create(t *testing.T, disk vfs.FS, name, contents string) vfs.File {
	t.Helper()
	f, err := disk.Open(name, os.O_RDWR|os.O_CREATE|os.O_EXCL)
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	write(t, f, 0, contents)
	return f
}

func write(t *testing.T, f vfs.File, at int64, data string) {
	t.Helper()
	n, err := f.WriteAt([]byte(data), at)
	require.NoError(t, err)
	require.Len(t, data, n)
}

func contents(t *testing.T, disk vfs.FS, name string) string {
	t.Helper()
	data, err := vfs.ReadFile(disk, name)
	require.NoError(t, err)
	return string(data)
}

func list(t *testing.T, disk vfs.FS, dir string) []string {
	t.Helper()
	names, err := disk.List(dir)
	require.NoError(t, err)
	return names
}

func TestFilesAreReadAndWrittenByPosition(t *testing.T) {
	onBoth(t, func(t *testing.T, disk vfs.FS, path func(string) string) {
		f := create(t, disk, path("f"), "abcdef")
		require.NoError(t, f.Truncate(2))
		write(t, f, 4, "xy")
		write(t, f, 1, "B")
		require.NoError(t, f.Truncate(7))
		require.NoError(t, f.Sync())
		require.Equal(t, "aB\x00\x00xy\x00", contents(t, disk, path("f")))

		n, err := f.ReadAt(make([]byte, 4), 5)
		require.Equal(t, 2, n)
		require.Equal(t, io.EOF, err)
		n, err = f.ReadAt(make([]byte, 4), 50)
		require.Zero(t, n)
		require.Equal(t, io.EOF, err)

		info, err := disk.Stat(path("f"))
		require.NoError(t, err)
		require.Equal(t, "f", info.Name())
		require.EqualValues(t, 7, info.Size())
		require.False(t, info.ModTime().IsZero())
	})
}

func TestOpenHonoursItsFlags(t *testing.T) {
	onBoth(t, func(t *testing.T, disk vfs.FS, path func(string) string) {
		_, err := disk.Open(path("f"), os.O_RDWR)
		require.ErrorIs(t, err, fs.ErrNotExist)
		_, err = disk.Open(path("missing/f"), os.O_RDWR|os.O_CREATE)
		require.ErrorIs(t, err, fs.ErrNotExist)

		create(t, disk, path("f"), "old")
		_, err = disk.Open(path("f"), os.O_RDWR|os.O_CREATE|os.O_EXCL)
		require.ErrorIs(t, err, fs.ErrExist)

		f, err := disk.Open(path("f"), os.O_RDONLY)
		require.NoError(t, err)
		_, err = f.WriteAt([]byte("x"), 0)
		require.Error(t, err)
		require.Error(t, f.Truncate(0))
		require.NoError(t, f.Close())
		require.Equal(t, "old", contents(t, disk, path("f")))

		f, err = disk.Open(path("f"), os.O_RDWR|os.O_TRUNC)
		require.NoError(t, err)
		require.NoError(t, f.Close())
		require.Empty(t, contents(t, disk, path("f")))
	})
}

func TestClosedFileRefusesEveryCall(t *testing.T) {
	onBoth(t, func(t *testing.T, disk vfs.FS, path func(string) string) {
		f := create(t, disk, path("f"), "x")
		require.NoError(t, f.Close())
		_, readErr := f.ReadAt(make([]byte, 1), 0)
		_, writeErr := f.WriteAt([]byte("y"), 0)
		for _, err := range []error{readErr, writeErr, f.Sync(), f.Truncate(0), f.Close()} {
			require.ErrorIs(t, err, fs.ErrClosed)
		}
	})
}

func TestOpenFileOutlivesItsName(t *testing.T) {
	onBoth(t, func(t *testing.T, disk vfs.FS, path func(string) string) {
		f := create(t, disk, path("a"), "kept")
		require.NoError(t, disk.Rename(path("a"), path("b")))
		require.NoError(t, disk.Remove(path("b")))
		got := make([]byte, 4)
		_, err := f.ReadAt(got, 0)
		require.NoError(t, err)
		require.Equal(t, "kept", string(got))
	})
}

func TestDirectoriesMoveAndAreRemovedWithTheirContents(t *testing.T) {
	onBoth(t, func(t *testing.T, disk vfs.FS, path func(string) string) {
		require.NoError(t, vfs.MkdirAll(disk, path("a/b")))
		require.ErrorIs(t, disk.Mkdir(path("a")), fs.ErrExist)
		require.NoError(t, vfs.ReplaceFile(disk, path("a/z"), []byte("1")))
		require.NoError(t, vfs.ReplaceFile(disk, path("a/z"), []byte("2")))
		require.NoError(t, vfs.ReplaceFile(disk, path("a/b/y"), nil))
		require.Error(t, vfs.MkdirAll(disk, path("a/z")))
		require.Error(t, disk.Rename(path("a"), path("a/b/inside")))
		require.ErrorIs(t, disk.Rename(path("missing"), path("c")), fs.ErrNotExist)

		require.NoError(t, disk.Rename(path("a"), path("c")))
		require.Equal(t, []string{"b", "z"}, list(t, disk, path("c")))
		require.Equal(t, "2", contents(t, disk, path("c/z")))

		require.ErrorIs(t, disk.Remove(path("c")), fs.ErrExist)
		require.NoError(t, vfs.RemoveAll(disk, path("c")))
		require.NoError(t, vfs.RemoveAll(disk, path("c")))
		require.Empty(t, list(t, disk, path(".")))
		require.ErrorIs(t, disk.SyncDir(path("c")), fs.ErrNotExist)
	})
}

func TestLockExcludesItsOwnProcessUntilClosed(t *testing.T) {
	onBoth(t, func(t *testing.T, disk vfs.FS, path func(string) string) {
		held, err := disk.Lock(path(".lock"))
		require.NoError(t, err)
		_, err = disk.Lock(path(".lock"))
		require.ErrorIs(t, err, vfs.ErrLocked)
		require.ErrorContains(t, err, ".lock")
		require.NoError(t, held.Close())

		held, err = disk.Lock(path(".lock"))
		require.NoError(t, err)
		require.NoError(t, held.Close())
	})
}

func TestLockHasOneHolderThoughEachRemovesItsFile(t *testing.T) {
	onBoth(t, func(t *testing.T, disk vfs.FS, path func(string) string) {
		var holders, taken atomic.Int32
		var contenders sync.WaitGroup
		for range 4 {
			contenders.Go(func() {
				for range 500 {
					held, err := disk.Lock(path(".lock"))
					if err != nil {
						assert.ErrorIs(t, err, vfs.ErrLocked)
						continue
					}
					taken.Add(1)
					assert.EqualValues(t, 1, holders.Add(1))
					runtime.Gosched()
					holders.Add(-1)
					assert.NoError(t, disk.Remove(path(".lock")))
					assert.NoError(t, held.Close())
				}
			})
		}
		contenders.Wait()
		require.Positive(t, taken.Load())
	})
}

func TestRemoveAllDoesNotFollowLinks(t *testing.T) {
	doomed, other := t.TempDir(), t.TempDir()
	create(t, vfs.OS(), filepath.Join(other, "f"), "safe")
	require.NoError(t, os.Symlink(other, filepath.Join(doomed, "link")))
	require.NoError(t, vfs.RemoveAll(vfs.OS(), doomed))
	require.Equal(t, "safe", contents(t, vfs.OS(), filepath.Join(other, "f")))
}

func TestOnlyRealFilesHaveADescriptor(t *testing.T) {
	name := filepath.Join(t.TempDir(), "f")
	require.Equal(t, name, vfs.OSFile(create(t, vfs.OS(), name, "")).Name())
	require.Nil(t, vfs.OSFile(create(t, vfs.NewMem(), "f", "")))
}
