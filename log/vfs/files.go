package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// TempSuffix ends the name of the file that [ReplaceFile] writes first. A
// crash can leave one behind; it is safe to remove.
const TempSuffix = ".tmp"

// ReadFile returns the whole of a file.
func ReadFile(disk FS, name string) ([]byte, error) {
	f, err := disk.Open(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	data := make([]byte, info.Size())
	n, err := f.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return data[:n], nil
}

// ReplaceFile durably sets the contents of a file. After a crash or an error
// the file holds either its old contents or the new ones.
func ReplaceFile(disk FS, name string, data []byte) error {
	temp := name + TempSuffix
	err := writeSynced(disk, temp, data)
	if err == nil {
		err = disk.Rename(temp, name)
	}
	if err != nil {
		_ = disk.Remove(temp) // If this fails too, the next attempt overwrites it.
		return err
	}
	return disk.SyncDir(filepath.Dir(name))
}

func writeSynced(disk FS, name string, data []byte) error {
	f, err := disk.Open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(data, 0)
	if err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// MkdirAll creates dir and any missing parents, durably. It syncs the name of
// the deepest directory that already exists too, because an earlier call may
// have been interrupted between creating and syncing it.
func MkdirAll(disk FS, dir string) error {
	dir = filepath.Clean(dir)
	parent := filepath.Dir(dir)
	info, err := disk.Stat(dir)
	switch {
	case err == nil && !info.IsDir():
		return &fs.PathError{Op: "mkdir", Path: dir, Err: syscall.ENOTDIR}
	case err == nil:
		// If we may not read the parent, we did not create dir, and need not sync its name.
		if err := disk.SyncDir(parent); !errors.Is(err, fs.ErrPermission) {
			return err
		}
		return nil
	case !errors.Is(err, fs.ErrNotExist) || parent == dir:
		return err
	}
	if err := MkdirAll(disk, parent); err != nil {
		return err
	}
	if err := disk.Mkdir(dir); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return disk.SyncDir(parent)
}

// RemoveAll removes name and everything under it. A missing name is not an
// error, and a symbolic link is removed, not followed. The removal is durable
// once the caller syncs the parent directory.
func RemoveAll(disk FS, name string) error {
	err := disk.Remove(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if !errors.Is(err, fs.ErrExist) { // which is what "directory not empty" matches
		return err
	}
	children, err := disk.List(name)
	if err != nil {
		return err
	}
	for _, child := range children {
		if err := RemoveAll(disk, filepath.Join(name, child)); err != nil {
			return err
		}
	}
	return disk.Remove(name)
}
