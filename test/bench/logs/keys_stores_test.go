package logs

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/maphash"
	"io"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"

	"github.com/brokerkit/brokerkit/log"
)

// keyedStore gives each record a version, which counts up from zero.
type keyedStore interface {
	io.Closer
	// preload adds records without a sync. After the last of them comes finishPreload.
	preload(keys, values [][]byte) error
	finishPreload() error
	// appendIf durably adds a record if its key's last has a version, and otherwise gives errStaleVersion.
	appendIf(key, value []byte, expected int64) (version int64, err error)
	// last returns a value that is the caller's to keep.
	last(key []byte) (version int64, value []byte, err error)
}

var errStaleVersion = log.ErrConflict

type keyedLog struct{ *log.Log }

func openKeyedLog(dir string) (keyedStore, error) {
	l, err := log.Open(dir, log.Options{IndexKeys: true})
	return keyedLog{l}, err
}

func (l keyedLog) preload(keys, values [][]byte) error {
	if err := l.SetOptions(log.Options{IndexKeys: true, SyncRecords: log.SyncNever}); err != nil {
		return err
	}
	recs := make([]log.Record, len(keys))
	for i := range recs {
		recs[i] = log.Record{Key: keys[i], Value: values[i]}
	}
	_, err := l.Append(recs...)
	return err
}

func (l keyedLog) finishPreload() error { return l.Sync() }

func (l keyedLog) appendIf(key, value []byte, expected int64) (int64, error) {
	return l.AppendIf(log.LastIs(key, expected), log.Record{Key: key, Value: value})
}

func (l keyedLog) last(key []byte) (int64, []byte, error) {
	rec, err := l.Last(key)
	return rec.Offset, rec.Value, err
}

// pebbleStore keeps a version before each value. To Pebble's advantage it keeps only a key's last
// record, and has a cache that holds them all.
type pebbleStore struct {
	*pebble.DB
	next atomic.Int64
	// A key's lock makes its check and its write atomic. There are so many that few writers share one.
	seed  maphash.Seed
	locks [1 << 16]sync.Mutex
}

const versionSize = 8

// silent keeps Pebble's notes out of the results.
type silent struct{ pebble.Logger }

func (silent) Infof(string, ...any) {}

func openPebble(dir string) (keyedStore, error) {
	opts := &pebble.Options{CacheSize: 512 << 20, MemTableSize: 64 << 20, FormatMajorVersion: pebble.FormatNewest, Logger: silent{pebble.DefaultLogger}}
	for i := range opts.Levels {
		opts.Levels[i].FilterPolicy = bloom.FilterPolicy(10)
	}
	db, err := pebble.Open(dir, opts)
	return &pebbleStore{DB: db, seed: maphash.MakeSeed()}, err
}

func (s *pebbleStore) versioned(dst, value []byte) (version int64, stored []byte) {
	version = s.next.Add(1) - 1
	return version, append(binary.BigEndian.AppendUint64(dst[:0], uint64(version)), value...)
}

func (s *pebbleStore) preload(keys, values [][]byte) error {
	batch := s.NewBatch()
	var stored []byte
	for i, key := range keys {
		_, stored = s.versioned(stored, values[i])
		if err := batch.Set(key, stored, nil); err != nil {
			return err
		}
	}
	return errors.Join(batch.Commit(pebble.NoSync), batch.Close())
}

// finishPreload leaves everything in one level, with no compaction owed.
func (s *pebbleStore) finishPreload() error {
	return s.Compact(context.Background(), []byte{0}, []byte{0xff}, true)
}

func (s *pebbleStore) appendIf(key, value []byte, expected int64) (int64, error) {
	lock := &s.locks[maphash.Bytes(s.seed, key)%uint64(len(s.locks))]
	lock.Lock()
	defer lock.Unlock()
	old, closer, err := s.Get(key)
	if err != nil {
		return 0, err
	}
	actual := int64(binary.BigEndian.Uint64(old))
	if err := closer.Close(); err != nil {
		return 0, err
	}
	if actual != expected {
		return 0, errStaleVersion
	}
	version, stored := s.versioned(make([]byte, 0, versionSize+len(value)), value)
	return version, s.Set(key, stored, pebble.Sync)
}

func (s *pebbleStore) last(key []byte) (int64, []byte, error) {
	stored, closer, err := s.Get(key)
	if err != nil {
		return 0, nil, err
	}
	version, value := int64(binary.BigEndian.Uint64(stored)), bytes.Clone(stored[versionSize:])
	return version, value, closer.Close()
}
