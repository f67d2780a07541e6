package vfs

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Reserve implements [Reserver] only on ext4, which otherwise accounts for each block as it is
// written. On other file systems it would defeat their own preallocation, or their compression.
func (f osFile) Reserve(off, n int64) error {
	return control(f.File, "fallocate", func(fd uintptr) error {
		var stat unix.Statfs_t
		if unix.Fstatfs(int(fd), &stat) != nil || stat.Type != unix.EXT4_SUPER_MAGIC {
			return errors.ErrUnsupported
		}
		return unix.Fallocate(int(fd), unix.FALLOC_FL_KEEP_SIZE, off, n)
	})
}
