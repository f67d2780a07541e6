package local

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
)

// bucket names the file's only bucket, and so its format. bbolt checks none of
// its data pages, so each value is stored after a big-endian CRC-32 of the key
// and the value.
const bucket = "keys.v1"

// file is the durable keys of a store.
type file struct {
	db *bbolt.DB
	// failed is the first error from a write. What the disk holds is unknown from
	// then on, so nothing more is written until the file is opened again.
	failed error
}

// openFile locks the file at path and passes each of its keys to load.
func openFile(path string, load func(key string, value []byte)) (*file, error) {
	if err := boltfile.Ensure(path, create); err != nil {
		return nil, err
	}
	f := &file{}
	if err := boltfile.Open(func(opts *bbolt.Options) (err error) {
		opts.NoFreelistSync = true // or opening could write to a file that is then refused
		f.db, err = bbolt.Open(path, 0o600, opts)
		return err
	}); err != nil {
		return nil, err
	}
	if err := boltfile.Guard(func() error {
		return f.db.View(func(tx *bbolt.Tx) error { return readAll(tx, load) })
	}); err != nil {
		_ = f.db.Close()
		return nil, err
	}
	f.db.NoFreelistSync = false
	return f, nil
}

func create(path string) error {
	db, err := bbolt.Open(path, 0o600, nil)
	if err != nil {
		return err
	}
	return db.Close()
}

func readAll(tx *bbolt.Tx, load func(key string, value []byte)) error {
	return tx.ForEach(func(name []byte, b *bbolt.Bucket) error {
		if string(name) != bucket || b == nil {
			return fmt.Errorf("%w: the file holds %.40q, and this release supports only %q", brokerkit.ErrFormat, name, bucket)
		}
		return b.ForEach(func(key, stored []byte) error {
			if len(stored) < crc32.Size || binary.BigEndian.Uint32(stored) != checksum(key, stored[crc32.Size:]) {
				return fmt.Errorf("%w: key %.200q fails its checksum", boltfile.ErrDamaged, key)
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
	err := boltfile.Guard(func() error {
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
