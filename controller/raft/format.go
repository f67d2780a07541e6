package raft

import (
	"errors"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/formats"
	"github.com/brokerkit/brokerkit/internal/peerlimit"
	"github.com/brokerkit/brokerkit/internal/slicex"
)

// formatVersion is the first byte of every message, log entry and snapshot, and of
// a voter's identity. MessagePack follows. Raise it for any change that an older
// voter may not ignore: one that skipped part of a command would drift from the rest.
const formatVersion = 1

// msgpack is shared, since it caches what it learns of each type.
var msgpack = newHandle()

func newHandle() *codec.MsgpackHandle {
	h := &codec.MsgpackHandle{WriteExt: true}
	h.MaxDepth = 32 // each level reserves memory for the length that it claims
	return h
}

// document is everything that has a format.
type document interface {
	request | reply | command | snapshotState | identity | peersFile
}

// encode marshals one of this package's documents, none of which can fail to.
func encode[T document](doc *T) []byte {
	var body []byte
	codec.NewEncoderBytes(&body, msgpack).MustEncode(doc)
	return append([]byte{formatVersion}, body...)
}

func decode[T document](data []byte) (*T, error) {
	if err := checkVersion(data); err != nil {
		return nil, err
	}
	doc := new(T)
	if peerlimit.MsgpackCost(data[1:]) > maxCost(doc, len(data)) {
		return nil, peerlimit.ErrTooLarge
	}
	return doc, codec.NewDecoderBytes(data[1:], msgpack).Decode(doc)
}

// maxCost bounds what a document's lists decode to. A snapshot or a reply is as large as the
// cluster's metadata, so its bound grows with its size.
func maxCost[T document](doc *T, size int) int64 {
	switch any(doc).(type) {
	case *snapshotState, *reply:
		return peerlimit.MaxCost + 2*int64(size)
	}
	return peerlimit.MaxCost
}

func checkVersion(data []byte) error {
	if len(data) == 0 || data[0] == 0 {
		return errors.New("it has no format version")
	}
	return formats.Range{Min: 1, Max: formatVersion}.Check("it", int(data[0]))
}

// A command is one entry of the log. One with nothing to do is a barrier.
type command struct {
	// ProposalID tells the proposer which entry is its own.
	ProposalID string `codec:"ticket"`

	Commit *commit `codec:"commit,omitempty"`
	// Open starts a session with this timeout. Its id is the entry's index.
	Open time.Duration `codec:"open,omitempty"`
	// End ends a session.
	End controller.SessionID `codec:"end,omitempty"`
}

// A commit is a transaction that takes effect once, however often it is sent.
type commit struct {
	ID string `codec:"id"`
	// After is an index that had been applied before the first sending.
	After uint64 `codec:"after"`

	If      []condition          `codec:"if,omitempty"`
	Then    []write              `codec:"then,omitempty"`
	Session controller.SessionID `codec:"session,omitempty"`
}

// These are controller's types under names that are fixed for the disk.
type (
	condition struct {
		Key     string             `codec:"k"`
		Version controller.Version `codec:"n"`
	}
	write struct {
		Key       string `codec:"k"`
		Value     []byte `codec:"v,omitempty"`
		Delete    bool   `codec:"d,omitempty"`
		Ephemeral bool   `codec:"e,omitempty"`
	}
	entry struct {
		Key     string               `codec:"k"`
		Value   []byte               `codec:"v,omitempty"`
		Version controller.Version   `codec:"n,omitempty"`
		Session controller.SessionID `codec:"s,omitempty"`
	}
)

func newCommit(id string, after uint64, txn controller.Txn) *commit {
	return &commit{
		ID: id, After: after, Session: txn.Session,
		If:   slicex.Map(txn.If, func(c controller.Condition) condition { return condition(c) }),
		Then: slicex.Map(txn.Then, func(w controller.Write) write { return write(w) }),
	}
}

func (c *commit) txn() controller.Txn {
	return controller.Txn{
		Session: c.Session,
		If:      slicex.Map(c.If, func(c condition) controller.Condition { return controller.Condition(c) }),
		Then:    slicex.Map(c.Then, func(w write) controller.Write { return controller.Write(w) }),
	}
}

// An outcome is what came of a command.
type outcome struct {
	// Index is the entry that decided it, and the version of the keys that it put.
	Index uint64 `codec:"index"`
	// Conflict is the key whose condition failed.
	Conflict    string `codec:"conflict,omitempty"`
	SessionLost bool   `codec:"lost,omitempty"`
	// Forgotten means that the commit is too old to tell whether it was applied before.
	Forgotten bool `codec:"forgotten,omitempty"`
}

// A commitRecord is the outcome of a commit, kept in case it is sent again.
type commitRecord struct {
	ID      string  `codec:"id"`
	Outcome outcome `codec:"outcome"`
}

// An snapshotState is the whole state, as a snapshot holds it.
type snapshotState struct {
	Index         uint64                                 `codec:"index"`
	Entries       []entry                                `codec:"entries"`
	Sessions      map[controller.SessionID]time.Duration `codec:"sessions"`
	CommitRecords []commitRecord                         `codec:"receipts"`
	Forgotten     uint64                                 `codec:"forgotten"`
}
