package local

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/brokerkit/brokerkit/controller"
)

// bucket names the file's only bucket, and so its format. bbolt checks none of
// its data pages, so each value is stored after a big-endian CRC-32 of the key
// and the value.
const bucket = "keys.v1"

var errDamaged = errors.New("the file is damaged")

// file is the durable keys of a store.
type file struct {
	db *bbolt.DB
	// failed is the first error from a write. What the disk holds is unknown from
	// then on, so nothing more is written until the file is opened again.
	failed error
}

// openFile locks the file at path and passes each of its keys to load.
func openFile(path string, load func(key string, value []byte)) (*file, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		if err := create(path); err != nil {
			return nil, err
		}
	case err == nil && info.Size() == 0: // bbolt would make a new store of it
		return nil, fmt.Errorf("%w: it is empty", errDamaged)
	}
	var opened *os.File
	f := &file{}
	err := guard(func() (err error) {
		f.db, err = bbolt.Open(path, 0o600, &bbolt.Options{
			Timeout: time.Nanosecond, // try the lock once
			OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
				opened, err = os.OpenFile(name, flag, mode)
				return opened, err
			},
		})
		if err != nil {
			return err
		}
		return f.db.View(func(tx *bbolt.Tx) error { return readAll(tx, load) })
	})
	switch {
	case err == nil:
		return f, nil
	case f.db != nil:
		_ = f.db.Close()
	case opened != nil:
		unlock(opened) // bbolt leaves it open, locked and mapped when it panics
		_ = opened.Close()
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errors.New("the file is in use by another broker")
	}
	return nil, err
}

// create makes an empty store under another name and then links it into place,
// so that a crash or a full disk cannot leave half of one, and two processes
// cannot each make their own.
func create(path string) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	fresh, err := os.CreateTemp(dir, filepath.Base(path)+".new")
	if err != nil {
		return err
	}
	defer os.Remove(fresh.Name())
	if err := fresh.Close(); err != nil {
		return err
	}
	db, err := bbolt.Open(fresh.Name(), 0o600, nil)
	if err != nil {
		return err
	}
	if err := db.Close(); err != nil {
		return err
	}
	if err := os.Link(fresh.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		// Some file systems have no links.
		if err := os.Rename(fresh.Name(), path); err != nil {
			return err
		}
	}
	return syncDir(dir)
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // a directory cannot be synced there
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

func readAll(tx *bbolt.Tx, load func(key string, value []byte)) error {
	return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
		if string(name) != bucket || b == nil {
			return fmt.Errorf("the file holds %.40q, which is not a format that this version reads", name)
		}
		return b.ForEach(func(key, stored []byte) error {
			if len(stored) < crc32.Size || binary.BigEndian.Uint32(stored) != checksum(key, stored[crc32.Size:]) {
				return fmt.Errorf("%w: key %.200q fails its checksum", errDamaged, key)
			}
			load(string(key), bytes.Clone(stored[crc32.Size:]))
			return nil
		})
	})
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value)
}

// save puts the durable entries and deletes the others, in one synced transaction.
func (f *file) save(entries []controller.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if f.failed != nil {
		return f.failed
	}
	// bbolt splits pages only on commit, so until then only appending is cheap.
	slices.SortFunc(entries, func(a, b controller.Entry) int { return strings.Compare(a.Key, b.Key) })
	err := guard(func() error {
		return f.db.Update(func(tx *bbolt.Tx) error { return writeAll(tx, entries) })
	})
	if err != nil {
		f.failed = fmt.Errorf("local: write %s: %w", f.db.Path(), err)
	}
	return f.failed
}

func writeAll(tx *bbolt.Tx, entries []controller.Entry) error {
	b, err := tx.CreateBucketIfNotExists([]byte(bucket))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		key := []byte(entry.Key)
		if durable(entry) {
			err = b.Put(key, append(binary.BigEndian.AppendUint32(nil, checksum(key, entry.Value)), entry.Value...))
		} else {
			err = b.Delete(key)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *file) close() error { return f.db.Close() }

// guard returns as an error the panic, or the fault in its mapping, with which
// bbolt meets a damaged file.
func guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errDamaged, cause)
		}
	}()
	return use()
}
