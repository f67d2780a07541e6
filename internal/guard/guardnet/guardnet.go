// Package guardnet turns a panic in a user's dialer, listener, connection or TLS callback
// into a network error. The back ends and their libraries call those on their own goroutines.
package guardnet

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
)

// DialFunc makes a connection.
type DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// Dial guards dial and its connections. For nil it returns one that uses TCP.
func Dial(dial DialFunc) DialFunc {
	if dial == nil {
		return new(net.Dialer).DialContext
	}
	return func(ctx context.Context, network, addr string) (_ net.Conn, err error) {
		defer guard.Recover(&err, "Dial")
		return guardConn(dial(ctx, network, addr))
	}
}

// Listener guards l and its connections. For nil it returns nil.
func Listener(l net.Listener) net.Listener {
	if l == nil {
		return nil
	}
	return listener{l}
}

type listener struct{ net.Listener }

func (l listener) Accept() (_ net.Conn, err error) {
	defer guard.Recover(&err, "Listener.Accept")
	return guardConn(l.Listener.Accept())
}

func (l listener) Close() (err error) {
	defer guard.Recover(&err, "Listener.Close")
	return l.Listener.Close()
}

type conn struct {
	inner         net.Conn
	local, remote net.Addr
}

// guardConn wraps a connection. It calls the user's address methods, so its caller must recover.
func guardConn(inner net.Conn, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return &conn{inner, inner.LocalAddr(), inner.RemoteAddr()}, nil
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }

func (c *conn) Read(p []byte) (_ int, err error) {
	defer guard.Recover(&err, "Conn.Read")
	return c.inner.Read(p)
}

func (c *conn) Write(p []byte) (_ int, err error) {
	defer guard.Recover(&err, "Conn.Write")
	return c.inner.Write(p)
}

func (c *conn) Close() (err error) {
	defer guard.Recover(&err, "Conn.Close")
	return c.inner.Close()
}

func (c *conn) SetDeadline(t time.Time) (err error) {
	defer guard.Recover(&err, "Conn.SetDeadline")
	return c.inner.SetDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) (err error) {
	defer guard.Recover(&err, "Conn.SetReadDeadline")
	return c.inner.SetReadDeadline(t)
}

func (c *conn) SetWriteDeadline(t time.Time) (err error) {
	defer guard.Recover(&err, "Conn.SetWriteDeadline")
	return c.inner.SetWriteDeadline(t)
}

// TLS returns a copy of given whose callbacks for certificates are guarded, or nil for nil.
func TLS(given *tls.Config) *tls.Config {
	if given == nil {
		return nil
	}
	c := given.Clone()
	c.GetCertificate = getter("TLS.GetCertificate", c.GetCertificate)
	c.GetClientCertificate = getter("TLS.GetClientCertificate", c.GetClientCertificate)
	if get := c.GetConfigForClient; get != nil {
		c.GetConfigForClient = getter("TLS.GetConfigForClient", func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			chosen, err := get(hello)
			return TLS(chosen), err
		})
	}
	if verify := c.VerifyConnection; verify != nil {
		c.VerifyConnection = func(state tls.ConnectionState) error {
			return guard.Call("TLS.VerifyConnection", func() error { return verify(state) })
		}
	}
	if verify := c.VerifyPeerCertificate; verify != nil {
		c.VerifyPeerCertificate = func(raw [][]byte, chains [][]*x509.Certificate) error {
			return guard.Call("TLS.VerifyPeerCertificate", func() error { return verify(raw, chains) })
		}
	}
	return c
}

func getter[In, Out any](hook string, get func(In) (Out, error)) func(In) (Out, error) {
	if get == nil {
		return nil
	}
	return func(in In) (_ Out, err error) {
		defer guard.Recover(&err, hook)
		return get(in)
	}
}
