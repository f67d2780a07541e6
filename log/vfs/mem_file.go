package vfs

import (
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

type memFile struct {
	disk      *Mem
	node      *node
	name      string
	writable  bool
	holdsLock bool
}

// do runs one call on the file. If a fault is injected, it runs failed instead.
func (f *memFile) do(op Op, run func() error, failed func()) error {
	return f.disk.doOrFail(Call{op, f.name}, func() error {
		if !f.disk.open[f] {
			return fs.ErrClosed
		}
		if !f.writable && (op == OpWrite || op == OpTruncate || op == OpReserve) {
			return fs.ErrPermission
		}
		return run()
	}, func() {
		if failed != nil && f.disk.open[f] {
			failed()
		}
	})
}

func (f *memFile) ReadAt(p []byte, off int64) (n int, err error) {
	err = f.do(OpRead, func() error {
		if off < 0 {
			return fs.ErrInvalid
		}
		if f.node.touchesBadPage(off, off+int64(len(p))) {
			return syscall.EIO
		}
		n = copy(p, f.node.data[min(off, int64(len(f.node.data))):])
		return nil
	}, nil)
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

func (f *memFile) WriteAt(p []byte, off int64) (n int, err error) {
	err = f.do(OpWrite, func() (err error) {
		n, err = f.writeLocked(p, off)
		return err
	}, func() {
		if f.writable {
			n, _ = f.writeLocked(p[:len(p)/2], off) // The injected error is the one to report.
		}
	})
	return n, err
}

func (f *memFile) writeLocked(p []byte, off int64) (int, error) {
	if off < 0 {
		return 0, fs.ErrInvalid
	}
	if !f.node.remapPages(off, off+int64(len(p))) {
		return 0, syscall.EIO
	}
	var err error
	if room := max(f.disk.maxSizeLocked(f.node)-off, 0); room < int64(len(p)) {
		p = p[:room]
		err = syscall.ENOSPC
	}
	if len(p) > 0 {
		f.node.change(dataChange{at: off, data: slices.Clone(p)})
	}
	return len(p), err
}

func (f *memFile) Truncate(size int64) error {
	return f.do(OpTruncate, func() error {
		if size < 0 {
			return fs.ErrInvalid
		}
		if size > f.disk.maxSizeLocked(f.node) {
			return syscall.ENOSPC
		}
		f.node.change(dataChange{at: size, truncate: true})
		return nil
	}, nil)
}

func (f *memFile) Reserve(off, n int64) error {
	return f.do(OpReserve, func() error {
		most := f.disk.maxSizeLocked(f.node)
		f.node.reserved = max(f.node.reserved, min(off+n, most))
		if off+n > most {
			return syscall.ENOSPC
		}
		return nil
	}, nil)
}

func (f *memFile) Sync() error {
	return f.do(OpSync, func() error {
		f.node.sync()
		return nil
	}, f.node.dropUnsyncedWrites)
}

func (f *memFile) Stat() (info fs.FileInfo, err error) {
	err = f.do(OpStat, func() error {
		info = f.node.info(f.name)
		return nil
	}, nil)
	return info, err
}

func (f *memFile) Close() error {
	m := f.disk
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.open[f] {
		return &fs.PathError{Op: "close", Path: f.name, Err: fs.ErrClosed}
	}
	delete(m.open, f)
	m.finishRemovalsLocked()
	if f.holdsLock {
		delete(m.locks, f.node)
	}
	return nil
}

func (n *node) info(name string) fs.FileInfo {
	info := memInfo{name: filepath.Base(name), size: int64(len(n.data)), mode: 0o666, modified: n.modified}
	if n.isDir() {
		info.mode = fs.ModeDir | 0o777
	}
	return info
}

type memInfo struct {
	name     string
	size     int64
	mode     fs.FileMode
	modified time.Time
}

func (i memInfo) Name() string       { return i.name }
func (i memInfo) Size() int64        { return i.size }
func (i memInfo) Mode() fs.FileMode  { return i.mode }
func (i memInfo) ModTime() time.Time { return i.modified }
func (i memInfo) IsDir() bool        { return i.mode.IsDir() }
func (i memInfo) Sys() any           { return nil }
