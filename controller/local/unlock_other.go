//go:build !unix || solaris || aix

package local

import "os"

// unlock has nothing to do where closing a file releases its lock.
func unlock(*os.File) {}
