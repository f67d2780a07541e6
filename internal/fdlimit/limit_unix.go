//go:build linux || darwin

package fdlimit

import (
	"math"

	"golang.org/x/sys/unix"
)

// processLimit returns how many descriptors the process may have open.
func processLimit() (n int, known bool) {
	var limit unix.Rlimit
	err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit)
	return int(min(limit.Cur, math.MaxInt32)), err == nil
}
