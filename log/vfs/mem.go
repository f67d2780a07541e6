package vfs

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Mem is a file system in memory, for tests. Relative and absolute paths start
// from the same root, which always exists.
type Mem struct {
	mu       sync.Mutex
	root     *node
	unsynced unsyncedNames
	locks    map[*node]bool
	crashed  bool // after Crash or PowerLoss

	calls     int
	failAt    int // the value of calls at which to fail; negative for never
	intercept func(Call) error
	capacity  int64 // negative for no limit
	open      map[*memFile]bool

	rules rules
	// pendingRemovals are those that, under Windows' rules, wait for their files to be closed.
	pendingRemovals []nameChange
}

// node is a file or a directory, both as programs see it and as it stands on
// the medium.
type node struct {
	modified time.Time

	// A directory has these, and never nil.
	entries, durableEntries map[string]*node

	// A file has these. Unless a sync has failed, replaying unsynced over
	// durable gives data.
	data, durable []byte
	unsynced      []dataChange
	// reserved is the length that a file has preallocated with Reserve.
	reserved int64
	// badPages holds the positions at which unreadable pages begin.
	badPages map[int64]bool
}

func newDir() *node {
	return &node{modified: time.Now(), entries: map[string]*node{}, durableEntries: map[string]*node{}}
}

func (n *node) isDir() bool { return n.entries != nil }

// NewMem returns an empty file system of unlimited size.
func NewMem() *Mem { return newMem(newDir(), -1) }

func newMem(root *node, capacity int64) *Mem {
	return &Mem{root: root, capacity: capacity, failAt: -1, locks: map[*node]bool{}, open: map[*memFile]bool{}}
}

func splitPath(name string) []string {
	name = filepath.ToSlash(filepath.Clean(name))
	if name == "." {
		return nil
	}
	return strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
}

func (m *Mem) walkLocked(path []string) (*node, error) {
	n := m.root
	for _, name := range path {
		if !n.isDir() {
			return nil, syscall.ENOTDIR
		}
		n = n.entries[m.spellingLocked(n, name)]
		if n == nil {
			return nil, fs.ErrNotExist
		}
	}
	return n, m.checkNotPendingLocked(n)
}

func (m *Mem) dirLocked(path []string) (*node, error) {
	n, err := m.walkLocked(path)
	if err == nil && !n.isDir() {
		return nil, syscall.ENOTDIR
	}
	return n, err
}

// dirEntryLocked returns the entry that name has, or would have, in its directory.
func (m *Mem) dirEntryLocked(name string) (dirEntry, error) {
	path := splitPath(name)
	if len(path) == 0 {
		return dirEntry{}, fs.ErrInvalid
	}
	dir, err := m.dirLocked(path[:len(path)-1])
	if err != nil {
		return dirEntry{}, err
	}
	s := dirEntry{dir, m.spellingLocked(dir, path[len(path)-1])}
	return s, m.checkNotPendingLocked(s.node())
}

func (m *Mem) openLocked(name string, flag int) (*node, error) {
	s, err := m.dirEntryLocked(name)
	if err != nil {
		return nil, err
	}
	n := s.node()
	switch {
	case n == nil && flag&os.O_CREATE == 0:
		return nil, fs.ErrNotExist
	case n == nil:
		n = &node{modified: time.Now()}
		m.changeNameLocked(nameChange{node: n, to: s})
	case flag&os.O_CREATE != 0 && flag&os.O_EXCL != 0:
		return nil, fs.ErrExist
	case n.isDir():
		return nil, syscall.EISDIR
	case flag&os.O_TRUNC != 0:
		n.change(dataChange{truncate: true})
	}
	return n, nil
}

// Open implements [FS].
func (m *Mem) Open(name string, flag int) (File, error) {
	f := &memFile{disk: m, name: name, writable: flag&(os.O_RDWR|os.O_WRONLY) != 0}
	err := m.do(Call{OpOpen, name}, func() (err error) {
		f.node, err = m.openLocked(name, flag)
		if err == nil {
			m.open[f] = true
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// Stat implements [FS].
func (m *Mem) Stat(name string) (info fs.FileInfo, err error) {
	err = m.do(Call{OpStat, name}, func() error {
		n, err := m.walkLocked(splitPath(name))
		if err == nil {
			info = n.info(name)
		}
		return err
	})
	return info, err
}

// List implements [FS].
func (m *Mem) List(dir string) (names []string, err error) {
	err = m.do(Call{OpList, dir}, func() error {
		n, err := m.dirLocked(splitPath(dir))
		if err == nil {
			names = slices.Sorted(maps.Keys(n.entries))
		}
		return err
	})
	return names, err
}

// Mkdir implements [FS].
func (m *Mem) Mkdir(name string) error {
	return m.do(Call{OpMkdir, name}, func() error {
		if _, err := m.walkLocked(splitPath(name)); err == nil {
			return fs.ErrExist
		}
		s, err := m.dirEntryLocked(name)
		if err == nil {
			m.changeNameLocked(nameChange{node: newDir(), to: s})
		}
		return err
	})
}

// Rename implements [FS].
func (m *Mem) Rename(from, to string) error {
	return m.do(Call{OpRename, from}, func() error {
		source, err := m.dirEntryLocked(from)
		if err != nil {
			return err
		}
		target, err := m.dirEntryLocked(to)
		if err != nil {
			return err
		}
		if target == source { // only the spelling changes, if anything
			target.name = filepath.Base(to)
		}
		n, replaced := source.node(), target.node()
		outer, inner := splitPath(from), splitPath(to)
		switch {
		case n == nil:
			return fs.ErrNotExist
		case replaced != nil && replaced.isDir():
			return fs.ErrExist
		case replaced != nil && n.isDir():
			return syscall.ENOTDIR
		case len(inner) > len(outer) && slices.Equal(inner[:len(outer)], outer):
			return fs.ErrInvalid
		case m.busyLocked(replaced) || n.isDir() && m.busyLocked(n):
			return fs.ErrPermission
		}
		m.changeNameLocked(nameChange{node: n, from: source, to: target})
		return nil
	})
}

// Remove implements [FS].
func (m *Mem) Remove(name string) error {
	return m.do(Call{OpRemove, name}, func() error {
		s, err := m.dirEntryLocked(name)
		if err != nil {
			return err
		}
		n := s.node()
		switch {
		case n == nil:
			return fs.ErrNotExist
		case len(n.entries) > 0:
			return errNotEmpty
		}
		m.pendingRemovals = append(m.pendingRemovals, nameChange{node: n, from: s})
		m.finishRemovalsLocked()
		return nil
	})
}

var errNotEmpty = fmt.Errorf("directory not empty: %w", fs.ErrExist)

// SyncDir implements [FS].
func (m *Mem) SyncDir(dir string) error {
	return m.do(Call{OpSyncDir, dir}, func() error {
		n, err := m.dirLocked(splitPath(dir))
		if err == nil {
			m.unsynced.syncDir(n)
		}
		return err
	})
}

// Lock implements [FS].
func (m *Mem) Lock(name string) (io.Closer, error) {
	f := &memFile{disk: m, name: name, holdsLock: true}
	err := m.do(Call{OpLock, name}, func() (err error) {
		if f.node, err = m.openLocked(name, os.O_CREATE); err != nil {
			return err
		}
		if m.locks[f.node] {
			return ErrLocked
		}
		m.locks[f.node] = true
		m.open[f] = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return f, nil
}

// OpenFiles returns how many files and locks have not been closed.
func (m *Mem) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.open)
}
