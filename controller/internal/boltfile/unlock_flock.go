//go:build unix && !solaris && !aix

package boltfile

import (
	"os"
	"syscall"
)

// unlock releases bbolt's lock, which a mapping of f would keep after f is closed.
func unlock(f *os.File) { _ = syscall.Flock(int(f.Fd()), syscall.LOCK_UN) }
