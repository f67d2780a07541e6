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
	// read, its buffer gets room for readAheadFrames of them, but no more than readAheadBytes.
	readAheadFrames = 8
	readAheadBytes  = 256 << 10
	// maxPooledBytes is the largest buffer that is pooled. A frame up to this size gets its whole
	// buffer once it has half filled the idle one. For a larger frame the stated size is not
	// trusted, and the buffer grows with the bytes that really arrive.
	maxPooledBytes = membudget.OrdinaryBytes
)

// input buffers what a connection sends, so that a frame can be used without a copy. It reads into
// a small buffer of its own, and takes a larger one from a pool only while a frame needs it.
type input struct {
	from io.Reader
	// unread is within either idle or pooled, and has the rest of that as its capacity.
	unread []byte
	pooled *[]byte
	idle   [idleBufferSize]byte
	// memory covers pooled, and what that is going to grow to.
	memory membudget.Claim
	// exact stops it from reading ahead into a pooled buffer, which a throttled connection would
	// then hold while it waits.
	exact bool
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
		end := cap(in.unread)
		if in.exact && in.pooled != nil {
			end = min(end, n)
		}
		got, err := in.from.Read(in.unread[have:end])
		in.memory.Account().AddProgress(got)
		in.unread = in.unread[:have+got]
		if err != nil && len(in.unread) < n {
			return nil, err
		}
	}
	return in.unread[:n:n], nil
}

// take is like peek, and also consumes the bytes.
func (in *input) take(n int) ([]byte, error) {
	taken, err := in.peek(n)
	in.unread = in.unread[len(taken):]
	return taken, err
}

// retain makes the frame just taken outlive the next read, and charges its memory to a claim.
func (in *input) retain(frame []byte, to *membudget.Claim) ([]byte, error) {
	if len(frame) > maxPooledBytes { // its buffer holds nothing else, and never returns to a pool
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

// makeRoom ensures that there is capacity to read more of the next n bytes.
func (in *input) makeRoom(n int) error {
	have := len(in.unread)
	old := in.pooled
	switch {
	case cap(in.unread) >= n, n > maxPooledBytes && cap(in.unread) >= membudget.MinProgressBytes && cap(in.unread) > have:
		return nil // there is room for all of it, or for more of a large frame
	case old != nil && n <= cap(*old):
		in.unread = append((*old)[:0], in.unread...)
		return nil
	case old == nil && (n <= len(in.idle) || have < len(in.idle)/2):
		in.unread = append(in.idle[:0], in.unread...)
		return nil
	}
	size, claimed := nextBufferSize(n, have)
	if readAhead := powerOfTwo(min(readAheadFrames*n, readAheadBytes)); readAhead > size && in.claimTotal(readAhead, false) == nil {
		size = readAhead // reading ahead is not worth a wait
	} else if err := in.claimTotal(claimed, true); err != nil {
		return err
	}
	in.pooled = getBuffer(size)
	if in.memory.IsOverLimit() {
		size = min(size, n) // with nothing read ahead, the buffer is released after this frame
	}
	in.unread = append((*in.pooled)[:0:size], in.unread...)
	putBuffer(old)
	return nil
}

// claimTotal raises the input's memory to so many bytes.
func (in *input) claimTotal(total int, wait bool) error {
	return in.memory.Grow(max(int64(total)-in.memory.Size(), 0), wait)
}

// powerOfTwo rounds n up to a power of two.
func powerOfTwo(n int) int { return 1 << bits.Len(uint(n-1)) }

// nextBufferSize returns the size of the next buffer for a frame of n bytes, of which have bytes
// have arrived, and how much memory to claim. Once the sender has filled a first buffer, the whole
// frame is claimed, so that it does not wait at each later step while it holds much.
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

// release drops what is unread, and gives back the pooled buffer and its memory.
func (in *input) release() {
	putBuffer(in.pooled)
	in.unread = in.idle[:0]
	in.pooled = nil
	in.memory.ShrinkTo(0)
}

// bufferPools holds buffers by the power of two that is their size, up to maxPooledBytes.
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
