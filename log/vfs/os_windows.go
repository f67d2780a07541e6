package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/windows"
)

// openFile differs from os.OpenFile in that the open file may be renamed and
// removed.
func openFile(name string, flag int) (*os.File, error) {
	path, err := windows.UTF16PtrFromString(name)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	access := uint32(windows.GENERIC_READ)
	if flag&(os.O_RDWR|os.O_WRONLY) != 0 {
		access |= windows.GENERIC_WRITE
	}
	const share = windows.FILE_SHARE_READ | windows.FILE_SHARE_WRITE | windows.FILE_SHARE_DELETE
	h, err := windows.CreateFile(path, access, share, nil, disposition(flag), windows.FILE_ATTRIBUTE_NORMAL, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(h), name), nil
}

func disposition(flag int) uint32 {
	create, truncate := flag&os.O_CREATE != 0, flag&os.O_TRUNC != 0
	switch {
	case create && flag&os.O_EXCL != 0:
		return windows.CREATE_NEW
	case create && truncate:
		return windows.CREATE_ALWAYS
	case create:
		return windows.OPEN_ALWAYS
	case truncate:
		return windows.TRUNCATE_EXISTING
	}
	return windows.OPEN_EXISTING
}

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
