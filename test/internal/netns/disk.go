package netns

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
)

const diskOptions = "size=2g"

// A Disk is a file system in memory, which only the test and its children see.
type Disk struct{ Dir string }

// NewDisk mounts a disk at dir, which it makes, for the length of the test.
func NewDisk(t testing.TB, dir string) Disk {
	t.Helper()
	requireIsolated(t)
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		err = syscall.Mount("tmpfs", dir, "tmpfs", 0, diskOptions)
	}
	if err != nil {
		t.Fatalf("cannot mount a tmpfs at %s: %v", dir, err)
	}
	t.Cleanup(func() {
		if err := errors.Join(syscall.Unmount(dir, syscall.MNT_DETACH), os.Remove(dir)); err != nil {
			t.Error(err)
		}
	})
	return Disk{dir}
}

// Fill shrinks the disk to what it holds. Deleting files makes room again.
func (d Disk) Fill() error { return d.Leave(0) }

// Leave shrinks the disk to what it holds and that many bytes more.
func (d Disk) Leave(room uint64) (err error) {
	for range 100 {
		var fs syscall.Statfs_t
		if err := syscall.Statfs(d.Dir, &fs); err != nil {
			return err
		}
		// A size of zero would mean no limit. One below what is in use by now is refused.
		err = d.remount(fmt.Sprint("nr_blocks=", max(fs.Blocks-fs.Bfree+room/uint64(fs.Bsize), 1)))
		if !errors.Is(err, syscall.EINVAL) {
			break
		}
	}
	return err
}

// Free returns the number of bytes that the disk has room for.
func (d Disk) Free() (uint64, error) {
	var fs syscall.Statfs_t
	err := syscall.Statfs(d.Dir, &fs)
	return fs.Bfree * uint64(fs.Bsize), err
}

// MakeRoom undoes [Disk.Fill] and [Disk.Leave].
func (d Disk) MakeRoom() error { return d.remount(diskOptions) }

func (d Disk) remount(options string) error {
	return os.NewSyscallError("mount", syscall.Mount("tmpfs", d.Dir, "tmpfs", syscall.MS_REMOUNT, options))
}
