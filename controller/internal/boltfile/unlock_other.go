//go:build !unix || solaris || aix

package boltfile

import "os"

// unlock has nothing to do where closing a file releases its lock.
func unlock(*os.File) {}
