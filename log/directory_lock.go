package log

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// A log that is opened alone locks its own directory, and a pool locks the directory above its
// logs. The two must exclude each other. Each takes its own lock and then tests the other's, so if
// both open at once, at least one of them sees the conflict.
const (
	logLockName  = ".lock"
	poolLockName = ".pool.lock"
)

// poolFile returns the path that a file of the pool would have, if the log in a directory has a pool.
func poolFile(disk vfs.FS, dir, name string) string {
	beside := filepath.Join(dir, "..", name)
	if _, err := disk.Stat(beside); errors.Is(err, fs.ErrNotExist) {
		if target, err := filepath.EvalSymlinks(dir); err == nil { // a link may lead into a pool
			return filepath.Join(target, "..", name)
		}
	}
	return beside
}

func lockDirectory(disk vfs.FS, dir, name string) (io.Closer, error) {
	if err := vfs.MkdirAll(disk, dir); err != nil {
		return nil, err
	}
	return lock(disk, filepath.Join(dir, name))
}

// checkUnlocked returns ErrLocked if a lock exists and is held.
func checkUnlocked(disk vfs.FS, name string) error {
	if _, err := disk.Stat(name); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil
	} else if err != nil {
		return err
	}
	held, err := lock(disk, name)
	if err != nil {
		return err
	}
	return held.Close()
}

// lock takes a lock file. It tries a few times, since another opener that is only testing the lock
// holds it for a moment.
func lock(disk vfs.FS, name string) (io.Closer, error) {
	for pause := time.Millisecond; ; pause *= 2 {
		held, err := disk.Lock(name)
		if !errors.Is(err, ErrLocked) || pause > 16*time.Millisecond {
			return held, err
		}
		time.Sleep(pause)
	}
}

func isLocked(disk vfs.FS, name string) (bool, error) {
	if prober, ok := disk.(vfs.LockProber); ok {
		if held, err := prober.Locked(name); !errors.Is(err, errors.ErrUnsupported) {
			return held, err
		}
	}
	if _, err := disk.Stat(name); errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	held, err := disk.Lock(name)
	if err == nil {
		return false, held.Close()
	}
	if errors.Is(err, ErrLocked) {
		return true, nil
	}
	if errors.Is(err, errors.ErrUnsupported) { // no writer can have opened a log there
		return false, nil
	}
	return false, err
}
