package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/brokerkit/brokerkit/internal/private"
)

// OS returns the host's file system. Its files implement [syscall.Conn], so
// they can be sent with sendfile. What it creates is private to its owner.
func OS() FS { return osFS{} }

// OSFile returns the operating system's file behind f, or nil if f was not
// opened by [OS]. The result is closed when f is.
func OSFile(f File) *os.File {
	if f, ok := f.(osFile); ok {
		return f.File
	}
	return nil
}

type osFS struct{}

type osFile struct{ *os.File }

func (f osFile) Sync() error { return syncData(f.File) }

func (osFS) Open(name string, flag int) (File, error) {
	f, err := private.OpenFile(name, flag)
	if err != nil {
		return nil, err
	}
	return osFile{f}, nil
}

func (osFS) Stat(name string) (fs.FileInfo, error) { return os.Stat(name) }
func (osFS) Mkdir(name string) error               { return private.Mkdir(name) }
func (osFS) Rename(from, to string) error          { return os.Rename(from, to) }
func (osFS) Remove(name string) error              { return os.Remove(name) }
func (osFS) SyncDir(dir string) error              { return syncDir(dir) }

func (osFS) List(dir string) ([]string, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	names, err := f.Readdirnames(-1)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	return names, nil
}

func (osFS) Lock(name string) (io.Closer, error) {
	f, err := private.OpenFile(name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := control(f, "lock", lock); err != nil {
		f.Close()
		return nil, err
	}
	held := heldLock{f}
	if err := checkStillNamed(f); err != nil {
		held.Close()
		return nil, err
	}
	return held, nil
}

// checkStillNamed gives [ErrLocked] if a lock's last holder has removed its file since f was opened. A
// lock on f would then exclude nobody.
func checkStillNamed(f *os.File) error {
	opened, err := f.Stat()
	if err != nil {
		return err
	}
	named, err := os.Stat(f.Name())
	if errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(opened, named) {
		return &fs.PathError{Op: "lock", Path: f.Name(), Err: ErrLocked}
	}
	return err
}

type heldLock struct{ file *os.File }

// Close unlocks before it closes. A child process that is being started shares
// the descriptor for a moment, and would otherwise keep the lock alive.
func (l heldLock) Close() error {
	_ = control(l.file, "unlock", unlock) // Closing releases the lock in any case.
	return l.file.Close()
}

// control runs call on f's descriptor, which cannot be closed meanwhile.
func control(f *os.File, op string, call func(fd uintptr) error) error {
	raw, err := f.SyscallConn()
	if err != nil {
		return err
	}
	if raw.Control(func(fd uintptr) { err = call(fd) }) != nil {
		err = fs.ErrClosed
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: f.Name(), Err: err}
	}
	return nil
}
