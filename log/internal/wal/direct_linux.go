package wal

import (
	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// setDirect turns direct I/O on or off for a file, and reports whether it could. Frames are read only
// after a crash, so copying them to the page cache would only cost time and displace the segments.
func setDirect(f vfs.File, on bool) (done bool) {
	file := vfs.OSFile(f)
	if file == nil {
		return false
	}
	raw, err := file.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) { // After an error, done is false.
		flags, err := unix.FcntlInt(fd, unix.F_GETFL, 0)
		flags &^= unix.O_DIRECT
		if on {
			flags |= unix.O_DIRECT
		}
		if err == nil {
			_, err = unix.FcntlInt(fd, unix.F_SETFL, flags)
		}
		done = err == nil
	})
	return done
}
