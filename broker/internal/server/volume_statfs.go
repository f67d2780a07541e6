//go:build linux || darwin

package server

import "golang.org/x/sys/unix"

// volumeSize returns the size of the file system that holds dir and the room left
// in it, or -1 for each if that is unknown.
func volumeSize(dir string) (total, usable int64) {
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return -1, -1
	}
	return int64(fs.Blocks * uint64(fs.Bsize)), int64(fs.Bavail * uint64(fs.Bsize))
}
