package vfs

import (
	"errors"
	"io/fs"
	"math"
)

var (
	// ErrInjected is the failure that [Mem.FailAt] causes.
	ErrInjected = errors.New("injected I/O error")
	// ErrCrashed is returned by a [Mem] and its files after [Mem.Crash] or
	// [Mem.PowerLoss].
	ErrCrashed = errors.New("machine has crashed")
)

// Op is a kind of call to a file system or file.
type Op string

// The calls that can fail. Closing a file cannot.
const (
	OpOpen     Op = "open"
	OpStat     Op = "stat"
	OpList     Op = "list"
	OpMkdir    Op = "mkdir"
	OpRename   Op = "rename"
	OpRemove   Op = "remove"
	OpSyncDir  Op = "syncdir"
	OpLock     Op = "lock"
	OpRead     Op = "read"
	OpWrite    Op = "write"
	OpTruncate Op = "truncate"
	OpReserve  Op = "reserve"
	OpSync     Op = "sync"
)

// Call is one call to a [Mem] or to one of its files.
type Call struct {
	Op Op
	// Name is the path given to the call, the old one for a rename, or the one
	// under which the file was opened.
	Name string
}

// Calls returns how many calls have been made, failed ones included.
func (m *Mem) Calls() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls
}

// FailAt lets n more calls through and fails the next, once, with
// [ErrInjected]. A negative n cancels that. It returns m.
//
// A failed write stores the first half of its bytes. A failed sync behaves as
// on Linux: the unsynced writes stay readable, but no later sync makes them
// durable. Other failed calls have no effect.
func (m *Mem) FailAt(n int) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failAt = -1
	if n >= 0 {
		m.failAt = m.calls + n
	}
	return m
}

// Intercept runs f before every call, and returns m. An error from f fails the
// call as [Mem.FailAt] describes. No lock is held, so f may block to simulate a
// slow disk, or cut the power. A nil f removes it.
func (m *Mem) Intercept(f func(Call) error) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.intercept = f
	return m
}

// SetCapacity limits the total length of all files, and returns m. A write
// past the limit stores what fits and fails with [syscall.ENOSPC]. A negative
// capacity lifts the limit.
func (m *Mem) SetCapacity(bytes int64) *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
	return m
}

// Used returns the total length of all files, with what they have reserved. A
// removed file counts until it is closed.
func (m *Mem) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.usedLocked()
}

func (m *Mem) usedLocked() (bytes int64) {
	seen := map[*node]bool{}
	var visit func(*node)
	visit = func(n *node) {
		if seen[n] {
			return
		}
		seen[n] = true
		bytes += n.allocated()
		for _, child := range n.entries {
			visit(child)
		}
	}
	visit(m.root)
	for f := range m.open {
		visit(f.node)
	}
	return bytes
}

func (n *node) allocated() int64 { return max(int64(len(n.data)), n.reserved) }

// maxSizeLocked returns the length to which a file has room to grow.
func (m *Mem) maxSizeLocked(file *node) int64 {
	if m.capacity < 0 {
		return math.MaxInt
	}
	return file.allocated() + max(m.capacity-m.usedLocked(), 0)
}

func (m *Mem) do(c Call, run func() error) error { return m.doOrFail(c, run, func() {}) }

// doOrFail counts a call, then runs either run or, if a fault is injected, failed.
// Both run under the lock.
func (m *Mem) doOrFail(c Call, run func() error, failed func()) (err error) {
	m.mu.Lock()
	intercept := m.intercept
	m.mu.Unlock()
	if intercept != nil {
		err = intercept(c)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.calls == m.failAt {
		err = ErrInjected
	}
	m.calls++
	switch {
	case m.crashed:
		err = ErrCrashed
	case err != nil:
		failed()
	default:
		err = run()
	}
	if err != nil {
		return &fs.PathError{Op: string(c.Op), Path: c.Name, Err: err}
	}
	return nil
}
