package server

import (
	"io"
	"math/bits"
	"slices"
	"sync"
)

const (
	// idleBufferSize is all that a connection holds between requests.
	idleBufferSize = 4 << 10
	// A client that sends large requests often has several on the way. To take them in one
	// read, it is lent room for readAheadFrames of them, but no more than readAheadBytes.
	readAheadFrames, readAheadBytes = 8, 256 << 10
	// trustedBytes is how much memory a frame gets on the word of its size field.
	// Beyond that, memory follows the bytes that really arrive.
	trustedBytes = 2 << 20
)

// input buffers what a connection sends, so that a frame can be used where it lies.
type input struct {
	from io.Reader
	// unread is within either idle or lent, and has the rest of that as its capacity.
	unread []byte
	lent   *[]byte
	idle   [idleBufferSize]byte
}

// peek waits for the next n bytes. They are valid until the next peek or release.
func (in *input) peek(n int) ([]byte, error) {
	for len(in.unread) < n {
		if len(in.unread) == 0 {
			in.release()
		}
		have := len(in.unread)
		if want := min(n, max(trustedBytes, 2*have)); cap(in.unread) < min(want, trustedBytes) || cap(in.unread) == have {
			in.makeRoom(want)
		}
		got, err := in.from.Read(in.unread[have:cap(in.unread)])
		if in.unread = in.unread[:have+got]; err != nil && len(in.unread) < n {
			return nil, err
		}
	}
	return in.unread[:n:n], nil
}

// take is peek, and consumes the bytes.
func (in *input) take(n int) ([]byte, error) {
	taken, err := in.peek(n)
	in.unread = in.unread[len(taken):]
	return taken, err
}

// Read copies, and so borrows nothing.
func (in *input) Read(p []byte) (int, error) {
	if _, err := in.peek(1); err != nil {
		return 0, err
	}
	n := copy(p, in.unread)
	in.unread = in.unread[n:]
	return n, nil
}

// makeRoom moves the unread bytes to the start of a buffer of n or more.
func (in *input) makeRoom(n int) {
	old, to := in.lent, in.idle[:0]
	switch {
	case old != nil && n <= cap(*old):
		old, to = nil, (*old)[:0]
	case n > len(in.idle):
		in.lent = borrow(max(n, min(readAheadFrames*n, readAheadBytes)))
		to = (*in.lent)[:0]
	}
	in.unread = append(to, in.unread...)
	giveBack(old)
}

// release forgets what is unread, and gives back the memory that was lent.
func (in *input) release() {
	giveBack(in.lent)
	in.unread, in.lent = in.idle[:0], nil
}

// lendable holds buffers by the power of two that is their size, up to trustedBytes.
var lendable [22]sync.Pool

func borrow(size int) *[]byte {
	if class := bits.Len(uint(size - 1)); class < len(lendable) {
		if buf, ok := lendable[class].Get().(*[]byte); ok {
			return buf
		}
		size = 1 << class
	}
	return new(make([]byte, size))
}

func giveBack(buf *[]byte) {
	if buf != nil && cap(*buf) <= trustedBytes {
		lendable[bits.Len(uint(cap(*buf)-1))].Put(buf)
	}
}

// readFrame reads size bytes, into buf if it has room.
func readFrame(r io.Reader, buf []byte, size int) ([]byte, error) {
	for buf = buf[:0]; len(buf) < size; {
		have := len(buf)
		want := min(size, max(trustedBytes, 2*have, cap(buf)))
		buf = slices.Grow(buf, want-have)[:want]
		if _, err := io.ReadFull(r, buf[have:]); err != nil {
			return nil, err
		}
	}
	return buf, nil
}
