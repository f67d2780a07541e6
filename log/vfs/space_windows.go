package vfs

import (
	"io/fs"
	"syscall"

	"golang.org/x/sys/windows"
)

// Windows never returns the first two, but [Mem] and other file systems do.
var fullErrors = []error{
	syscall.ENOSPC, syscall.EDQUOT,
	windows.ERROR_DISK_FULL, windows.ERROR_HANDLE_DISK_FULL, windows.ERROR_DISK_QUOTA_EXCEEDED,
}

// Space implements [SpaceReporter].
func (osFS) Space(dir string) (Space, error) {
	var free, total uint64
	path, err := windows.UTF16PtrFromString(dir)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(path, &free, &total, nil)
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "GetDiskFreeSpaceEx", Path: dir, Err: err}
	}
	return Space{Total: int64(total), Free: int64(free)}, nil
}
