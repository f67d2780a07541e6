package vfs

import (
	"errors"
	"math"
	"slices"
)

// IsFull reports whether err means that there is no room: on the disk, or in a quota.
func IsFull(err error) bool {
	return err != nil && slices.ContainsFunc(fullErrors, func(full error) bool { return errors.Is(err, full) })
}

// Space is the size of a disk in bytes, and how much of it this process may still use.
// Both are [math.MaxInt64] for a disk with no limit. A quota may allow less.
type Space struct{ Total, Free int64 }

// SpaceReporter is an optional interface of an [FS]. A broker uses it to size the disk space that
// it keeps in reserve, and to notice a full disk before a write fails.
type SpaceReporter interface {
	// Space describes the disk that holds a directory.
	Space(dir string) (Space, error)
}

// Space implements [SpaceReporter]. It is not counted in [Mem.Calls], and never fails.
func (m *Mem) Space(string) (Space, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.capacity < 0 {
		return Space{Total: math.MaxInt64, Free: math.MaxInt64}, nil
	}
	return Space{Total: m.capacity, Free: max(m.capacity-m.usedLocked(), 0)}, nil
}
