package zerocopy

import (
	"io"
	"sync"
)

// MinSendfile is the length from which a region goes by sendfile. A shorter one
// costs less to copy, because it can share a write with its neighbours.
const MinSendfile = 16 << 10

// A sender gathers bytes in a small buffer of its own, and borrows a large one only while
// it has more than that to copy. So a send that waits inside sendfile holds little.
const (
	smallGather = 4 << 10
	largeGather = 256 << 10
)

// Sent counts the bytes of regions that were written, by the path they took. It
// leaves out a message's own bytes.
type Sent struct {
	Sendfile int64 // from the kernel's cache to the socket
	Copied   int64 // through a buffer
}

// sender is the state of one Send.
type sender struct {
	w      io.Writer
	socket socket
	sent   Sent

	gathered []byte // not yet written; the start of small, or of large if there is one
	own      int    // how much of gathered is not from regions
	large    *[largeGather]byte
	small    [smallGather]byte
}

var (
	senders      = sync.Pool{New: func() any { return new(sender) }}
	largeGathers = sync.Pool{New: func() any { return new([largeGather]byte) }}
)

func newSender(w io.Writer) *sender {
	s := senders.Get().(*sender)
	s.w, s.gathered = w, s.small[:0]
	return s
}

// finish writes what is left unless err is set, and recycles the sender.
func (s *sender) finish(err error) (Sent, error) {
	if err == nil {
		err = s.flush(s.w)
	}
	sent := s.sent
	s.socket.detach()
	s.shrink()
	s.w, s.sent, s.own = nil, Sent{}, 0
	senders.Put(s)
	return sent, err
}

// shrink drops what is gathered, and gives back the large buffer.
func (s *sender) shrink() {
	if s.large != nil {
		largeGathers.Put(s.large)
	}
	s.gathered, s.large = s.small[:0], nil
}

// room returns the free part of the buffer, for up to n more bytes. It writes the buffer
// out first if it is full.
func (s *sender) room(n int64) ([]byte, error) {
	if s.large == nil && n > int64(smallGather-len(s.gathered)) {
		s.large = largeGathers.Get().(*[largeGather]byte)
		s.gathered = append(s.large[:0], s.gathered...)
	}
	if len(s.gathered) == cap(s.gathered) {
		if err := s.flush(s.w); err != nil {
			return nil, err
		}
	}
	return s.gathered[len(s.gathered):cap(s.gathered)], nil
}

func (s *sender) flush(w io.Writer) error {
	n, err := write(w, s.gathered)
	s.sent.Copied += int64(max(n-s.own, 0))
	s.gathered, s.own = s.gathered[:0], 0
	return err
}

func write(w io.Writer, p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := w.Write(p)
	if err == nil && n < len(p) {
		err = io.ErrShortWrite
	}
	return n, err
}

func (s *sender) bytes(p []byte) error {
	for len(p) > 0 {
		room, err := s.room(int64(len(p)))
		if err != nil {
			return err
		}
		n := copy(room, p)
		s.gathered, s.own, p = s.gathered[:len(s.gathered)+n], s.own+n, p[n:]
	}
	return nil
}

// lastBytes skips the buffer when there is nothing to gather p with.
func (s *sender) lastBytes(p []byte) error {
	if len(s.gathered) > 0 {
		return s.bytes(p)
	}
	_, err := write(s.w, p)
	return err
}

func (s *sender) region(r Region) error {
	if r.n == 0 {
		return nil
	}
	f, release, err := r.acquire()
	if err != nil {
		return err
	}
	defer release()
	off, end := r.off, r.off+r.n
	if r.n >= MinSendfile && s.socket.attach(s.w, f) {
		if err := s.flush(&s.socket); err != nil {
			return err
		}
		s.shrink()
		n, err := s.socket.sendfile(off, end)
		s.sent.Sendfile += n
		if err != nil {
			return err
		}
		off += n
	}
	for off < end {
		room, err := s.room(end - off)
		if err != nil {
			return err
		}
		room = room[:min(int64(len(room)), end-off)]
		if err := readFull(f, room, off); err != nil {
			return err
		}
		s.gathered, off = s.gathered[:len(s.gathered)+len(room)], off+int64(len(room))
	}
	return nil
}
