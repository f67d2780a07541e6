// Package memconn connects two goroutines as a socket would. Unlike net.Pipe it
// buffers, so both ends can write before either reads, as pipelining clients do.
// Every wait is on a [sync.Cond], so it works under testing/synctest.
package memconn

import (
	"io"
	"net"
	"os"
	"syscall"
	"time"
)

// Pipe returns the two ends of a connection.
func Pipe() (net.Conn, net.Conn) {
	a, b := newStream(), newStream()
	return &conn{in: a, out: b}, &conn{in: b, out: a}
}

type conn struct{ in, out *stream }

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.in.read(p)
	return n, opError("read", err)
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.out.write(p)
	return n, opError("write", err)
}

// Close lets the other end read what was already written.
func (c *conn) Close() error {
	c.in.close(&c.in.reader)
	c.out.close(&c.out.writer)
	return nil
}

// SetLinger works as on a TCP connection: with zero, Close resets the connection, and the other end
// reads an error in place of io.EOF.
func (c *conn) SetLinger(seconds int) error {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	if !c.out.writer.closed {
		c.out.resetOnClose = seconds == 0
	}
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.reader.setDeadline(t)
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.out.writer.setDeadline(t)
	return nil
}

func (*conn) LocalAddr() net.Addr  { return addr{} }
func (*conn) RemoteAddr() net.Addr { return addr{} }

// opError wraps err as package net would, so that clients recognise it and retry.
func opError(op string, err error) error {
	switch err { //nolint:errorlint // these come from this package, unwrapped
	case nil, io.EOF:
		return err
	case io.ErrClosedPipe, syscall.ECONNRESET:
		err = os.NewSyscallError(op, err)
	}
	return &net.OpError{Op: op, Net: addr{}.Network(), Addr: addr{}, Err: err}
}

type addr struct{}

func (addr) Network() string { return "memory" }
func (addr) String() string  { return "memory" }
