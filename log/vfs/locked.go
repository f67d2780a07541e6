package vfs

import (
	"errors"
	"io/fs"
	"os"

	"github.com/brokerkit/brokerkit/internal/private"
)

// LockProber is an optional interface of an [FS]. A read-only log uses it to learn whether the log
// has a writer. Without it, the read-only log must take the writer's lock for a moment.
type LockProber interface {
	// Locked reports whether anyone holds the lock of that name. It creates nothing, and
	// needs no right to write.
	Locked(name string) (bool, error)
}

// Locked implements [LockProber]. No system call tests a lock without taking it, so if the lock is
// free this holds it, shared, for a moment.
func (osFS) Locked(name string) (bool, error) {
	f, err := private.OpenFile(name, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	err = control(f, "lock", lockShared)
	if err == nil {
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
		n, _ := m.walkLocked(splitPath(name)) // a file that does not exist is not locked
		locked = m.locks[n]
		return nil
	})
	return locked, err
}
