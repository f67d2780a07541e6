package controller

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"
	"unicode/utf8"
)

// A Store holds a cluster's metadata. It gives the cluster its safety: a
// committed [Txn] is atomic and durable, and every later read sees it. Package
// controllertest checks an implementation.
//
// Keys are paths such as "/brokers/ids/1". A key may be put without its
// ancestors. A back end that needs them creates them, so a key that was never
// put may exist, empty, once a key has been put below it.
//
// Calls may be concurrent, and keep none of the caller's memory. While the
// servers are unreachable a call fails, at the latest when its context ends;
// when they return, the same Store works again.
type Store interface {
	// Get returns one entry for each key, in the same order, in few round trips
	// however many there are. Each is at least as new as the call, but together
	// they need not be a snapshot. A missing key has the version [Absent].
	Get(ctx context.Context, keys ...string) ([]Entry, error)

	// List returns the direct children of key, sorted by key, as fresh as Get's.
	List(ctx context.Context, key string) ([]Entry, error)

	// Commit applies all of txn or none of it, and returns the version that each
	// write left. After [ErrConflict], [ErrSessionLost] or [ErrInvalidTxn] nothing
	// was written. After any other error the transaction may have been applied,
	// or may be yet.
	Commit(ctx context.Context, txn Txn) ([]Version, error)

	// Watch calls changed, on the calling goroutine, when key or one of its direct
	// children is put or deleted. The first call is a resync, made once the watch
	// is in place. Watch outlasts outages, and returns only when ctx ends or the
	// store is closed. Changes made while changed runs are reported afterwards.
	Watch(ctx context.Context, key string, changed func(WatchEvent)) error

	// OpenSession starts a session that the store keeps alive. If this process
	// dies or is cut off, it expires after about timeout, which must be positive
	// and which the servers may round or clamp. A store that finds the process dead
	// may end it sooner. The context bounds the call only.
	OpenSession(ctx context.Context, timeout time.Duration) (Session, error)

	// Limits says how large a transaction may be. It never changes.
	Limits() Limits
}

// The errors of a [Store]. They may be wrapped.
var (
	// ErrConflict means that a condition of the transaction did not hold.
	ErrConflict = errors.New("controller: a condition of the transaction does not hold")
	// ErrSessionLost means that the transaction's session has ended.
	ErrSessionLost = errors.New("controller: the store session has ended")
	// ErrInvalidTxn means that the transaction fails [Limits.Check].
	ErrInvalidTxn = errors.New("controller: invalid transaction")
	// ErrStoreClosed means that the store has been closed.
	ErrStoreClosed = errors.New("controller: the store is closed")
)

// Version is a back end's token for one state of one key, good only for a [Condition]. Every put
// changes it. A key returns to a version that it had before only if it is ephemeral or has been
// deleted since.
type Version int64

// Absent is the version of a key that does not exist.
const Absent Version = 0

// Entry is a key as it was read.
type Entry struct {
	Key     string
	Value   []byte
	Version Version
	// Session owns the key if it is ephemeral, and is zero otherwise.
	Session SessionID
}

// Exists reports whether the key was there.
func (e Entry) Exists() bool { return e.Version != Absent }

// Txn is a conditional write of several keys.
type Txn struct {
	// If must all hold, or nothing is written.
	If []Condition
	// Then writes each key at most once, and no key below one that it deletes.
	Then []Write
	// Session owns the keys of the ephemeral writes, and is needed only for them.
	// It must have been opened by the same Store.
	Session SessionID
}

// Condition holds when Key has Version, which may be [Absent].
type Condition struct {
	Key     string
	Version Version
}

// Write puts or deletes one key.
type Write struct {
	Key   string
	Value []byte
	// Delete removes the key, if it exists, and every key below it. Where those
	// below are too many for one step, some may be removed ahead of the
	// transaction, though only while its conditions hold.
	Delete bool
	// Ephemeral gives the key to the transaction's session, with which it
	// vanishes. A key that is put this way must always be, and has no children.
	Ephemeral bool
}

// WatchEvent tells a watcher what to read again. It may name a key that has not
// changed, and may leave out one that was put and deleted in quick succession,
// unless a read through the same Store saw it.
type WatchEvent struct {
	// Resync is set when anything may have changed. Keys is then empty.
	Resync bool
	Keys   []string
}

// SessionID names a session within its store. It is never zero, nor reused.
type SessionID int64

