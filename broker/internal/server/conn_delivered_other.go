//go:build !linux

package server

import "net"

// deliveredBytes knows nothing here. Without sendfile, the output counts all that leaves.
func deliveredBytes(net.Conn) int64 { return 0 }
