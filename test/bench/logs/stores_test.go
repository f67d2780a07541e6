package logs

import (
	"errors"
	"fmt"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftwal "github.com/hashicorp/raft-wal"
	"github.com/hashicorp/raft-wal/metadb"
	tidwall "github.com/tidwall/wal"

	"github.com/brokerkit/brokerkit/log"
)

// A store is what the benchmarks need of a log. Its offsets count from zero.
type store interface {
	// appender returns a function for one goroutine, which appends values as one batch.
	appender() func(values [][]byte) error
	end() (int64, error)
	// read returns one value.
	read(offset int64) ([]byte, error)
	// scan visits every value in order.
	scan(visit func(value []byte)) error
	Close() error
}

// An opener opens the store in a directory. If durable, an append syncs before it returns.
type opener func(dir string, durable bool) (store, error)

type ours struct {
	*log.Log
	dir     string
	borrows bool
}

// openBorrowing is for a reader that keeps no record.
func openBorrowing(dir string, durable bool) (store, error) {
	s, err := openOurs(dir, durable)
	return ours{s.(ours).Log, dir, true}, err
}

func openOurs(dir string, durable bool) (store, error) { return openSegmented(0)(dir, durable) }

func openSegmented(segmentBytes int64) opener {
	return func(dir string, durable bool) (store, error) {
		opts := log.Options{SegmentBytes: segmentBytes}
		if !durable {
			opts.SyncRecords = log.SyncNever
		}
		l, err := log.Open(dir, opts)
		return ours{Log: l, dir: dir}, err
	}
}

func (s ours) appender() func([][]byte) error {
	var recs []log.Record
	return func(values [][]byte) error {
		if len(recs) != len(values) {
			recs = make([]log.Record, len(values))
		}
		for i, value := range values {
			recs[i].Value = value
		}
		_, err := s.Append(recs...)
		return err
	}
}

func (s ours) end() (int64, error) { return s.SafeOffset(), s.Err() }

func (s ours) read(offset int64) ([]byte, error) {
	for rec, err := range s.Records(offset) {
		return rec.Value, err
	}
	return nil, fmt.Errorf("no record at offset %d", offset)
}

func (s ours) scan(visit func([]byte)) error {
	records := s.Records
	if s.borrows {
		records = s.BorrowRecords
	}
	for rec, err := range records(0) {
		if err != nil {
			return err
		}
		visit(rec.Value)
	}
	return nil
}

// numbering gives out indexes for a log that needs each to follow the last. The lock is
// held until they are written.
type numbering struct {
	sync.Mutex
	last uint64
}

func (n *numbering) next() uint64 {
	n.last++
	return n.last
}

type tidwallStore struct {
	*tidwall.Log
	numbering
}

func openTidwall(opts tidwall.Options) opener {
	return func(dir string, durable bool) (store, error) {
		opts.NoSync = !durable
		l, err := tidwall.Open(dir, &opts)
		return &tidwallStore{Log: l}, err
	}
}

func (s *tidwallStore) appender() func([][]byte) error {
	var batch tidwall.Batch // which a write empties
	return func(values [][]byte) error {
		s.Lock()
		defer s.Unlock()
		for _, value := range values {
			batch.Write(s.next(), value)
		}
		return s.WriteBatch(&batch)
	}
}

func (s *tidwallStore) end() (int64, error) {
	last, err := s.LastIndex()
	return int64(last), err
}

func (s *tidwallStore) read(offset int64) ([]byte, error) { return s.Read(uint64(offset) + 1) }
func (s *tidwallStore) scan(visit func([]byte)) error     { return scanByOffset(s, visit) }

// raftStore is always durable.
type raftStore struct {
	*raftwal.WAL
	numbering
	meta *metadb.BoltMetaDB
}

func openRaftWAL(dir string, _ bool) (store, error) {
	meta := new(metadb.BoltMetaDB)
	l, err := raftwal.Open(dir, raftwal.WithLogger(hclog.NewNullLogger()), raftwal.WithMetaStore(meta))
	return &raftStore{WAL: l, meta: meta}, err
}

// Close closes the metadata too, which the log leaves open and locked.
func (s *raftStore) Close() error { return errors.Join(s.WAL.Close(), s.meta.Close()) }

func (s *raftStore) appender() func([][]byte) error {
	var entries []*raft.Log
	return func(values [][]byte) error {
		s.Lock()
		defer s.Unlock()
		for len(entries) < len(values) {
			entries = append(entries, new(raft.Log))
		}
		for i, value := range values {
			entries[i].Index, entries[i].Data = s.next(), value
		}
		return s.StoreLogs(entries[:len(values)])
	}
}

func (s *raftStore) end() (int64, error) {
	last, err := s.LastIndex()
	return int64(last), err
}

func (s *raftStore) read(offset int64) ([]byte, error) {
	var entry raft.Log
	err := s.GetLog(uint64(offset)+1, &entry)
	return entry.Data, err
}

func (s *raftStore) scan(visit func([]byte)) error { return scanByOffset(s, visit) }

func scanByOffset(s store, visit func([]byte)) error {
	end, err := s.end()
	for offset := int64(0); offset < end && err == nil; offset++ {
		var value []byte
		if value, err = s.read(offset); err == nil {
			visit(value)
		}
	}
	return err
}
