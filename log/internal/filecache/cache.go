// Package filecache lets many logs share a limited number of file descriptors and mappings.
//
// Each file has an [Entry], which opens it on first use and counts its users. A file that nobody
// uses stays open until its [Cache] is over the limit, and is opened again when it is next needed.
// If the process runs out of descriptors all the same, [RetryFS] closes idle files and tries again.
package filecache

import (
	"errors"
	"io"
	"sync"
)

// ErrClosed means that an entry has been dropped. Package log exports it.
var ErrClosed = errors.New("closed")

// Cache keeps a bounded number of values open, and closes the least recently used. Those in use are
// never closed, so they alone can exceed the limit.
type Cache[T io.Closer] struct {
	limit int

	mu   sync.Mutex
	open int
	// idle heads a ring of the entries that are open and unused, oldest first.
	idle Entry[T]
}

// New returns a cache that keeps up to limit values open.
func New[T io.Closer](limit int) *Cache[T] {
	c := &Cache[T]{limit: limit}
	c.idle.prev, c.idle.next = &c.idle, &c.idle
	return c
}

// Entry is a value that is opened when it is needed. It must not be copied after [Entry.Init].
type Entry[T io.Closer] struct {
	cache  *Cache[T]
	load   func() (T, error)
	loadMu sync.Mutex

	// The cache's lock guards the rest.
	value           T
	loaded, dropped bool
	// expired is set if the value is to be loaded again once it is unused.
	expired    bool
	users      int
	loads      uint64
	prev, next *Entry[T]
}

// Init ties the entry to a cache, and says how to open its value. It comes before any other use.
func (e *Entry[T]) Init(cache *Cache[T], load func() (T, error)) {
	e.cache = cache
	e.load = load
}

// Acquire returns the value, and opens it if need be. It stays open until [Entry.Release].
func (e *Entry[T]) Acquire() (T, error) {
	if value, ok, err := e.acquireIfLoaded(); ok || err != nil {
		return value, err
	}
	e.loadMu.Lock()
	defer e.loadMu.Unlock()
	if value, ok, err := e.acquireIfLoaded(); ok || err != nil {
		return value, err
	}
	value, err := e.load()
	if err == nil {
		e.Adopt(value)
	}
	return value, err
}

func (e *Entry[T]) acquireIfLoaded() (value T, ok bool, err error) {
	e.cache.mu.Lock()
	defer e.cache.mu.Unlock()
	switch {
	case e.dropped:
		return value, false, ErrClosed
	case !e.loaded:
		return value, false, nil
	case e.users == 0:
		e.unlinkLocked()
	}
	e.users++
	return e.value, true, nil
}

// Adopt is Acquire for a value that the caller has opened.
func (e *Entry[T]) Adopt(value T) {
	c := e.cache
	c.mu.Lock()
	e.value = value
	e.loaded = true
	e.users = 1
	e.loads++
	c.open++
	c.unlockAndClose(c.excessLocked())
}

// Loads returns how many times the value has been opened.
func (e *Entry[T]) Loads() uint64 {
	e.cache.mu.Lock()
	defer e.cache.mu.Unlock()
	return e.loads
}

// Release ends one use of the value.
func (e *Entry[T]) Release() {
	c := e.cache
	c.mu.Lock()
	e.users--
	if e.users > 0 {
		c.mu.Unlock()
		return
	}
	e.prev, e.next = c.idle.prev, &c.idle
	e.prev.next, e.next.prev = e, e
	if e.dropped || e.expired {
		c.unlockAndClose(e)
	} else {
		c.unlockAndClose(c.excessLocked())
	}
}

// Drop closes the value once it is unused, and refuses to open it again.
func (e *Entry[T]) Drop() {
	c := e.cache
	c.mu.Lock()
	e.dropped = true
	if e.loaded && e.users == 0 {
		c.unlockAndClose(e)
	} else {
		c.mu.Unlock()
	}
}

// Expire closes the value once it is unused, so that the next use loads it again.
func (e *Entry[T]) Expire() {
	c := e.cache
	c.mu.Lock()
	e.expired = e.loaded
	if e.loaded && e.users == 0 {
		c.unlockAndClose(e)
	} else {
		c.mu.Unlock()
	}
}

// closeOldestIdle closes the entry that has been idle longest, and reports whether there was one.
func (c *Cache[T]) closeOldestIdle() bool {
	c.mu.Lock()
	if c.idle.next == &c.idle {
		c.mu.Unlock()
		return false
	}
	c.unlockAndClose(c.idle.next)
	return true
}

func (e *Entry[T]) unlinkLocked() { e.prev.next, e.next.prev = e.next, e.prev }

func (c *Cache[T]) excessLocked() *Entry[T] {
	if c.open <= c.limit || c.idle.next == &c.idle {
		return nil
	}
	return c.idle.next
}

// unlockAndClose closes an idle entry, which may be nil, outside the lock.
func (c *Cache[T]) unlockAndClose(e *Entry[T]) {
	if e == nil {
		c.mu.Unlock()
		return
	}
	var none T
	value := e.value
	e.unlinkLocked()
	e.value = none
	e.loaded = false
	e.expired = false
	c.open--
	c.mu.Unlock()
	_ = value.Close() // What was written is synced or checked through another descriptor.
}
