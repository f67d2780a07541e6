package raft

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-msgpack/v2/codec"
	hraft "github.com/hashicorp/raft"

	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// logFile is a [checkedFile], or in tests one that fails.
type logFile interface {
	hraft.LogStore
	Get(key []byte) ([]byte, error)
	Set(key, value []byte) error
	Close() error
}

// A disk is a voter's log, term and vote as hashicorp/raft sees them, with the
// checksums that bbolt lacks.
//
// That library panics if it cannot save its term or read a committed entry, so it
// is never told of a failure. Instead the first one cancels the context named healthy,
// and the voter behaves as if it had crashed at that instant: from then on nothing is written, applied, sent or
// answered, and the voter starts again from what the files hold.
type disk struct {
	file        logFile
	pages       *boltfile.File
	snapshots   *snapshotStore
	peerTracker *peerTracker
	identity
	// run is drawn each time the files are opened.
	run string

	// older is set while the files are known to be an older copy.
	older atomic.Bool
	// expectedByGroup is set once a group has shown that this voter is one of its members.
	expectedByGroup atomic.Bool

	healthy context.Context
	fail    context.CancelCauseFunc

	mu    sync.Mutex
	group string
}

// The keys beside the log: ours, and then hashicorp/raft's.
const (
	identityKey = "brokerkit.identity"
	groupKey    = "brokerkit.group"
	olderKey    = "brokerkit.older"
	claimedKey  = "brokerkit.claimed"

	termKey     = "CurrentTerm"
	voteTermKey = "LastVoteTerm"
	voteKey     = "LastVoteCand"
)

func (d *disk) err() error { return context.Cause(d.healthy) }

// callFile runs one call of the file's, unless it has failed.
func (d *disk) callFile(what string, call func() error) error {
	if err := d.err(); err != nil {
		return err
	}
	if err := boltfile.Guard(call); err != nil {
		d.fail(fmt.Errorf("%s: %w", what, err))
	}
	return d.err()
}

// groupID returns the name of the voter's Raft group (see group.go).
// Until a voter has one it has no other state.
func (d *disk) groupID() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.group
}

// joinGroup makes the voter one of group for good, or fails.
func (d *disk) joinGroup(group string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.group == "" {
		if err := d.Set([]byte(groupKey), []byte(group)); err != nil {
			return err
		}
		d.group = group
	}
	if d.group != group {
		return errOtherGroup
	}
	return nil
}

var errOtherGroup = errors.New("it belongs to another cluster")

// setOlder saves whether the files are an older copy, and reports whether that has changed. A failure to save it stops the voter.
func (d *disk) setOlder(older bool) (changed bool) {
	if d.older.Swap(older) == older {
		return false
	}
	var value []byte
	if older {
		value = []byte{1}
	}
	_ = d.Set([]byte(olderKey), value)
	return true
}

func (d *disk) noteExpectedByGroup() {
	if !d.expectedByGroup.Swap(true) {
		_ = d.Set([]byte(claimedKey), []byte{1}) // a failure stops the voter
	}
}

// verify reads all the files again.
func (d *disk) verify() error {
	var check recordCheck
	if err := d.pages.Verify(check.visit); err != nil {
		return err
	}
	return cmp.Or(check.result(), d.snapshots.verify())
}

// Set implements [hraft.StableStore].
func (d *disk) Set(key, value []byte) error {
	return d.callFile("save "+string(key), func() error { return d.file.Set(key, withChecksum(key, value)) })
}

// withChecksum puts before a value the CRC of its key and itself.
func withChecksum(key, value []byte) []byte {
	return append(binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(key), crc32.IEEETable, value)), value...)
}

// Get implements [hraft.StableStore]. A missing key is empty.
func (d *disk) Get(key []byte) (value []byte, err error) {
	err = d.callFile("read "+string(key), func() error {
		stored, err := d.file.Get(key)
		switch {
		case errors.Is(err, errKeyNotFound):
			return nil
		case err != nil:
			return err
		}
		value, err = verifyChecksum(key, stored)
		return err
	})
	return value, err
}

var errChecksum = fmt.Errorf("%w: the checksum is wrong", boltfile.ErrDamaged)

