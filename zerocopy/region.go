// Package zerocopy moves file bytes to sockets and to readers without copying
// them through the program.
//
// A [Region] names a range of a file and can send itself to a connection. On
// Linux, to a TCP or Unix socket, it does so with sendfile, which hands the
// kernel's cached pages straight to the network. Anywhere else (TLS, a pipe in
// memory, another system) it copies through a pooled buffer. [Sent] says which
// happened. A [Message] strings regions and bytes together, as a protocol's
// framing requires, and sends them with few system calls. A [Mapping] lets a
// file be read as memory.
//
// Unlike [io.Copy] from a file, a region never uses the file's position, so any
// number of goroutines can send from one open file.
//
// sendfile gives the socket references to the cached pages, not copies. If the file is overwritten
// after a send has returned, the peer may still get the new bytes. So send only what will not
// change: append to files, or replace them.
//
// The package starts no goroutine. A panic in a writer or a [Source] propagates to the
// caller, once the file has been released.
package zerocopy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
	"sync/atomic"
)

// Source provides the file behind a region. The file is acquired only while bytes are being read or
// sent, so a region that is waiting to be sent holds no descriptor.
type Source interface {
	// Acquire returns the file, which must stay open until release is called.
	// Only a file that implements [syscall.Conn] can be sent with sendfile.
	Acquire() (f io.ReaderAt, release func(), err error)
}

// Region is a range of bytes in a file. The zero value is empty. Copies of a
// region are the same region, and may be used concurrently.
type Region struct {
	state  *regionState
	off, n int64
}

// regionState is what the copies of a Region share.
type regionState struct {
	source  Source
	onClose func()
	closed  atomic.Bool
}

// NewRegion returns the n bytes at off in src. Closing the region calls onClose,
// once, unless it is nil.
func NewRegion(src Source, off, n int64, onClose func()) Region {
	return Region{state: &regionState{source: src, onClose: onClose}, off: off, n: n}
}

// FileRegion returns the n bytes at off in f. Closing it does not close f.
func FileRegion(f *os.File, off, n int64) Region {
	return NewRegion(openFile{f}, off, n, nil)
}

type openFile struct{ file *os.File }

func (f openFile) Acquire() (io.ReaderAt, func(), error) { return f.file, func() {}, nil }

// Len returns the region's length in bytes.
func (r Region) Len() int64 { return r.n }

// Slice returns the n bytes at off in the region. They share its lifetime: closing either closes
// both. Like slicing, it panics if they do not lie within the region.
func (r Region) Slice(off, n int64) Region {
	if off < 0 || n < 0 || n > r.n-off {
		panic(fmt.Sprintf("zerocopy: %d bytes at %d are outside a region of %d", n, off, r.n))
	}
	return Region{state: r.state, off: r.off + off, n: n}
}

// Close ends the use of the region. Closing it again does nothing.
func (r Region) Close() {
	if r.state != nil && !r.state.closed.Swap(true) && r.state.onClose != nil {
		r.state.onClose()
	}
}

// Send writes the region to w, as [Message.Send] would. It leaves the region
// open, so it may be sent again.
func (r Region) Send(w io.Writer) (Sent, error) {
	s := newSender(w)
	return s.finish(s.sendRegion(r))
}

// WriteTo is [Region.Send] in the form of an [io.WriterTo].
func (r Region) WriteTo(w io.Writer) (int64, error) {
	sent, err := r.Send(w)
	return sent.Sendfile + sent.Copied, err
}

// AppendTo reads the region and appends it to dst. On error it returns dst
// unchanged.
func (r Region) AppendTo(dst []byte) ([]byte, error) {
	if r.n == 0 {
		return dst, nil
	}
	f, release, err := r.acquire()
	if err != nil {
		return dst, err
	}
	defer release()
	if r.n > int64(math.MaxInt-len(dst)) {
		return dst, fmt.Errorf("zerocopy: %d bytes do not fit in memory: %w", r.n, fs.ErrInvalid)
	}
	out := slices.Grow(dst, int(r.n))[:len(dst)+int(r.n)]
	if err := readFull(f, out[len(dst):], r.off); err != nil {
		return dst, err
	}
	return out, nil
}

func (r Region) acquire() (io.ReaderAt, func(), error) {
	switch {
	case r.off < 0 || r.n < 0 || r.n > math.MaxInt64-r.off:
		return nil, nil, fmt.Errorf("zerocopy: region of %d bytes at %d: %w", r.n, r.off, fs.ErrInvalid)
	case r.state.closed.Load():
		return nil, nil, fmt.Errorf("zerocopy: region: %w", fs.ErrClosed)
	}
	return r.state.source.Acquire()
}

func readFull(f io.ReaderAt, p []byte, off int64) error {
	n, err := f.ReadAt(p, off)
	switch {
	case n == len(p):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return errShortFile(off + int64(n))
	}
	return fmt.Errorf("zerocopy: %w", err)
}

func errShortFile(at int64) error {
	return fmt.Errorf("zerocopy: the file has no byte %d, which is inside the region: %w", at, io.ErrUnexpectedEOF)
}
