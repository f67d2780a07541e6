package vfs

import (
	"io/fs"
	"maps"
	"os"
)

const memPageSize = 4 << 10

// FailSector makes unreadable the 4 KiB page that holds the byte at position, as a bad sector does.
// A read that touches the page fails with EIO, and so does a write to only part of it. The page is
// repaired by a write that covers all of the file's bytes in it, and by [Mem.Crash] or
// [Mem.PowerLoss].
func (m *Mem) FailSector(name string, position int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.openLocked(name, os.O_RDONLY)
	if err == nil && (position < 0 || position >= int64(len(n.data))) {
		err = fs.ErrInvalid
	}
	if err != nil {
		return &fs.PathError{Op: "fail a sector of", Path: name, Err: err}
	}
	if n.badPages == nil {
		n.badPages = map[int64]bool{}
	}
	n.badPages[position-position%memPageSize] = true
	return nil
}

// touchesBadPage reports whether a bad page holds any of the file's bytes in [from, to).
func (n *node) touchesBadPage(from, to int64) bool {
	for page := range n.badPages {
		if max(page, from) < min(page+memPageSize, to, int64(len(n.data))) {
			return true
		}
	}
	return false
}

// remapPages repairs the bad pages that a write of [from, to) covers completely, as a drive remaps
// a sector. It returns false if the write covers only part of a bad page.
func (n *node) remapPages(from, to int64) bool {
	maps.DeleteFunc(n.badPages, func(page int64, _ bool) bool {
		return from <= page && min(page+memPageSize, int64(len(n.data))) <= to
	})
	return !n.touchesBadPage(from, to)
}
