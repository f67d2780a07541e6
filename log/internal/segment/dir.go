package segment

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// Dir is the directory of one log.
type Dir struct {
	FS   vfs.FS
	Path string
}

// Join returns the path of a file in the directory.
func (d Dir) Join(name string) string { return filepath.Join(d.Path, name) }

// File returns the path of the file that is named by an offset and an extension.
func (d Dir) File(offset int64, ext string) string {
	return d.Join(fmt.Sprintf("%0*d%s", offsetDigits, offset, ext))
}

// Sync makes the directory's names durable.
func (d Dir) Sync() error { return d.FS.SyncDir(d.Path) }

// Create makes an empty file, and syncs nothing.
func (d Dir) Create(name string) error {
	f, err := d.FS.Open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return f.Close()
}

// WriteDisposable writes a file without syncing it. That is for files that can be rebuilt, and
// whose checksum will show damage from a crash. It makes a new file, because another process may
// have the old one mapped.
func (d Dir) WriteDisposable(offset int64, ext string, data []byte) error {
	if err := d.Remove(offset, ext); err != nil {
		return err
	}
	f, err := d.FS.Open(d.File(offset, ext), os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_, err = f.WriteAt(data, 0)
	}
	return errors.Join(err, f.Close())
}

// Overwrite writes data over the start of a file, which takes no room if the file is as long
// already. With sync it syncs the file, but never its name.
func (d Dir) Overwrite(name string, data []byte, sync bool) error {
	f, err := d.FS.Open(name, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil && sync {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// Truncate durably shortens a file to a size.
func (d Dir) Truncate(name string, size int64) error {
	f, err := d.FS.Open(name, os.O_RDWR)
	if err != nil {
		return err
	}
	if err = f.Truncate(size); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// ReadOptional reads a whole file. It returns nil for one that does not exist.
func (d Dir) ReadOptional(name string) ([]byte, error) {
	data, err := vfs.ReadFile(d.FS, name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// Patch durably overwrites some bytes of a file.
func (d Dir) Patch(name string, data []byte, position int64) error {
	f, err := d.FS.Open(name, os.O_RDWR)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, position); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// ReadDerived is [Dir.ReadOptional] for a file that the log can rebuild. One that the disk cannot
// read counts as missing. A disk that has failed altogether still shows in the other files.
func (d Dir) ReadDerived(name string) ([]byte, error) {
	data, err := d.ReadOptional(name)
	if errors.Is(err, syscall.EIO) {
		return nil, nil
	}
	return data, err
}
