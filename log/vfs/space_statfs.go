//go:build linux || darwin

package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Space implements [SpaceReporter].
func (osFS) Space(dir string) (Space, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(dir, &stat)
	if err == nil && stat.Blocks == 0 { // as some FUSE file systems answer
		err = errors.ErrUnsupported
	}
	if err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: dir, Err: err}
	}
	free := stat.Bavail
	if os.Geteuid() == 0 {
		free = stat.Bfree
	}
	return Space{Total: int64(stat.Blocks * uint64(stat.Bsize)), Free: int64(free * uint64(stat.Bsize))}, nil
}
