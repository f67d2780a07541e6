package log

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

// A reader may hold a segment, or map an index, that the log is done with. Windows then
// refuses to rename another file over it, and may keep its name in use after a removal. It
// does let such a file be renamed, so the file is first moved out of the way. What a crash
// or a reader leaves under that name is removed by the next open.
const extDeleted = ".deleted"

// removeFile removes a file, if it exists, and frees its name even if it is open.
func (d directory) removeFile(name string) error {
	if filepath.Ext(name) == extLog {
		name = d.moveAside(name)
	}
	err := d.fs.Remove(name)
	if errors.Is(err, fs.ErrPermission) && filepath.Ext(name) != extDeleted {
		name = d.moveAside(name)
		err = d.fs.Remove(name)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && filepath.Ext(name) == extDeleted {
		return nil
	}
	return err
}

// moveAside returns the file's new name, or its old one if it cannot be renamed, as may
// happen on a full disk.
func (d directory) moveAside(name string) string {
	const mostHeld = 1000
	aside := name + extDeleted
	for n := 1; n <= mostHeld; n++ {
		err := d.fs.Rename(name, aside)
		if err == nil {
			return aside
		}
		if !errors.Is(err, fs.ErrPermission) {
			break
		}
		if _, err := d.fs.Stat(aside); errors.Is(err, fs.ErrNotExist) {
			break
		}
		aside = fmt.Sprintf("%s.%d%s", name, n, extDeleted) // an earlier one of that name is still held
	}
	return name
}

// replaceSegment renames a file over a segment that may be open. A crash may leave only
// the first, which must therefore be one that recovery puts in place.
func (d directory) replaceSegment(from string, base int64) error {
	to := d.file(base, extLog)
	err := d.fs.Rename(from, to)
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	if err := d.removeFile(to); err != nil {
		return err
	}
	return d.fs.Rename(from, to)
}

// renameDirectory waits a little for regions that are being sent, since Windows renames no
// directory that has an open file.
func renameDirectory(disk vfs.FS, from, to string) error {
	for pause := time.Millisecond; ; pause *= 2 {
		err := disk.Rename(from, to)
		if !errors.Is(err, fs.ErrPermission) || pause > time.Second {
			return err
		}
		time.Sleep(pause)
	}
}

// ignoresCase reports whether a pool's directory, which has its lock file, takes names that
// differ only in case for one.
func ignoresCase(disk vfs.FS, dir string) (bool, error) {
	_, err := disk.Stat(filepath.Join(dir, strings.ToUpper(poolLockName)))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}

// key returns the name under which the pool lists a log's directory, so that one which is open
// cannot be opened, renamed or removed under another spelling.
func (p *Pool) key(dir string) string {
	if p.ignoresCase {
		return strings.ToLower(dir)
	}
	return dir
}
