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

// directory is where one log's files are.
type Dir struct {
	FS   vfs.FS
	Path string
}

func (d Dir) Join(name string) string { return filepath.Join(d.Path, name) }

func (d Dir) File(offset int64, ext string) string {
	return d.Join(fmt.Sprintf("%0*d%s", offsetDigits, offset, ext))
}

func (d Dir) Sync() error { return d.FS.SyncDir(d.Path) }

// Create makes an empty file, and syncs nothing.
func (d Dir) Create(name string) error {
	f, err := d.FS.Open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	return f.Close()
}

// WriteDisposable writes a file whose checksum will show it up if a crash spoils
// it. It makes a new file, because another process may have the old one mapped.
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

// Overwrite writes data over the start of a file, which takes no room if the file is as
// long already. It does not sync the file's name.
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

// Truncate durably cuts a file to a size.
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

// ReadOptional returns nil for a file that does not exist.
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

// ReadDerived is readOptional for a file that the log can make again. One that the disk cannot
// read counts as lost. A disk that has failed altogether shows in the files that are not derived.
func (d Dir) ReadDerived(name string) ([]byte, error) {
	data, err := d.ReadOptional(name)
	if errors.Is(err, syscall.EIO) {
		return nil, nil
	}
	return data, err
}
