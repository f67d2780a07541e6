// Package boltfile creates, opens and verifies bbolt files, so that a crash, a full disk or damage
// gives an error, and never a panic, an older state or a new empty file.
//
// bbolt checksums only its two meta pages and trusts every other page. A wrong count in one drops
// keys, a wrong page id brings back old keys or recurses for ever, and a wrong freelist overwrites
// live pages. bbolt's own Tx.Check is no help: it reads through the memory mapping on another
// goroutine, where a fault cannot be caught. So this package reads the pages itself, with ordinary
// reads and bounds checks, before bbolt does:
//   - [Open] verifies the whole file, and restores a damaged meta page.
//   - [File.Read] verifies the pages on the path to the keys that a transaction reads.
//   - [File.Write] verifies those and their neighbours, commits, and copies the new meta page over
//     the old one, so that bbolt cannot fall back to an older commit.
//   - [Guard] turns any panic or memory fault that bbolt still meets into [ErrDamaged].
//
// Pages can be verified without checksums because nearly every number in them is redundant. A page
// holds its own id, its keys and values lie end to end, a branch repeats each child's first key,
// and each page is either in the tree or on the freelist, exactly once. That leaves the keys and
// values themselves, which each store checksums and checks in its [Visitor].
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

// Ensure creates the file at path, and its directory, unless it exists. fill writes the file under
// a temporary name, and Ensure then links it into place. So a crash or a full disk cannot leave
// half a file, and two processes cannot each create their own.
func Ensure(path string, fill func(path string) error) error {
	switch info, err := os.Stat(path); {
	case err == nil && info.Size() == 0: // bbolt would take it for a new store
		return fmt.Errorf("%w: it is empty", ErrDamaged)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	}
	dir := filepath.Dir(path)
	if err := private.MkdirAll(dir); err != nil {
		return err
	}
	temp, err := private.OpenFile(path+".new"+rand.Text(), os.O_RDWR|os.O_CREATE|os.O_EXCL)
	if err != nil {
		return err
	}
	defer os.Remove(temp.Name())
	if err := temp.Close(); err != nil {
		return err
	}
	if err := fill(temp.Name()); err != nil {
		return err
	}
	if err := os.Link(temp.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		// Some file systems have no links.
		if err := os.Rename(temp.Name(), path); err != nil {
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

// Guard calls use, and returns [ErrDamaged] if it panics or faults in the memory mapping, as bbolt
// does on a damaged file.
func Guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	return use()
}
