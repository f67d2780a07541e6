package reserve

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// zfsMagic is ZFS, where fallocate succeeds and holds nothing back.
const zfsMagic = 0x2fc12fc1

func preallocateOS(f *os.File, size int64) error {
	fd := int(f.Fd())
	var disk unix.Statfs_t
	if unix.Fstatfs(fd, &disk) == nil && disk.Type == zfsMagic {
		return errors.ErrUnsupported
	}
	// A full XFS refuses to allocate even the blocks that a file has already.
	var file unix.Stat_t
	if unix.Fstat(fd, &file) == nil && file.Blocks*512 >= size {
		return nil
	}
	var err error = unix.EINTR
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, 0, size)
	}
	if err != nil {
		return &fs.PathError{Op: "fallocate", Path: f.Name(), Err: err}
	}
	return nil
}
