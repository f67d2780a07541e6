package raft

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"math"

	"github.com/hashicorp/go-msgpack/v2/codec"
	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
)

// A checkedFile checks each page of the file just before bbolt uses it.
type checkedFile struct {
	store *boltStore
	pages *boltfile.File
}

func entryKeys(first, last uint64) boltfile.Keys {
	return boltfile.Keys{Bucket: logBucket, Ranges: []boltfile.Range{{First: indexKey(first), Last: indexKey(last)}}}
}

func stableKeys(key []byte) boltfile.Keys {
	return boltfile.Keys{Bucket: stableBucket, Ranges: []boltfile.Range{{First: key, Last: key}}}
}

func (f checkedFile) FirstIndex() (uint64, error) { return f.index(0, f.store.FirstIndex) }

func (f checkedFile) LastIndex() (uint64, error) { return f.index(math.MaxUint64, f.store.LastIndex) }

func (f checkedFile) index(end uint64, find func() (uint64, error)) (index uint64, err error) {
	err = f.pages.Read(entryKeys(end, end), func() (err error) {
		index, err = find()
		return err
	})
	return index, err
}

func (f checkedFile) GetLog(index uint64, l *hraft.Log) error {
	return f.pages.Read(entryKeys(index, index), func() error {
		err := f.store.GetLog(index, l)
		if err != nil && !errors.Is(err, hraft.ErrLogNotFound) {
			return fmt.Errorf("%w: %w", boltfile.ErrDamaged, err)
		}
		return err
	})
}

func (f checkedFile) StoreLog(l *hraft.Log) error { return f.StoreLogs([]*hraft.Log{l}) }

func (f checkedFile) StoreLogs(logs []*hraft.Log) error {
	if len(logs) == 0 {
		return nil
	}
	return f.pages.Write(entryKeys(logs[0].Index, logs[len(logs)-1].Index), func() error { return f.store.StoreLogs(logs) })
}

func (f checkedFile) DeleteRange(first, last uint64) error {
	return f.pages.Write(entryKeys(first, last), func() error { return f.store.DeleteRange(first, last) })
}

func (f checkedFile) Get(key []byte) (value []byte, err error) {
	err = f.pages.Read(stableKeys(key), func() (err error) {
		value, err = f.store.Get(key)
		return err
	})
	if errors.Is(err, errKeyNotFound) { // a damaged key looks like a missing one
		return nil, cmp.Or(f.verifyStable(), err)
	}
	return value, err
}

func (f checkedFile) verifyStable() error {
	return f.pages.VerifyBucket(stableBucket, func(_ string, key, stored []byte) error {
		if key == nil {
			return nil
		}
		return checkStable(key, stored)
	})
}

func (f checkedFile) Set(key, value []byte) error {
	return f.pages.Write(stableKeys(key), func() error { return f.store.Set(key, value) })
}

func (f checkedFile) Close() error { return f.store.Close() }

// A recordCheck looks at every record of the file. It holds back damage until the end,
// since in a later format anything might look like damage.
type recordCheck struct {
	buckets int
	damage  error
}

func (c *recordCheck) visit(bucket string, key, stored []byte) error {
	var err error
	switch {
	case bucket != stableBucket && bucket != logBucket:
		err = fmt.Errorf("%w: it has the unknown bucket %.40q", boltfile.ErrDamaged, bucket)
	case key == nil:
		c.buckets++
	case bucket == stableBucket:
		err = checkStable(key, stored)
	default:
		err = checkStoredEntry(key, stored)
	}
	if errors.Is(err, brokerkit.ErrFormat) {
		return err
	}
	c.damage = cmp.Or(c.damage, err)
	return nil
}

func (c *recordCheck) result() error {
	if c.damage == nil && c.buckets != 2 {
		return fmt.Errorf("%w: a bucket is missing", boltfile.ErrDamaged)
	}
	return c.damage
}

// verifyChecksum returns the value that [withChecksum] was given.
func verifyChecksum(key, stored []byte) ([]byte, error) {
	if len(stored) < crc32.Size || !bytes.Equal(stored, withChecksum(key, stored[crc32.Size:])) {
		return nil, errChecksum
	}
	return stored[crc32.Size:], nil
}

func checkStable(key, stored []byte) error {
	value, err := verifyChecksum(key, stored)
	if err == nil && string(key) == identityKey {
		err = checkVersion(value)
	}
	if err != nil {
		return fmt.Errorf("read %.40q: %w", key, err)
	}
	return nil
}

func checkStoredEntry(key, stored []byte) error {
	var l hraft.Log
	err := errChecksum
	if codec.NewDecoderBytes(stored, entryHandle).Decode(&l) == nil &&
		bytes.Equal(key, indexKey(l.Index)) && bytes.Equal(l.Extensions, entryChecksum(&l)) {
		err = checkEntry(&l)
	}
	if err != nil {
		return fmt.Errorf("read entry %d: %w", l.Index, err)
	}
	return nil
}
