//go:build !windows

package private

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// OpenFile is [os.OpenFile] with mode 0600, for a file on a disk. It saves the five system calls
// with which that tries to poll the file, since a pool with too few descriptors opens one for each append.
func OpenFile(name string, flag int) (*os.File, error) {
	for {
		fd, err := syscall.Open(name, flag|syscall.O_CLOEXEC, 0o600)
		if err == nil {
			return os.NewFile(uintptr(fd), name), nil
		}
		if !errors.Is(err, syscall.EINTR) {
			return nil, &fs.PathError{Op: "open", Path: name, Err: err}
		}
	}
}

// Mkdir is [os.Mkdir] with mode 0700.
func Mkdir(name string) error { return os.Mkdir(name, 0o700) }
