package local

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
	"github.com/brokerkit/brokerkit/internal/reserve"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// bucket is the name of the file's only bucket, which also identifies the file's format. bbolt has
// no checksums for data, so each value is stored after a big-endian CRC-32 of the key and the
// value.
const bucket = "keys.v1"

// anyFormatBucket matches the bucket of every format.
var anyFormatBucket = regexp.MustCompile(`^keys\.v[1-9][0-9]*$`)

// A file holds the durable keys of a store. It is read only when it is opened; after that the
// store's memory is the source of truth, from which a damaged file can be written again.
type file struct {
	path     string
	logger   *slog.Logger
	db       *bbolt.DB
	verified *boltfile.File
	// reserve is the disk space set aside by the broker whose directory holds the file, if there is
	// one. It is given up to let a write succeed on a full disk.
	reserve *reserve.Reserve
	// writeErr is the first error from a write. What the disk holds is unknown from
	// then on, so nothing more is written until the file is opened again.
	writeErr error
}

// openFile locks the file at path and passes each of its keys to load.
func openFile(path string, logger *slog.Logger, load func(key string, value []byte)) (*file, error) {
	if err := boltfile.Ensure(path, func(path string) error { return create(path, nil) }); err != nil {
		return nil, err
	}
	path, err := filepath.Abs(path) // the program may change its working directory
	if err != nil {
		return nil, err
	}
	f := &file{path: path, logger: logger, reserve: reserve.New(vfs.OS(), filepath.Dir(path), nil)}
	return f, f.reserve.Do(func() error { return f.open(load) })
}

func (f *file) open(load func(key string, value []byte)) error {
	db, pages, err := boltfile.Open(f.path, checkRecords(load), func(opts *bbolt.Options) (*bbolt.DB, error) {
		return bbolt.Open(f.path, 0o600, opts)
	})
	if err != nil {
		return err
	}
	f.db = db
	f.verified = pages
	pages.Reserve = f.reserve
	if pages.Repaired {
		f.logger.Warn("local: restored a header page that was damaged, or torn by a power cut", "file", f.path)
	}
	return nil
}

// create makes a file that holds entries, which are in order.
func create(path string, entries []controller.Entry) error {
	db, err := bbolt.Open(path, 0o600, nil)
	if err != nil {
		return err
	}
	if len(entries) > 0 {
		err = db.Update(func(tx *bbolt.Tx) error { return writeAll(tx, entries) })
	}
	return errors.Join(err, db.Close())
}

// checkRecords returns a visitor that checks the bucket's name and each key's checksum. It passes
// the keys to load, unless that is nil.
func checkRecords(load func(key string, value []byte)) boltfile.Visitor {
	return func(name string, key, stored []byte) error {
		switch {
		case name != bucket && anyFormatBucket.MatchString(name):
			return fmt.Errorf("%w: the file holds %.40q, and this release supports only %q", brokerkit.ErrFormat, name, bucket)
		case name != bucket:
			return fmt.Errorf("%w, or is another program's: it holds %.40q in place of %q", boltfile.ErrDamaged, name, bucket)
		case key == nil:
		case len(stored) < crc32.Size || binary.BigEndian.Uint32(stored) != checksum(key, stored[crc32.Size:]):
			return fmt.Errorf("%w: key %.200q fails its checksum", boltfile.ErrDamaged, key)
		case load != nil:
			load(string(key), bytes.Clone(stored[crc32.Size:]))
		}
		return nil
	}
}

func checksum(key, value []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value)
}

// save puts the durable entries and deletes the others, in one synced transaction. If the file
// proves damaged, it is first rewritten from before, which returns all that it should hold now.
func (f *file) save(entries []controller.Entry, before func() []controller.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if f.writeErr != nil {
		return f.writeErr
	}
	// bbolt splits pages only on commit, and until then an insert is cheap only at the end. So sort.
	slices.SortFunc(entries, func(a, b controller.Entry) int { return strings.Compare(a.Key, b.Key) })
	err := f.commit(entries)
	if errors.Is(err, boltfile.ErrDamaged) {
		err = f.rewrite(before(), err)
		if err == nil {
			err = f.commit(entries)
		}
	}
	if op, ok := errors.AsType[*fs.PathError](err); ok && op.Op == "write" && vfs.IsFull(op) {
		return fmt.Errorf("local: %w", err) // nothing was committed, so later writes may succeed
	}
	if err != nil {
		f.writeErr = fmt.Errorf("local: write %s: %w", f.path, err)
	}
	return f.writeErr
}

func (f *file) commit(entries []controller.Entry) error {
	keys := boltfile.Keys{Bucket: bucket, Ranges: make([]boltfile.Range, len(entries))}
	for i, entry := range entries {
		key := []byte(entry.Key)
		keys.Ranges[i] = boltfile.Range{First: key, Last: key}
	}
	return f.verified.Write(keys, func() error {
		return f.db.Update(func(tx *bbolt.Tx) error { return writeAll(tx, entries) })
	})
}

// rewrite replaces a damaged file with one that holds entries.
func (f *file) rewrite(entries []controller.Entry, damage error) error {
	temp := f.path + ".rewritten"
	if err := os.RemoveAll(temp); err != nil {
		return errors.Join(damage, err)
	}
	defer os.Remove(temp)
	if err := create(temp, entries); err != nil {
		return errors.Join(damage, err)
	}
	_ = f.db.Close() // Windows cannot replace a file that is open
	err := os.Rename(temp, f.path)
	if err == nil {
		err = boltfile.SyncDir(filepath.Dir(f.path))
	}
	if err == nil {
		err = f.open(nil)
	}
	if err != nil {
		return errors.Join(damage, err)
	}
	f.logger.Warn("local: wrote a damaged file again from memory, and nothing is lost", "file", f.path, "damage", damage)
	return nil
}

func writeAll(tx *bbolt.Tx, entries []controller.Entry) error {
	b, err := tx.CreateBucketIfNotExists([]byte(bucket))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		key := []byte(entry.Key)
		if isDurable(entry) {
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

// close verifies the file and closes it. If it is damaged, this is the last chance to rewrite it,
// from what entries returns.
func (f *file) close(entries func() []controller.Entry) (err error) {
	if f.writeErr == nil {
		if damage := f.verified.Verify(checkRecords(nil)); errors.Is(damage, boltfile.ErrDamaged) || errors.Is(damage, brokerkit.ErrFormat) {
			err = f.rewrite(entries(), damage)
		}
	}
	return errors.Join(err, f.db.Close())
}
