package zerocopy

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxSendfile is the most to ask of one call; Linux stops short of 2 GiB.
const maxSendfile = 1 << 30

// socket makes system calls on a connection's descriptor. They run inside
// [syscall.RawConn.Write], so the runtime's poller does the waiting, applies
// deadlines, and keeps the descriptor from being closed during a call.
type socket struct {
	conn, file syscall.RawConn

	// The arguments and result of the operation in progress.
	pending  []byte
	off, end int64
	fd       int
	err      error

	// Method values allocate, so they are made once.
	onSend, onSendfile func(fd uintptr) bool
	onFile             func(fd uintptr)
}

// attach reports whether f can go to w by sendfile, and prepares for it.
func (s *socket) attach(w io.Writer, f io.ReaderAt) bool {
	conn, isSocket := w.(interface {
		net.Conn
		syscall.Conn
	})
	file, isFile := f.(syscall.Conn)
	if !isSocket || !isFile {
		return false
	}
	if s.onSend == nil {
		s.onSend = s.trySend
		s.onSendfile = s.trySendfile
		s.onFile = s.sendfileFrom
	}
	var connErr, fileErr error
	if s.conn == nil {
		s.conn, connErr = conn.SyscallConn()
	}
	s.file, fileErr = file.SyscallConn()
	if connErr != nil || fileErr != nil {
		s.detach()
		return false
	}
	return true
}

func (s *socket) detach() {
	s.conn = nil
	s.file = nil
	s.err = nil
}

// Write sends p and tells the kernel that more follows at once, so that p does
// not leave as a small packet of its own.
func (s *socket) Write(p []byte) (int, error) {
	s.pending = p
	s.err = nil
	err := s.conn.Write(s.onSend)
	if err == nil && s.err != nil {
		err = fmt.Errorf("zerocopy: %w", os.NewSyscallError("sendmsg", s.err))
	}
	n := len(p) - len(s.pending)
	s.pending = nil // Even when empty it would keep p alive.
	return n, err
}

// trySend and trySendfile return false to wait until the socket has room.
func (s *socket) trySend(fd uintptr) (done bool) {
	for len(s.pending) > 0 {
		n, err := unix.SendmsgN(int(fd), s.pending, nil, nil, unix.MSG_MORE|unix.MSG_NOSIGNAL)
		switch {
		case err == nil:
			s.pending = s.pending[n:]
		case errors.Is(err, unix.EAGAIN):
			return false
		case !errors.Is(err, unix.EINTR):
			s.err = err
			return true
		}
	}
	return true
}

// sendfile sends the file's bytes from off to end. It stops early without an
// error if the kernel cannot send from this file, and the caller copies the rest.
func (s *socket) sendfile(off, end int64) (int64, error) {
	s.off = off
	s.end = end
	s.err = nil
	err := s.conn.Write(s.onSendfile)
	switch {
	case err != nil || s.err == nil:
	case errors.Is(s.err, io.EOF):
		err = errShortFile(s.off)
	case !errors.Is(s.err, unix.EINVAL) && !errors.Is(s.err, errors.ErrUnsupported):
		err = fmt.Errorf("zerocopy: %w", os.NewSyscallError("sendfile", s.err))
	}
	return s.off - off, err
}

func (s *socket) trySendfile(fd uintptr) (done bool) {
	s.fd = int(fd)
	s.err = nil
	if s.file.Control(s.onFile) != nil {
		s.err = os.ErrClosed
	}
	return !errors.Is(s.err, unix.EAGAIN)
}

func (s *socket) sendfileFrom(file uintptr) {
	for s.off < s.end && s.err == nil {
		// The kernel advances s.off by what it sent.
		n, err := unix.Sendfile(s.fd, int(file), &s.off, int(min(s.end-s.off, maxSendfile)))
		switch {
		case err == nil && n == 0:
			s.err = io.EOF
		case !errors.Is(err, unix.EINTR):
			s.err = err
		}
	}
}
