//go:build unix

package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	// Some file systems, read-only ones among them, cannot sync a directory.
	if err := f.Sync(); !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// lock uses flock, not fcntl, whose locks do not exclude the holder's process.
func lock(fd uintptr) error { return flock(fd, unix.LOCK_EX) }

func lockShared(fd uintptr) error { return flock(fd, unix.LOCK_SH) }

func flock(fd uintptr, how int) error {
	err := unix.Flock(int(fd), how|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return ErrLocked
	}
	return err
}

func unlock(fd uintptr) error { return unix.Flock(int(fd), unix.LOCK_UN) }
