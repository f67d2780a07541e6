package raft

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/hashicorp/go-msgpack/v2/codec"
	hraft "github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

// The file's buckets. In the second, a key is a big-endian index and a value is MessagePack.
const (
	stableBucket = "conf"
	logBucket    = "logs"
)

// entryHandle is how entries are encoded.
var entryHandle = &codec.MsgpackHandle{}

var errKeyNotFound = errors.New("the key is not there")

// A boltStore keeps a voter's log, and the keys beside it, in a bbolt file. Its layout is that of
// hashicorp/raft-boltdb, which is not imported because its dependencies break `go get -u`.
type boltStore struct{ db *bbolt.DB }

// openBoltStore opens or creates the file. Unless it is read-only, that commits once, so that the
// count of commits shows that the voter has run.
func openBoltStore(path string, opts *bbolt.Options) (*boltStore, error) {
	db, err := bbolt.Open(path, 0o600, opts)
	if err != nil {
		return nil, err
	}
	if !db.IsReadOnly() {
		err = db.Update(createBuckets)
	}
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &boltStore{db}, nil
}

func createBuckets(tx *bbolt.Tx) error {
	for _, name := range []string{logBucket, stableBucket} {
		if _, err := tx.CreateBucketIfNotExists([]byte(name)); err != nil {
			return err
		}
	}
	return nil
}

func indexKey(index uint64) []byte { return binary.BigEndian.AppendUint64(nil, index) }

func (s *boltStore) FirstIndex() (uint64, error) { return s.index((*bbolt.Cursor).First) }

func (s *boltStore) LastIndex() (uint64, error) { return s.index((*bbolt.Cursor).Last) }

// index returns the index of the entry to which a cursor moves, or zero if the log is empty.
func (s *boltStore) index(move func(*bbolt.Cursor) (key, value []byte)) (index uint64, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		key, _ := move(tx.Bucket([]byte(logBucket)).Cursor())
		if key != nil {
			index = binary.BigEndian.Uint64(key)
		}
		return nil
	})
	return index, err
}

func (s *boltStore) GetLog(index uint64, l *hraft.Log) error {
	stored, err := s.get(logBucket, indexKey(index))
	if errors.Is(err, errKeyNotFound) {
		return hraft.ErrLogNotFound
	}
	if err != nil {
		return err
	}
	return codec.NewDecoderBytes(stored, entryHandle).Decode(l)
}

func (s *boltStore) StoreLogs(logs []*hraft.Log) error {
	return s.db.Update(func(tx *bbolt.Tx) error { return putEntries(tx, logs) })
}

func putEntries(tx *bbolt.Tx, logs []*hraft.Log) error {
	bucket := tx.Bucket([]byte(logBucket))
	for _, l := range logs {
		var stored []byte
		if err := codec.NewEncoderBytes(&stored, entryHandle).Encode(l); err != nil {
			return err
		}
		if err := bucket.Put(indexKey(l.Index), stored); err != nil {
			return err
		}
	}
	return nil
}

// DeleteRange deletes the entries from first to last, both included.
func (s *boltStore) DeleteRange(first, last uint64) error {
	return s.db.Update(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte(logBucket))
		// The indexes are gathered first, since a cursor can skip a key after a deletion.
		var indexes []uint64
		cursor := bucket.Cursor()
		for key, _ := cursor.Seek(indexKey(first)); key != nil; key, _ = cursor.Next() {
			index := binary.BigEndian.Uint64(key)
			if index > last {
				break
			}
			indexes = append(indexes, index)
		}
		for _, index := range indexes {
			if err := bucket.Delete(indexKey(index)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Get returns the value of a key beside the log, or errKeyNotFound.
func (s *boltStore) Get(key []byte) ([]byte, error) { return s.get(stableBucket, key) }

func (s *boltStore) get(bucket string, key []byte) (value []byte, err error) {
	err = s.db.View(func(tx *bbolt.Tx) error {
		stored := tx.Bucket([]byte(bucket)).Get(key)
		if stored == nil {
			return errKeyNotFound
		}
		value = slices.Clone(stored) // which is valid only during the transaction
		return nil
	})
	return value, err
}

func (s *boltStore) Set(key, value []byte) error {
	return s.db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(stableBucket)).Put(key, value) })
}

func (s *boltStore) Close() error { return s.db.Close() }
