package server

import (
	"bytes"
	"io"
	"math/bits"
	"sync"
)

const (
	// idleBufferSize is all that a connection holds between requests.
	idleBufferSize = 4 << 10
	// A client that sends large requests often has several on the way. To take them in one
	// read, it is lent room for readAheadFrames of them, but no more than readAheadBytes.
	readAheadFrames, readAheadBytes = 8, 256 << 10
	// trustedBytes is the largest frame that gets all its memory once it has half filled the
	// idle buffer. Beyond that, memory follows the bytes that really arrive.
	trustedBytes = ordinaryBytes
)

// input buffers what a connection sends, so that a frame can be used where it lies.
type input struct {
	from io.Reader
	// unread is within either idle or lent, and has the rest of that as its capacity.
	unread []byte
	lent   *[]byte
	idle   [idleBufferSize]byte
	// memory is for lent, and for what that is to grow to.
	memory claim
}

// peek waits for the next n bytes. They are valid until the next peek or release.
func (in *input) peek(n int) ([]byte, error) {
	for len(in.unread) < n {
		if len(in.unread) == 0 {
			in.release()
		}
		have := len(in.unread)
		if err := in.makeRoom(n); err != nil {
			return nil, err
		}
		got, err := in.from.Read(in.unread[have:cap(in.unread)])
		in.memory.account.moved.Add(int64(got))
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

// keep makes the frame just taken outlive the next read, at the expense of to.
func (in *input) keep(frame []byte, to *claim) ([]byte, error) {
	if len(frame) > trustedBytes { // its buffer holds nothing else, and is not lent again
		to.absorb(&in.memory)
	} else if err := to.grow(int64(len(frame)), true); err != nil {
		return nil, err
	} else {
		frame = bytes.Clone(frame)
	}
	if len(in.unread) == 0 {
		in.release()
	}
	return frame, nil
}

// makeRoom sees to it that more of the next n bytes can be read.
func (in *input) makeRoom(n int) error {
	have, old := len(in.unread), in.lent
	switch {
	case cap(in.unread) >= n, n > trustedBytes && cap(in.unread) >= paceBytes && cap(in.unread) > have:
		return nil
	case old != nil && n <= cap(*old):
		in.unread = append((*old)[:0], in.unread...)
		return nil
	case old == nil && (n <= len(in.idle) || have < len(in.idle)/2):
		in.unread = append(in.idle[:0], in.unread...)
		return nil
	}
	size, whole := roomFor(n, have)
	if roomy := powerOfTwo(min(readAheadFrames*n, readAheadBytes)); roomy > size && in.claim(roomy, false) == nil {
		size = roomy // reading ahead is not worth a wait
	} else if err := in.claim(whole, true); err != nil {
		return err
	}
	in.lent = borrow(size)
	if in.memory.excess > 0 {
		size = min(size, n) // with nothing read ahead, it is given back after this frame
	}
	in.unread = append((*in.lent)[:0:size], in.unread...)
	giveBack(old)
	return nil
}

// claim raises the input's memory to so many bytes.
func (in *input) claim(total int, wait bool) error {
	return in.memory.grow(max(int64(total)-in.memory.size(), 0), wait)
}

// powerOfTwo rounds n up to one.
func powerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

// roomFor returns the size of the next buffer for a frame of n bytes, of which some have
// arrived, and how much to claim for it. A large frame is claimed whole once its sender has
// shown that it is in earnest, lest it wait at each step while it holds much.
func roomFor(n, have int) (size, claimed int) {
	switch {
	case n <= trustedBytes:
		return powerOfTwo(n), powerOfTwo(n)
	case have < paceBytes:
		return paceBytes, paceBytes
	case have < n/8:
		return max(trustedBytes, 2*have), n
	}
	return n, n
}

// release forgets what is unread, and gives back the memory that was lent.
func (in *input) release() {
	giveBack(in.lent)
	in.unread, in.lent = in.idle[:0], nil
	in.memory.shrink(0)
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
