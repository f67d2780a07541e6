package log

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

const (
	// maxCopiedBytes bounds the memory of a pool's copies of appends that wait for its WAL.
	maxCopiedBytes = 64 << 20
	// A copy's capacity is a power of two, from this to maxLoggedBytes.
	minCopyBytes = 512
)

// copyBuffers holds unused buffers, by the logarithm of their capacity.
var copyBuffers [32]sync.Pool

// copyBudget hands out the buffers for one pool's copies.
type copyBudget struct{ used atomic.Int64 }

// extend appends data to a copy, which may be nil. If the result would be too large for the WAL, or
// there is no memory for it, it frees the copy and returns nil.
func (b *copyBudget) extend(copied *[]byte, data []byte) *[]byte {
	var held []byte
	if copied != nil {
		held = *copied
	}
	size := len(held) + len(data)
	if size > cap(held) {
		larger := b.allocate(size)
		if larger != nil {
			*larger = append(*larger, held...)
		}
		b.free(copied)
		copied = larger
	}
	if copied != nil {
		*copied = append(*copied, data...)
	}
	return copied
}

func (b *copyBudget) allocate(size int) *[]byte {
	if size > maxLoggedBytes {
		return nil
	}
	class := bits.Len(uint(max(size, minCopyBytes) - 1))
	if b.used.Add(1<<class) > maxCopiedBytes {
		b.used.Add(-1 << class)
		return nil
	}
	if buffer, ok := copyBuffers[class].Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, 0, 1<<class))
}

// free takes back a copy, which may be nil.
func (b *copyBudget) free(copied *[]byte) {
	if copied == nil {
		return
	}
	size := cap(*copied)
	b.used.Add(int64(-size))
	*copied = (*copied)[:0]
	copyBuffers[bits.Len(uint(size-1))].Put(copied)
}
