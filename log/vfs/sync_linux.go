package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// syncData uses fdatasync, which does not wait for the file's times.
func syncData(f *os.File) error {
	return control(f, "fdatasync", func(fd uintptr) error {
		for {
			if err := unix.Fdatasync(int(fd)); !errors.Is(err, unix.EINTR) {
				return err
			}
		}
	})
}
