package server

import (
	"net"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// deliveredBytes returns how much the other end of a TCP socket has acknowledged, or zero
// for any other connection.
func deliveredBytes(nc net.Conn) (delivered int64) {
	socket, ok := nc.(syscall.Conn)
	if !ok {
		return 0
	}
	_ = guard.Call("SyscallConn", func() error {
		raw, err := socket.SyscallConn()
		if err != nil {
			return err
		}
		return raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				delivered = int64(info.Bytes_acked)
			}
		})
	})
	return delivered
}
