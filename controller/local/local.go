// Package local is a [controller.Store] for brokers in one process: a lone
// broker, or a whole cluster in a test.
//
// Every key is held in memory. A store from [Open] also writes each commit to a
// bbolt file before anyone can see it. Sessions and their keys are never written:
// they cannot outlive the process, so they end only when closed, and a restart
// after a crash has none to wait for.
package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"github.com/google/btree"

	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/controller/internal/boltfile"
	"github.com/brokerkit/brokerkit/controller/internal/changes"
	"github.com/brokerkit/brokerkit/internal/guard"
)

// Store is a [controller.Store] in this process. It runs no goroutines.
type Store struct {
	closed chan struct{}

	mu          sync.Mutex // held across a write to the file, which orders commits
	file        *file      // nil in memory
	entries     *btree.BTreeG[controller.Entry]
	version     controller.Version // of the latest commit
	sessions    map[controller.SessionID]*session
	lastSession controller.SessionID
	watchers    map[*changes.Queue]struct{}
}

var _ controller.Store = (*Store)(nil)

// New returns an empty store that lives in memory.
func New() *Store {
	return &Store{
		closed:   make(chan struct{}),
		entries:  btree.NewG(32, func(a, b controller.Entry) bool { return a.Key < b.Key }),
		version:  1,
		sessions: map[controller.SessionID]*session{},
		watchers: map[*changes.Queue]struct{}{},
	}
}

// Open returns the store kept in the file at path, creating the file and its
// directory if need be. One Store at a time may have it open. A file in a later format
// is refused with brokerkit.ErrFormat.
//
// The whole file is checked. A damaged header page is restored, and other damage is
// refused. Damage that appears while the file is open is repaired from memory.
func Open(path string) (*Store, error) { return OpenWith(path, Options{}) }

// Options are for [OpenWith].
type Options struct {
	// Logger is told of damage that was repaired. Nil discards.
	Logger *slog.Logger
}

// OpenWith is [Open] with options.
func OpenWith(path string, opts Options) (*Store, error) {
	s := New()
	var err error
	s.file, err = openFile(path, guard.Logger(opts.Logger), func(key string, value []byte) {
		s.entries.ReplaceOrInsert(controller.Entry{Key: key, Value: value, Version: s.version})
	})
	if errors.Is(err, boltfile.ErrDamaged) {
		err = fmt.Errorf("%w; move it away, and restore a backup", err)
	}
	if err != nil {
		return nil, fmt.Errorf("local: open %s: %w", path, err)
	}
	return s, nil
}

// Close ends every session and watch, and releases the file.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.checkCall(context.Background()) != nil {
		return nil
	}
	close(s.closed)
	for id, session := range s.sessions {
		delete(s.sessions, id)
		close(session.done)
	}
	if s.file == nil {
		return nil
	}
	if err := s.file.close(s.durableEntriesLocked); err != nil {
		return fmt.Errorf("local: close: %w", err)
	}
	return nil
}

// checkCall returns an error if the store is closed, a key is invalid, or ctx has ended.
func (s *Store) checkCall(ctx context.Context, keys ...string) error {
	select {
	case <-s.closed:
		return controller.ErrStoreClosed
	default:
	}
	for _, key := range keys {
		if err := controller.CheckKey(key); err != nil {
			return fmt.Errorf("local: %w", err)
		}
	}
	return ctx.Err()
}

// Limits implements [controller.Store].
func (s *Store) Limits() controller.Limits {
	return controller.Limits{Conditions: 1 << 10, Writes: 1 << 14, Bytes: 4 << 20}
}

// Get implements [controller.Store].
func (s *Store) Get(ctx context.Context, keys ...string) ([]controller.Entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkCall(ctx, keys...); err != nil {
		return nil, err
	}
	entries := make([]controller.Entry, len(keys))
	for i, key := range keys {
		entries[i] = s.getLocked(key)
		entries[i].Value = bytes.Clone(entries[i].Value)
	}
	return entries, nil
}

