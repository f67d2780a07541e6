package vfs

import (
	"io/fs"
	"strings"
)

// rules is how a [Mem] differs from a usual Linux file system.
type rules struct{ ignoresCase, windows bool }

// IgnoreCase makes names that differ only in case mean one file, as they do by default on
// macOS and Windows. A file keeps the spelling that it was given. It returns m.
func (m *Mem) IgnoreCase() *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.rules.ignoresCase = true
	return m
}

// UseWindowsRules is [Mem.IgnoreCase] with the strictest of Windows' rules for open files.
// These calls then fail with [fs.ErrPermission]:
//
//   - a rename over a file that is open, or of a directory with an open file under it;
//   - any use of the name of a file that was removed while open, which stays listed until
//     the file is closed.
func (m *Mem) UseWindowsRules() *Mem {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.rules = rules{ignoresCase: true, windows: true}
	return m
}

// spellingLocked returns the name under which a directory has an entry, or would.
func (m *Mem) spellingLocked(dir *node, name string) string {
	if !m.rules.ignoresCase || dir == nil || dir.entries[name] != nil {
		return name
	}
	for existing := range dir.entries {
		if strings.EqualFold(existing, name) {
			return existing
		}
	}
	return name
}

// busyLocked reports whether Windows' rules apply, and a file at or under n is open.
func (m *Mem) busyLocked(n *node) bool {
	if !m.rules.windows || n == nil {
		return false
	}
	for f := range m.open {
		if f.node == n {
			return true
		}
	}
	for _, child := range n.entries {
		if m.busyLocked(child) {
			return true
		}
	}
	return false
}

// checkNotPendingLocked refuses a file that has been removed and still has its name.
func (m *Mem) checkNotPendingLocked(n *node) error {
	for _, c := range m.pendingRemovals {
		if c.node == n {
			return fs.ErrPermission
		}
	}
	return nil
}

// finishRemovalsLocked completes the removal of the files that are no longer open.
func (m *Mem) finishRemovalsLocked() {
	var still []nameChange
	for _, c := range m.pendingRemovals {
		if m.busyLocked(c.node) {
			still = append(still, c)
		} else {
			m.changeNameLocked(c)
		}
	}
	m.pendingRemovals = still
}
