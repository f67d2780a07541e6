package main

import (
	"errors"

	"github.com/brokerkit/brokerkit/log"
)

// Store keeps streams of events in one log. A stream's name is its records' key, and its version is
// the offset of its last event, or -1 if it has none.
type Store struct{ log *log.Log }

// ErrStale means that a stream has changed since it was loaded.
var ErrStale = log.ErrConflict

// Open opens the store in a directory, creating both if need be.
func Open(dir string) (*Store, error) {
	l, err := log.Open(dir, log.Options{IndexKeys: true})
	if err != nil {
		return nil, err
	}
	return &Store{l}, nil
}

// Close closes the store.
func (s *Store) Close() error { return s.log.Close() }

// Load returns a stream's events, oldest first, and its version.
func (s *Store) Load(stream string) (events [][]byte, version int64, err error) {
	version = -1
	for rec, err := range s.log.ByKey([]byte(stream)) {
		if err != nil {
			return nil, -1, err
		}
		events = append(events, rec.Value)
		version = rec.Offset
	}
	return events, version, nil
}

// Append adds events to a stream, all or none, if it is still at a version. They are on disk when
// it returns.
func (s *Store) Append(stream string, version int64, events ...[]byte) error {
	recs := make([]log.Record, len(events))
	for i, event := range events {
		recs[i] = log.Record{Key: []byte(stream), Value: event}
	}
	_, err := s.log.AppendIf(log.LastIs([]byte(stream), version), recs...)
	return err
}

// Update appends the event that decide makes of a stream's history. If another writer gets there
// first, it decides again.
func (s *Store) Update(stream string, decide func(history [][]byte) (event []byte, err error)) error {
	for {
		history, version, err := s.Load(stream)
		if err != nil {
			return err
		}
		event, err := decide(history)
		if err != nil {
			return err
		}
		if err := s.Append(stream, version, event); !errors.Is(err, ErrStale) {
			return err
		}
	}
}
