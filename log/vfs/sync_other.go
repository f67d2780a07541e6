//go:build !linux

package vfs

import "os"

// syncData relies on package os, which on macOS also flushes the drive's cache.
func syncData(f *os.File) error { return f.Sync() }