func (s *Store) getLocked(key string) controller.Entry {
	entry, _ := s.entries.Get(controller.Entry{Key: key})
	entry.Key = key
	return entry
}

// List implements [controller.Store].
func (s *Store) List(ctx context.Context, key string) ([]controller.Entry, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkCall(ctx, key); err != nil {
		return nil, err
	}
	var children []controller.Entry
	s.visitDescendantsLocked(key, func(entry controller.Entry) {
		if changes.Covers(key, entry.Key) {
			entry.Value = bytes.Clone(entry.Value)
			children = append(children, entry)
		}
	})
	return children, nil
}

// visitDescendantsLocked visits every key below key, at any depth, in order.
func (s *Store) visitDescendantsLocked(key string, visit func(controller.Entry)) {
	prefix := strings.TrimSuffix(key, "/") + "/"
	s.entries.AscendGreaterOrEqual(controller.Entry{Key: prefix}, func(entry controller.Entry) bool {
		if !strings.HasPrefix(entry.Key, prefix) {
			return false
		}
		visit(entry)
		return true
	})
}

// Commit implements [controller.Store].
func (s *Store) Commit(ctx context.Context, txn controller.Txn) ([]controller.Version, error) {
	if err := s.Limits().Check(txn); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.checkCall(ctx); err != nil {
		return nil, err
	}
	if txn.Session != 0 && s.sessions[txn.Session] == nil {
		return nil, controller.ErrSessionLost
	}
	for _, c := range txn.If {
		if s.getLocked(c.Key).Version != c.Version {
			return nil, fmt.Errorf("%w: %s", controller.ErrConflict, c.Key)
		}
	}

	s.version++
	versions := make([]controller.Version, len(txn.Then))
	var updates []controller.Entry // an absent entry deletes its key
	for i, w := range txn.Then {
		if w.Delete {
			s.visitDescendantsLocked(w.Key, func(entry controller.Entry) { updates = append(updates, controller.Entry{Key: entry.Key}) })
			if s.getLocked(w.Key).Exists() {
				updates = append(updates, controller.Entry{Key: w.Key})
			}
			continue
		}
		entry := controller.Entry{Key: w.Key, Value: bytes.Clone(w.Value), Version: s.version}
		if w.Ephemeral {
			entry.Session = txn.Session
		}
		updates = append(updates, entry)
		versions[i] = s.version
	}
	if err := s.saveLocked(updates); err != nil {
		return nil, err
	}
	s.applyLocked(updates)
	return versions, nil
}

// saveLocked writes to the file those of the entries that change what it holds.
func (s *Store) saveLocked(entries []controller.Entry) error {
	if s.file == nil {
		return nil
	}
	var dirty []controller.Entry
	for _, entry := range entries {
		if isDurable(entry) || isDurable(s.getLocked(entry.Key)) {
			dirty = append(dirty, entry)
		}
	}
	return s.file.save(dirty, s.durableEntriesLocked)
}

// durableEntriesLocked returns what the file should hold, in order.
func (s *Store) durableEntriesLocked() (entries []controller.Entry) {
	s.entries.Ascend(func(entry controller.Entry) bool {
		if isDurable(entry) {
			entries = append(entries, entry)
		}
		return true
	})
	return entries
}

// isDurable reports whether entry belongs in the file: it exists, and no session owns it.
func isDurable(entry controller.Entry) bool { return entry.Exists() && entry.Session == 0 }

// applyLocked puts the entries in memory, deletes the absent ones, and tells the watchers.
func (s *Store) applyLocked(entries []controller.Entry) {
	for _, entry := range entries {
		if entry.Exists() {
			s.entries.ReplaceOrInsert(entry)
		} else {
			s.entries.Delete(entry)
		}
		for queue := range s.watchers {
			queue.Add(entry.Key)
		}
	}
}
