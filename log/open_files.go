package log

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/brokerkit/brokerkit/log/vfs"
)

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
