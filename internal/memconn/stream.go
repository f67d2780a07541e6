package memconn

import (
	"bytes"
	"io"
	"sync"
	"syscall"
)

// capacity is how far a writer can run ahead of its reader.
const capacity = 256 << 10

// A stream is one direction of a connection.
//
// A call that blocks leaves its slice in end.pending, and the other end copies straight to or from
// it. Only what is written ahead of the reader passes through the buffer. Bytes are read in this
// order:
//
//	the reader's slice ◀── buf ◀── the writer's slice
type stream struct {
	mu             sync.Mutex
	buf            bytes.Buffer
	reader, writer end
	resetOnClose   bool // once the writer closes, the reader gets ECONNRESET and not EOF
}

func newStream() *stream {
	s := new(stream)
	s.reader.changed.L, s.writer.changed.L = &s.mu, &s.mu
	return s
}

func (s *stream) read(p []byte) (int, error) {
	r := &s.reader
	r.beginCall(p)
	defer r.endCall()
	for {
		if err := r.check(); err != nil {
			return 0, err
		}
		n, _ := s.buf.Read(p)
		r.pending = p[n:]
		s.transferLocked()
		if len(r.pending) == len(p) && len(p) > 0 {
			if s.writer.closed && s.resetOnClose {
				return 0, syscall.ECONNRESET
			}
			if s.writer.closed {
				return 0, io.EOF
			}
			r.wait()
		} else if len(s.writer.pending) <= capacity-s.buf.Len() {
			s.writer.changed.Broadcast()
		}
		if n := len(p) - len(r.pending); n > 0 || len(p) == 0 {
			return n, nil
		}
	}
}

func (s *stream) write(p []byte) (int, error) {
	w := &s.writer
	w.beginCall(p)
	defer w.endCall()
	for {
		err := w.check()
		if err == nil && s.reader.closed {
			err = io.ErrClosedPipe
		}
		if err != nil {
			return len(p) - len(w.pending), err
		}
		s.transferLocked()
		s.reader.changed.Broadcast()
		if len(w.pending) <= capacity-s.buf.Len() {
			s.buf.Write(w.pending)
			return len(p), nil
		}
		w.wait()
		if len(w.pending) == 0 {
			return len(p), nil
		}
	}
}

// transferLocked copies from the writer's slice to the reader's, if the buffer is empty.
func (s *stream) transferLocked() {
	if r, w := &s.reader, &s.writer; s.buf.Len() == 0 && !w.closed {
		n := copy(r.pending, w.pending)
		r.pending, w.pending = r.pending[n:], w.pending[n:]
	}
}

// close closes one of the stream's ends.
func (s *stream) close(e *end) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.closed = true
	if e.timer != nil {
		e.timer.Stop()
	}
	s.reader.changed.Broadcast()
	s.writer.changed.Broadcast()
}