// SetUint64 implements [hraft.StableStore]. It is how the term is saved, so it hides failure.
func (d *disk) SetUint64(key []byte, n uint64) error {
	_ = d.Set(key, binary.BigEndian.AppendUint64(nil, n))
	return nil
}

// GetUint64 implements [hraft.StableStore].
func (d *disk) GetUint64(key []byte) (uint64, error) {
	value, err := d.Get(key)
	if len(value) != 8 {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), err
}

// FirstIndex implements [hraft.LogStore].
func (d *disk) FirstIndex() (uint64, error) { return d.index(d.file.FirstIndex) }

// LastIndex implements [hraft.LogStore].
func (d *disk) LastIndex() (uint64, error) { return d.index(d.file.LastIndex) }

func (d *disk) index(find func() (uint64, error)) (index uint64, err error) {
	err = d.callFile("read the log's ends", func() (err error) {
		index, err = find()
		return err
	})
	return index, err
}

// GetLog implements [hraft.LogStore]. After a failure every entry is one that does nothing.
func (d *disk) GetLog(index uint64, l *hraft.Log) error {
	var compacted error
	if d.callFile(fmt.Sprint("read entry ", index), func() error {
		err := d.file.GetLog(index, l)
		if errors.Is(err, hraft.ErrLogNotFound) {
			compacted = err
			return d.checkCompacted(index)
		}
		if err != nil {
			return err
		}
		if l.Index != index || !bytes.Equal(l.Extensions, entryChecksum(l)) {
			return errChecksum
		}
		l.Extensions = nil
		return checkEntry(l)
	}) != nil {
		*l = hraft.Log{Index: index, Type: hraft.LogNoop}
		return nil
	}
	return compacted
}

// checkCompacted returns an error if an entry that is missing should not be.
func (d *disk) checkCompacted(index uint64) error {
	first, err := d.file.FirstIndex()
	if err != nil || index < first {
		return err
	}
	last, err := d.file.LastIndex()
	if err != nil || index > last {
		return err
	}
	kept, err := d.snapshots.List()
	if err != nil || len(kept) > 0 && index <= kept[0].Index {
		return err
	}
	if d.file.GetLog(index, &hraft.Log{}) == nil { // it was being replaced
		return nil
	}
	return errMissing
}

var errMissing = fmt.Errorf("%w: it is in neither the log nor a snapshot", boltfile.ErrDamaged)

// dropSuperseded removes the entries that a snapshot covers, unless they lead up to it.
// hashicorp/raft keeps the last of them even so. Some may never have been committed,
// and as leader it would send them on as if they had.
func (d *disk) dropSuperseded(index, term uint64) {
	var l hraft.Log
	if d.GetLog(index, &l) != nil || l.Term != term {
		_ = d.DeleteRange(0, index) // a failure stops the voter
	}
}

// StoreLog implements [hraft.LogStore].
func (d *disk) StoreLog(l *hraft.Log) error { return d.StoreLogs([]*hraft.Log{l}) }

// StoreLogs implements [hraft.LogStore].
func (d *disk) StoreLogs(logs []*hraft.Log) error {
	sealed := slicex.Map(logs, func(l *hraft.Log) *hraft.Log {
		stored := *l
		stored.Extensions = entryChecksum(l)
		return &stored
	})
	return d.callFile("append to the log", func() error { return d.file.StoreLogs(sealed) })
}

// DeleteRange implements [hraft.LogStore].
func (d *disk) DeleteRange(first, last uint64) error {
	return d.callFile("trim the log", func() error { return d.file.DeleteRange(first, last) })
}

func entryChecksum(l *hraft.Log) []byte {
	head := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{byte(l.Type)}, l.Index), l.Term)
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, l.Data))
}

// checkEntry refuses what this version cannot apply, or hashicorp/raft would panic at.
func checkEntry(l *hraft.Log) error {
	switch l.Type {
	case hraft.LogNoop:
		return nil
	case hraft.LogCommand:
		return checkVersion(l.Data)
	case hraft.LogConfiguration:
		return checkConfiguration(l.Data)
	}
	return fmt.Errorf("it has the unknown type %d", l.Type)
}

func checkConfiguration(data []byte) error {
	return codec.NewDecoderBytes(data, &codec.MsgpackHandle{}).Decode(&hraft.Configuration{})
}
