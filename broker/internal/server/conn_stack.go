package server

// growStack gives a new goroutine the stack that serving a request needs. Growing it once, with
// few frames to move, is far cheaper than growing it several times within the first request.
// The garbage collector takes back what stays unused.
//
//go:noinline
func growStack() {
	var room [10 << 10]byte
	keepOnStack(room[:])
}

// keepOnStack stops the compiler from removing its argument as unused.
//
//go:noinline
func keepOnStack([]byte) {}
