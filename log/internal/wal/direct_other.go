//go:build !linux

package wal

import "github.com/brokerkit/brokerkit/log/vfs"

// setDirect reports false, since only Linux's direct I/O is used.
func setDirect(vfs.File, bool) bool { return false }
