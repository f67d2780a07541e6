// Package stack lets a new goroutine grow its stack once, at its start.
package stack

// Grow gives the calling goroutine the stack that serving a request needs. That is far
// cheaper now, with few frames to move, than several times within the first request. The
// collector takes back what stays unused.
//
//go:noinline
func Grow() {
	var room [10 << 10]byte
	keep(room[:])
}

//go:noinline
func keep([]byte) {}
