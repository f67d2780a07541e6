// Package guardfs turns a panic in a user's file system into an error of the call that
// panicked. Callers already cope with every call failing, so no lock stays held, and a
// sync that panics counts as one that failed.
package guardfs

import (
	"errors"
	"io"
	"io/fs"
	"syscall"
	"time"

	"github.com/brokerkit/brokerkit/internal/guard"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// Wrap returns a file system that does not panic. Nil selects the real one. That, and a file system
// that is already wrapped, are returned as they are.
func Wrap(next vfs.FS) vfs.FS {
	if _, wrapped := next.(disk); wrapped {
		return next
	}
	if next == nil || next == vfs.OS() {
		return vfs.OS()
	}
	return disk{next}
}

type disk struct{ next vfs.FS }

func (d disk) Open(name string, flag int) (_ vfs.File, err error) {
	defer guard.Recover(&err, "FS.Open")
	f, err := d.next.Open(name, flag)
	switch {
	case err != nil:
		return nil, err
	case vfs.OSFile(f) != nil:
		return f, nil
	}
	return file{f}, nil
}

func (d disk) Stat(name string) (_ fs.FileInfo, err error) {
	defer guard.Recover(&err, "FS.Stat")
	return copyInfo(d.next.Stat(name))
}

func (d disk) List(dir string) (_ []string, err error) {
	defer guard.Recover(&err, "FS.List")
	return d.next.List(dir)
}

func (d disk) Mkdir(name string) (err error) {
	defer guard.Recover(&err, "FS.Mkdir")
	return d.next.Mkdir(name)
}

func (d disk) Rename(from, to string) (err error) {
	defer guard.Recover(&err, "FS.Rename")
	return d.next.Rename(from, to)
}

func (d disk) Remove(name string) (err error) {
	defer guard.Recover(&err, "FS.Remove")
	return d.next.Remove(name)
}

func (d disk) SyncDir(dir string) (err error) {
	defer guard.Recover(&err, "FS.SyncDir")
	return d.next.SyncDir(dir)
}

func (d disk) Lock(name string) (_ io.Closer, err error) {
	defer guard.Recover(&err, "FS.Lock")
	held, err := d.next.Lock(name)
	if err != nil {
		return nil, err
	}
	return lock{held}, nil
}

type lock struct{ next io.Closer }

func (l lock) Close() (err error) {
	defer guard.Recover(&err, "closing an FS's lock")
	return l.next.Close()
}

// file has every optional method of a file. Each returns [errors.ErrUnsupported] if the user's file
// lacks it.
type file struct{ next vfs.File }

func (f file) ReadAt(p []byte, off int64) (_ int, err error) {
	defer guard.Recover(&err, "File.ReadAt")
	return f.next.ReadAt(p, off)
}

func (f file) WriteAt(p []byte, off int64) (_ int, err error) {
	defer guard.Recover(&err, "File.WriteAt")
	return f.next.WriteAt(p, off)
}

func (f file) Close() (err error) {
	defer guard.Recover(&err, "File.Close")
	return f.next.Close()
}

func (f file) Sync() (err error) {
	defer guard.Recover(&err, "File.Sync")
	return f.next.Sync()
}

func (f file) Truncate(size int64) (err error) {
	defer guard.Recover(&err, "File.Truncate")
	return f.next.Truncate(size)
}

func (f file) Stat() (_ fs.FileInfo, err error) {
	defer guard.Recover(&err, "File.Stat")
	return copyInfo(f.next.Stat())
}

func (f file) Reserve(off, n int64) (err error) {
	defer guard.Recover(&err, "File.Reserve")
	if r, ok := f.next.(vfs.Reserver); ok {
		return r.Reserve(off, n)
	}
	return errors.ErrUnsupported
}

func (f file) SyscallConn() (_ syscall.RawConn, err error) {
	defer guard.Recover(&err, "File.SyscallConn")
	if c, ok := f.next.(syscall.Conn); ok {
		return c.SyscallConn()
	}
	return nil, errors.ErrUnsupported
}

// info is a copy of a user's [fs.FileInfo]. Its methods cannot return an error, so they are all
// called at once, while a panic can still be reported.
type info struct {
	name     string
	size     int64
	mode     fs.FileMode
	modified time.Time
	isDir    bool
}

func copyInfo(i fs.FileInfo, err error) (fs.FileInfo, error) {
	if err != nil {
		return nil, err
	}
	return info{i.Name(), i.Size(), i.Mode(), i.ModTime(), i.IsDir()}, nil
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.size }
func (i info) Mode() fs.FileMode  { return i.mode }
func (i info) ModTime() time.Time { return i.modified }
func (i info) IsDir() bool        { return i.isDir }
func (i info) Sys() any           { return nil }
