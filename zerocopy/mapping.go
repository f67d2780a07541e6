package zerocopy

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"runtime/debug"
	"sync"
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// ErrFault means that a page of a [Mapping] could not be read, because the file
// has shrunk or the disk has failed.
var ErrFault = errors.New("mapped page is unreadable")

// Mapping is a file mapped into memory, read-only. It is safe for concurrent
// use, and is never unmapped under a reader.
type Mapping struct {
	name string

	mu      sync.Mutex
	data    mmap.MMap // nil for an empty file, and once unmapped
	viewers int
	closed  bool
}

// Map maps the whole of f at its present length. The mapping does not need f
// to stay open.
func Map(f *os.File) (*Mapping, error) {
	info, err := f.Stat()
	if err != nil {
		return nil, fmt.Errorf("zerocopy: %w", err)
	}
	if !info.Mode().IsRegular() || info.Size() > math.MaxInt {
		return nil, fmt.Errorf("zerocopy: %s is not a regular file that fits in memory: %w", f.Name(), fs.ErrInvalid)
	}
	m := &Mapping{name: f.Name()}
	if info.Size() > 0 {
		if m.data, err = mmap.MapRegion(f, int(info.Size()), mmap.RDONLY, 0, 0); err != nil {
			return nil, fmt.Errorf("zerocopy: map %s: %w", m.name, err)
		}
	}
	return m, nil
}

// View calls read with the file's bytes, which it must not change, keep, or pass
// to another goroutine. If a page turns out to be unreadable, read is abandoned
// and View returns [ErrFault], where the process would otherwise be killed.
// After Close it returns [fs.ErrClosed].
func (m *Mapping) View(read func(data []byte)) (err error) {
	data, err := m.beginView()
	if err != nil {
		return err
	}
	defer func() {
		if endErr := m.endView(); err == nil {
			err = endErr
		}
	}()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		cause := recover()
		if cause == nil {
			return
		}
		start := uintptr(unsafe.Pointer(unsafe.SliceData(data)))
		fault, ok := cause.(interface{ Addr() uintptr })
		if !ok || fault.Addr()-start >= uintptr(len(data)) {
			panic(cause) // not a fault in this mapping
		}
		err = fmt.Errorf("zerocopy: %s at byte %d: %w", m.name, fault.Addr()-start, ErrFault)
	}()
	read(data)
	return nil
}

func (m *Mapping) beginView() ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, fmt.Errorf("zerocopy: mapping of %s: %w", m.name, fs.ErrClosed)
	}
	m.viewers++
	return m.data, nil
}

func (m *Mapping) endView() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.viewers--
	return m.unmapIfUnusedLocked()
}

// Close refuses new views. It does not wait for those in progress: the last one
// to return unmaps the file. Closing again does nothing.
func (m *Mapping) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	return m.unmapIfUnusedLocked()
}

func (m *Mapping) unmapIfUnusedLocked() error {
	if !m.closed || m.viewers > 0 || m.data == nil {
		return nil
	}
	if err := m.data.Unmap(); err != nil {
		return fmt.Errorf("zerocopy: unmap %s: %w", m.name, err)
	}
	return nil
}
