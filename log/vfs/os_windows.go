package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

// syncDir only checks that dir exists. Windows has no documented way to sync a
// directory; NTFS journals names.
func syncDir(dir string) error {
	_, err := os.Stat(dir)
	return err
}

func lock(fd uintptr) error { return lockFile(fd, windows.LOCKFILE_EXCLUSIVE_LOCK) }

func lockShared(fd uintptr) error { return lockFile(fd, 0) }

func lockFile(fd uintptr, flags uint32) error {
	flags |= windows.LOCKFILE_FAIL_IMMEDIATELY
	err := windows.LockFileEx(windows.Handle(fd), flags, 0, 1, 0, new(windows.Overlapped))
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

func unlock(fd uintptr) error {
	return windows.UnlockFileEx(windows.Handle(fd), 0, 1, 0, new(windows.Overlapped))
}
