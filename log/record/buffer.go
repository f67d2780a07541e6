package record

import (
	"errors"
	"io"
	"sync"
)

const (
	minBuffer       = 64 << 10
	maxPooledBuffer = 16 << 20 // so that one huge batch does not pin its memory
)

// buffer is scratch space. Nothing may refer to its data after release.
type buffer struct{ data []byte }

var buffers = sync.Pool{New: func() any { return &buffer{data: make([]byte, 0, minBuffer)} }}

func getBuffer() *buffer { return buffers.Get().(*buffer) }

func (b *buffer) release() {
	if cap(b.data) <= maxPooledBuffer {
		b.data = b.data[:0]
		buffers.Put(b)
	}
}

func (b *buffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p...)
	return len(p), nil
}

var errOverLimit = errors.New("over the limit")

// nextCapacity returns the size to which a full buffer grows: four times its size, or straight to
// most once that would pass a quarter of most. So while the old buffer is copied to the new, the
// two together take at most a quarter more than most.
func nextCapacity(current int, most int64) int64 {
	if next := 4 * int64(current); next <= most/4 {
		return next
	}
	return most
}

// fill reads r to its end, or fails once it has more than limit bytes.
func (b *buffer) fill(r io.Reader, limit int) error {
	for {
		if len(b.data) == cap(b.data) {
			b.data = append(make([]byte, 0, nextCapacity(len(b.data), int64(limit)+1)), b.data...)
		}
		n, err := r.Read(b.data[len(b.data):cap(b.data)])
		b.data = b.data[:len(b.data)+n]
		switch {
		case len(b.data) > limit:
			return errOverLimit
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
}
