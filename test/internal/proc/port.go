package proc

import (
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
)

// Ports come from below the range that the kernel gives to outgoing
// connections, so that none takes a server's port while it restarts.
const (
	firstPort = 20000
	portCount = 12000
)

var (
	portOffset = rand.Uint32N(portCount)
	portsTried atomic.Uint32
)

// FreeAddr returns a loopback address on which nothing listens, a different one
// each time.
func FreeAddr() (string, error) {
	var err error
	for range 100 {
		addr := fmt.Sprintf("127.0.0.1:%d", firstPort+(portOffset+portsTried.Add(1))%portCount)
		var l net.Listener
		if l, err = net.Listen("tcp", addr); err == nil {
			return addr, l.Close()
		}
	}
	return "", fmt.Errorf("no free port: %w", err)
}
