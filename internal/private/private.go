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

// MkdirAll is [os.MkdirAll] by way of [Mkdir].
func MkdirAll(dir string) error {
	err := Mkdir(dir)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		if err = MkdirAll(parent); err == nil {
			err = Mkdir(dir)
		}
	}
	if err != nil {
		if info, missing := os.Stat(dir); missing == nil && info.IsDir() {
			return nil
		}
	}
	return err
}
