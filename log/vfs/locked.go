package vfs

import (
	"errors"
	"io/fs"
	"os"

	"github.com/brokerkit/brokerkit/internal/private"
)

// LockProber is optional for an [FS]. A read-only log learns from it whether the log has a
// writer. Without it, that log takes the writer's lock for a moment.
type LockProber interface {
	// Locked reports whether anyone holds the lock of that name. It creates nothing, and
	// needs no right to write.
	Locked(name string) (bool, error)
}

// Locked implements [LockProber]. No system call asks without taking, so it holds a free
// lock for a moment.
func (osFS) Locked(name string) (bool, error) {
	f, err := private.OpenFile(name, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err = control(f, "lock", lockShared); err == nil {
		return false, heldLock{f}.Close()
	}
	if errors.Is(err, ErrLocked) {
		return true, f.Close()
	}
	return false, errors.Join(err, f.Close())
}

// Locked implements [LockProber]. It counts as an [OpStat].
func (m *Mem) Locked(name string) (locked bool, err error) {
	err = m.do(Call{OpStat, name}, func() error {
		n, _ := m.walkLocked(elements(name)) // one that is not there is not held
		locked = m.locks[n]
		return nil
	})
	return locked, err
}
