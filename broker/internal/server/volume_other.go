//go:build !linux && !darwin

package server

// volumeSize returns -1, which DescribeLogDirs defines as unknown.
func volumeSize(string) (total, usable int64) { return -1, -1 }
