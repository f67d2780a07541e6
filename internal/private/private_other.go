//go:build !windows

package private

import "os"

// OpenFile is [os.OpenFile] with mode 0600.
func OpenFile(name string, flag int) (*os.File, error) { return os.OpenFile(name, flag, 0o600) }

// Mkdir is [os.Mkdir] with mode 0700.
func Mkdir(name string) error { return os.Mkdir(name, 0o700) }
