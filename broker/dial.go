package broker

import (
	"context"
	"net"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
)

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// guardDial turns panics in a user's dialer, and in the connections that it returns, into errors. They run
// on goroutines of the controller, the replicas and franz-go, where the user could not recover them.
func guardDial(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, addr string) (_ net.Conn, err error) {
		defer guard.Recover(&err, "Config.Dial")
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return guardedConn{conn, conn.LocalAddr(), conn.RemoteAddr()}, nil
	}
}

type guardedConn struct {
	conn          net.Conn
	local, remote net.Addr
}

func (c guardedConn) LocalAddr() net.Addr  { return c.local }
func (c guardedConn) RemoteAddr() net.Addr { return c.remote }
func (c guardedConn) Close() error         { return guard.Call("Conn.Close", c.conn.Close) }

func (c guardedConn) Read(p []byte) (_ int, err error) {
	defer guard.Recover(&err, "Conn.Read")
	return c.conn.Read(p)
}

func (c guardedConn) Write(p []byte) (_ int, err error) {
	defer guard.Recover(&err, "Conn.Write")
	return c.conn.Write(p)
}

func (c guardedConn) SetDeadline(t time.Time) (err error) {
	defer guard.Recover(&err, "Conn.SetDeadline")
	return c.conn.SetDeadline(t)
}

func (c guardedConn) SetReadDeadline(t time.Time) (err error) {
	defer guard.Recover(&err, "Conn.SetReadDeadline")
	return c.conn.SetReadDeadline(t)
}

func (c guardedConn) SetWriteDeadline(t time.Time) (err error) {
	defer guard.Recover(&err, "Conn.SetWriteDeadline")
	return c.conn.SetWriteDeadline(t)
}
