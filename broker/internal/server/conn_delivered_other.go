//go:build !linux

package server

import "net"

// deliveredBytes returns zero. Without sendfile, the output itself counts every byte that is sent.
func deliveredBytes(net.Conn) int64 { return 0 }
