//go:build unix

package vfs

import "syscall"

var fullErrors = []error{syscall.ENOSPC, syscall.EDQUOT}
