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
// A call that waits lends its slice to the other end, which copies straight to or from
// it. Only what is written ahead of the reader passes through the buffer. Bytes are read
// in this order:
//
//	the reader's slice ◀── buf ◀── the writer's slice
type stream struct {
	mu             sync.Mutex
	buf            bytes.Buffer
	reader, writer end
	resets         bool // when the writer closes
}

func newStream() *stream {
	s := new(stream)
	s.reader.changed.L, s.writer.changed.L = &s.mu, &s.mu
	return s
}

func (s *stream) read(p []byte) (int, error) {
	r := &s.reader
	r.enter(p)
	defer r.leave()
	for {
		if err := r.check(); err != nil {
			return 0, err
		}
		n, _ := s.buf.Read(p)
		r.lent = p[n:]
		s.transferLocked()
		if len(r.lent) == len(p) && len(p) > 0 {
			if s.writer.closed && s.resets {
				return 0, syscall.ECONNRESET
			}
			if s.writer.closed {
				return 0, io.EOF
			}
			r.wait()
		} else if len(s.writer.lent) <= capacity-s.buf.Len() {
			s.writer.changed.Broadcast()
		}
		if n := len(p) - len(r.lent); n > 0 || len(p) == 0 {
			return n, nil
		}
	}
}

func (s *stream) write(p []byte) (int, error) {
	w := &s.writer
	w.enter(p)
	defer w.leave()
	for {
		err := w.check()
		if err == nil && s.reader.closed {
			err = io.ErrClosedPipe
		}
		if err != nil {
			return len(p) - len(w.lent), err
		}
		s.transferLocked()
		s.reader.changed.Broadcast()
		if len(w.lent) <= capacity-s.buf.Len() {
			s.buf.Write(w.lent)
			return len(p), nil
		}
		if w.wait(); len(w.lent) == 0 {
			return len(p), nil
		}
	}
}

// transferLocked copies from the writer's slice to the reader's, if nothing lies between.
func (s *stream) transferLocked() {
	if r, w := &s.reader, &s.writer; s.buf.Len() == 0 && !w.closed {
		n := copy(r.lent, w.lent)
		r.lent, w.lent = r.lent[n:], w.lent[n:]
	}
}

// close closes one of the stream's ends.
func (s *stream) close(e *end) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.closed = true; e.alarm != nil {
		e.alarm.Stop()
	}
	s.reader.changed.Broadcast()
	s.writer.changed.Broadcast()
}
