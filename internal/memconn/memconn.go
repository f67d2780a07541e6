// Package memconn connects two goroutines as a socket would. Unlike net.Pipe it
// buffers, so both ends can write before either reads, as pipelining clients do.
// Every wait is on a channel or a timer, so it works under testing/synctest.
package memconn

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// capacity is how far a writer can run ahead of its reader.
const capacity = 256 << 10

// Pipe returns the two ends of a connection.
func Pipe() (net.Conn, net.Conn) {
	a, b := newStream(), newStream()
	return &conn{in: a, out: b}, &conn{in: b, out: a}
}

// A stream is one direction of a connection.
type stream struct {
	mu             sync.Mutex
	buf            bytes.Buffer
	reader, writer end
}

// An end is the reading or the writing side of a stream.
type end struct {
	turn     chan struct{} // holds a token during a Read or Write, so that calls do not interleave
	wake     chan struct{} // signalled after any change that may let that call go on
	deadline time.Time
	closed   bool
}

func newStream() *stream {
	newEnd := func() end { return end{turn: make(chan struct{}, 1), wake: make(chan struct{}, 1)} }
	return &stream{reader: newEnd(), writer: newEnd()}
}

func (e *end) signal() {
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// check returns the error that stops a call at this end.
func (e *end) check() error {
	switch {
	case e.closed:
		return net.ErrClosed
	case !e.deadline.IsZero() && !time.Now().Before(e.deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

// waitLocked releases the stream until e is signalled or its deadline passes.
func (s *stream) waitLocked(e *end) {
	var expired <-chan time.Time
	if !e.deadline.IsZero() {
		timer := time.NewTimer(time.Until(e.deadline))
		defer timer.Stop()
		expired = timer.C
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	select {
	case <-e.wake:
	case <-expired:
	}
}

func (s *stream) enter(e *end) {
	e.turn <- struct{}{}
	s.mu.Lock()
}

func (s *stream) leave(e *end) {
	s.mu.Unlock()
	<-e.turn
}

func (s *stream) read(p []byte) (int, error) {
	s.enter(&s.reader)
	defer s.leave(&s.reader)
	for {
		if err := s.reader.check(); err != nil {
			return 0, err
		}
		if s.buf.Len() > 0 || len(p) == 0 {
			s.writer.signal()
			return s.buf.Read(p)
		}
		if s.writer.closed {
			return 0, io.EOF
		}
		s.waitLocked(&s.reader)
	}
}

func (s *stream) write(p []byte) (written int, err error) {
	s.enter(&s.writer)
	defer s.leave(&s.writer)
	for {
		if err := s.writer.check(); err != nil {
			return written, err
		}
		if s.reader.closed {
			return written, io.ErrClosedPipe
		}
		n := min(len(p)-written, capacity-s.buf.Len())
		s.buf.Write(p[written : written+n])
		written += n
		s.reader.signal()
		if written == len(p) {
			return written, nil
		}
		s.waitLocked(&s.writer)
	}
}

// change applies f to the stream and lets both ends look again.
func (s *stream) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
	s.reader.signal()
	s.writer.signal()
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
	c.in.change(func() { c.in.reader.closed = true })
	c.out.change(func() { c.out.writer.closed = true })
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t)
	return c.SetWriteDeadline(t)
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.change(func() { c.in.reader.deadline = t })
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.out.change(func() { c.out.writer.deadline = t })
	return nil
}

func (*conn) LocalAddr() net.Addr  { return addr{} }
func (*conn) RemoteAddr() net.Addr { return addr{} }

// opError gives err the shape of a socket's, which clients know to retry.
func opError(op string, err error) error {
	switch err { //nolint:errorlint // these come from this file, unwrapped
	case nil, io.EOF:
		return err
	case io.ErrClosedPipe:
		err = os.NewSyscallError(op, err)
	}
	return &net.OpError{Op: op, Net: addr{}.Network(), Addr: addr{}, Err: err}
}

type addr struct{}

func (addr) Network() string { return "memory" }
func (addr) String() string  { return "memory" }