// A Session ties ephemeral keys to the lifetime of a process.
type Session interface {
	ID() SessionID
	// Done is closed when the session is closed or has expired, or when the store
	// has not confirmed it for its timeout. In the last case its keys may linger.
	// A session never resumes: open another.
	Done() <-chan struct{}
	// Close ends the session and removes its keys. It is bounded, and leaves the
	// keys to expire if the store is unreachable. Call it even after Done.
	Close() error
}

// Limits bounds one transaction. Every store allows at least 16 conditions,
// 64 writes and 512 KiB.
type Limits struct {
	Conditions, Writes int
	// Bytes bounds the keys and values, plus Overhead for each condition and write.
	Bytes, Overhead int
}

// Split cuts txn into transactions that fit, keeping the order of its writes.
// Each repeats the session and every condition, so txn must not write a key that
// its conditions name, except last. A write too large to fit is left alone in
// its transaction, for Commit to refuse.
func (l Limits) Split(txn Txn) []Txn {
	var parts []Txn
	fixed := l.size(Txn{If: txn.If})
	start := 0
	size := fixed
	for i, w := range txn.Then {
		cost := len(w.Key) + len(w.Value) + l.Overhead
		if i > start && (i-start == l.Writes || size+cost > l.Bytes) {
			parts = append(parts, Txn{If: txn.If, Then: txn.Then[start:i:i], Session: txn.Session})
			start = i
			size = fixed
		}
		size += cost
	}
	return append(parts, Txn{If: txn.If, Then: txn.Then[start:], Session: txn.Session})
}

func (l Limits) size(txn Txn) int {
	size := l.Overhead * (len(txn.If) + len(txn.Then))
	for _, c := range txn.If {
		size += len(c.Key)
	}
	for _, w := range txn.Then {
		size += len(w.Key) + len(w.Value)
	}
	return size
}

// Check returns an error that wraps [ErrInvalidTxn] if txn is too large or breaks
// a rule of [Txn]. A store calls it first, so that all refuse the same mistakes.
func (l Limits) Check(txn Txn) error {
	if size := l.size(txn); len(txn.If) > l.Conditions || len(txn.Then) > l.Writes || size > l.Bytes {
		return fmt.Errorf("%w: it has %d conditions, %d writes and %d bytes, and the store allows %d, %d and %d",
			ErrInvalidTxn, len(txn.If), len(txn.Then), size, l.Conditions, l.Writes, l.Bytes)
	}
	for _, c := range txn.If {
		if err := CheckKey(c.Key); err != nil {
			return fmt.Errorf("%w: %w", ErrInvalidTxn, err)
		}
	}
	if err := checkWrites(txn); err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidTxn, err)
	}
	return nil
}

func checkWrites(txn Txn) error {
	leaf := make(map[string]bool, len(txn.Then)) // by written key: nothing may be written below it
	for _, w := range txn.Then {
		if err := CheckKey(w.Key); err != nil {
			return err
		}
		switch _, twice := leaf[w.Key]; {
		case w.Key == "/":
			return errors.New("the root cannot be written")
		case twice:
			return fmt.Errorf("%s is written twice", w.Key)
		case w.Ephemeral && (w.Delete || txn.Session == 0):
			return fmt.Errorf("%s is ephemeral, so it must be put, and with a session", w.Key)
		}
		leaf[w.Key] = w.Delete || w.Ephemeral
	}
	for _, w := range txn.Then {
		for above := path.Dir(w.Key); above != "/"; above = path.Dir(above) {
			if leaf[above] {
				return fmt.Errorf("%s is below %s, which is deleted or ephemeral", w.Key, above)
			}
		}
	}
	return nil
}

// CheckKey returns an error unless key is "/" or a clean absolute path, in the
// characters that ZooKeeper allows.
func CheckKey(key string) error {
	if !strings.HasPrefix(key, "/") || path.Clean(key) != key {
		return fmt.Errorf("key %q is not a clean absolute path", key)
	}
	if i := strings.IndexFunc(key, func(r rune) bool {
		return r < 0x20 || r >= 0x7f && r <= 0x9f || r >= 0xd800 && r <= 0xf8ff || r >= 0xfff0
	}); i >= 0 {
		r, _ := utf8.DecodeRuneInString(key[i:])
		return fmt.Errorf("key %q holds the character %U", key, r)
	}
	return nil
}
