// Package boltfile creates and opens bbolt files so that a crash, a full disk or
// damage is an error, and never a panic, an older state or a new empty file.
package boltfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/private"
)

// ErrDamaged is wrapped by the errors that say a file is not as it was written.
var ErrDamaged = errors.New("the file is damaged")

// Ensure creates the file at path, and its directory, unless it exists. It has fill
// make the file under another name and then links it into place, so that a crash or
// a full disk cannot leave half of one, and two processes cannot each make their own.
func Ensure(path string, fill func(path string) error) error {
	switch info, err := os.Stat(path); {
	case err == nil && info.Size() == 0: // bbolt would make a new store of it
		return fmt.Errorf("%w: it is empty", ErrDamaged)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	dir := filepath.Dir(path)
	if err := private.MkdirAll(dir); err != nil {
		return err
	}
	fresh, err := private.OpenFile(path+".new"+rand.Text(), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	defer os.Remove(fresh.Name())
	if err := fresh.Close(); err != nil {
		return err
	}
	if err := fill(fresh.Name()); err != nil {
		return err
	}
	if err := os.Link(fresh.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		// Some file systems have no links.
		if err := os.Rename(fresh.Name(), path); err != nil {
			return err
		}
	}
	return SyncDir(dir)
}

// SyncDir makes the names in dir durable.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // a directory cannot be synced there
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

var errInUse = errors.New("the file is in use by another broker")

// openGuarded calls open with the options to give bbolt, and returns bbolt's descriptor.
// If that fails or panics, the file is left closed and unlocked.
func openGuarded(open func(*bbolt.Options) error) (*os.File, error) {
	var opened *os.File
	err := Guard(func() error {
		return open(&bbolt.Options{
			Timeout: time.Nanosecond, // try the lock once
			OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
				opened, err = os.OpenFile(name, flag, mode)
				return opened, err
			},
		})
	})
	if errors.Is(err, ErrDamaged) && opened != nil {
		unlock(opened) // bbolt leaves it open, locked and mapped when it panics
		_ = opened.Close()
	}
	switch {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, errInUse
	case errors.Is(err, bolterrors.ErrVersionMismatch):
		return nil, fmt.Errorf("%w: a later release of bbolt wrote the file", brokerkit.ErrFormat)
	case errors.Is(err, bolterrors.ErrInvalid), errors.Is(err, bolterrors.ErrChecksum):
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	return opened, err
}

// Guard returns as an error the panic, or the fault in its mapping, with which
// bbolt meets a damaged file.
func Guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return use()
}
