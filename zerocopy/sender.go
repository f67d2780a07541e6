package zerocopy

import (
	"io"
	"sync"
)

// Sending. A message alternates its own bytes, such as the fields of a fetch response, with regions
// of files. The goal is few system calls, and no copy of a large region. A sender goes through the
// parts in order:
//   - The message's bytes, and regions shorter than MinSendfile, are copied into a buffer. That is
//     written when it is full, and at the end.
//   - For a longer region, the buffer is first written with MSG_MORE, so that it shares a packet
//     with what follows. Then sendfile sends the region from an explicit position.
//   - Where sendfile cannot be used, or the kernel refuses it for this file, the rest of the region
//     is copied like a short one.
//
// The invariant is that the buffer is empty whenever bytes bypass it, so that they arrive in order.
// A region's file is acquired only while that region is being sent. Senders and their buffers are
// pooled.

// MinSendfile is the length from which a region goes by sendfile. A shorter one
// costs less to copy, because it can share a write with its neighbours.
const MinSendfile = 16 << 10

// A sender collects bytes in a small buffer of its own, and borrows a large one only while
// it has more than that to copy. So a send that waits inside sendfile holds little.
const (
	smallBufferSize = 4 << 10
	largeBufferSize = 256 << 10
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

	buffered     []byte // not yet written; the start of small, or of large if there is one
	messageBytes int    // how much of buffered is not from regions
	large        *[largeBufferSize]byte
	small        [smallBufferSize]byte
}

var (
	senders      = sync.Pool{New: func() any { return new(sender) }}
	largeBuffers = sync.Pool{New: func() any { return new([largeBufferSize]byte) }}
)

func newSender(w io.Writer) *sender {
	s := senders.Get().(*sender)
	s.w = w
	s.buffered = s.small[:0]
	return s
}

// finish writes what is left unless err is set, and recycles the sender.
func (s *sender) finish(err error) (Sent, error) {
	if err == nil {
		err = s.flush(s.w)
	}
	sent := s.sent
	s.socket.detach()
	s.resetBuffer()
	s.w = nil
	s.sent = Sent{}
	s.messageBytes = 0
	senders.Put(s)
	return sent, err
}

// resetBuffer drops what is buffered, and gives back the large buffer.
func (s *sender) resetBuffer() {
	if s.large != nil {
		largeBuffers.Put(s.large)
	}
	s.buffered = s.small[:0]
	s.large = nil
}

// freeSpace returns the free part of the buffer, for up to n more bytes. It writes the buffer
// out first if it is full.
func (s *sender) freeSpace(n int64) ([]byte, error) {
	if s.large == nil && n > int64(smallBufferSize-len(s.buffered)) {
		s.large = largeBuffers.Get().(*[largeBufferSize]byte)
		s.buffered = append(s.large[:0], s.buffered...)
	}
	if len(s.buffered) == cap(s.buffered) {
		if err := s.flush(s.w); err != nil {
			return nil, err
		}
	}
	return s.buffered[len(s.buffered):cap(s.buffered)], nil
}

func (s *sender) flush(w io.Writer) error {
	n, err := write(w, s.buffered)
	s.sent.Copied += int64(max(n-s.messageBytes, 0))
	s.buffered = s.buffered[:0]
	s.messageBytes = 0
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

func (s *sender) sendBytes(p []byte) error {
	for len(p) > 0 {
		room, err := s.freeSpace(int64(len(p)))
		if err != nil {
			return err
		}
		n := copy(room, p)
		s.buffered = s.buffered[:len(s.buffered)+n]
		s.messageBytes += n
		p = p[n:]
	}
	return nil
}

// sendLastBytes is sendBytes for the end of a message. If nothing is buffered, it writes p
// directly.
func (s *sender) sendLastBytes(p []byte) error {
	if len(s.buffered) > 0 {
		return s.sendBytes(p)
	}
	_, err := write(s.w, p)
	return err
}

func (s *sender) sendRegion(r Region) error {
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
		s.resetBuffer()
		n, err := s.socket.sendfile(off, end)
		s.sent.Sendfile += n
		if err != nil {
			return err
		}
		off += n
	}
	for off < end {
		room, err := s.freeSpace(end - off)
		if err != nil {
			return err
		}
		room = room[:min(int64(len(room)), end-off)]
		if err := readFull(f, room, off); err != nil {
			return err
		}
		s.buffered = s.buffered[:len(s.buffered)+len(room)]
		off += int64(len(room))
	}
	return nil
}
