// Package private creates files and directories that only their owner can use. On Unix that is
// their mode. Windows ignores a mode and has a new file inherit its parent's access list, so there
// each is given a list of its own as it is created.
package private

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// MkdirAll is [os.MkdirAll], but creates each directory with [Mkdir].
func MkdirAll(dir string) error {
	err := Mkdir(dir)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		err = MkdirAll(parent)
		if err == nil {
			err = Mkdir(dir)
		}
	}
	if err != nil {
		if info, statErr := os.Stat(dir); statErr == nil && info.IsDir() {
			return nil
		}
	}
	return err
}
