package server

import (
	"bytes"
	"io"
	"math/bits"
	"sync"

	"github.com/brokerkit/brokerkit/broker/internal/membudget"
)

const (
	// idleBufferSize is all that a connection holds between requests.
	idleBufferSize = 4 << 10
	// A client that sends large requests often has several on the way. To take them in one
	// read, it is lent room for readAheadFrames of them, but no more than readAheadBytes.
	readAheadFrames, readAheadBytes = 8, 256 << 10
	// maxPooledBytes is the largest frame that gets all its memory once it has half filled the
	// idle buffer. Beyond that, memory follows the bytes that really arrive.
	maxPooledBytes = membudget.OrdinaryBytes
)

// input buffers what a connection sends, so that a frame can be used where it lies.
type input struct {
	from io.Reader
	// unread is within either idle or lent, and has the rest of that as its capacity.
	unread []byte
	pooled *[]byte
	idle   [idleBufferSize]byte
	// memory is for lent, and for what that is to grow to.
	memory membudget.Claim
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
		in.memory.Account().AddProgress(got)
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

// retain makes the frame just taken outlive the next read, at the expense of to.
func (in *input) retain(frame []byte, to *membudget.Claim) ([]byte, error) {
	if len(frame) > maxPooledBytes { // its buffer holds nothing else, and is not lent again
		to.Absorb(&in.memory)
	} else if err := to.Grow(int64(len(frame)), true); err != nil {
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
	have, old := len(in.unread), in.pooled
	switch {
	case cap(in.unread) >= n, n > maxPooledBytes && cap(in.unread) >= membudget.MinProgressBytes && cap(in.unread) > have:
		return nil
	case old != nil && n <= cap(*old):
		in.unread = append((*old)[:0], in.unread...)
		return nil
	case old == nil && (n <= len(in.idle) || have < len(in.idle)/2):
		in.unread = append(in.idle[:0], in.unread...)
		return nil
	}
	size, whole := nextBufferSize(n, have)
	if roomy := powerOfTwo(min(readAheadFrames*n, readAheadBytes)); roomy > size && in.claimTotal(roomy, false) == nil {
		size = roomy // reading ahead is not worth a wait
	} else if err := in.claimTotal(whole, true); err != nil {
		return err
	}
	in.pooled = getBuffer(size)
	if in.memory.IsOverLimit() {
		size = min(size, n) // with nothing read ahead, it is given back after this frame
	}
	in.unread = append((*in.pooled)[:0:size], in.unread...)
	putBuffer(old)
	return nil
}

// claimTotal raises the input's memory to so many bytes.
func (in *input) claimTotal(total int, wait bool) error {
	return in.memory.Grow(max(int64(total)-in.memory.Size(), 0), wait)
}

// powerOfTwo rounds n up to one.
func powerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

// nextBufferSize returns the size of the next buffer for a frame of n bytes, of which some have
// arrived, and how much to claim for it. A large frame is claimed whole once its sender has
// shown that it is in earnest, lest it wait at each step while it holds much.
func nextBufferSize(n, have int) (size, claimed int) {
	switch {
	case n <= maxPooledBytes:
		return powerOfTwo(n), powerOfTwo(n)
	case have < membudget.MinProgressBytes:
		return membudget.MinProgressBytes, membudget.MinProgressBytes
	case have < n/8:
		return max(maxPooledBytes, 2*have), n
	}
	return n, n
}

// release forgets what is unread, and gives back the memory that was lent.
func (in *input) release() {
	putBuffer(in.pooled)
	in.unread, in.pooled = in.idle[:0], nil
	in.memory.ShrinkTo(0)
}

// bufferPools holds buffers by the power of two that is their size, up to trustedBytes.
var bufferPools [22]sync.Pool

func getBuffer(size int) *[]byte {
	if class := bits.Len(uint(size - 1)); class < len(bufferPools) {
		if buf, ok := bufferPools[class].Get().(*[]byte); ok {
			return buf
		}
		size = 1 << class
	}
	return new(make([]byte, size))
}

func putBuffer(buf *[]byte) {
	if buf != nil && cap(*buf) <= maxPooledBytes {
		bufferPools[bits.Len(uint(cap(*buf)-1))].Put(buf)
	}
}
