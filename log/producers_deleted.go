package log

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/producerstate"
	"github.com/brokerkit/brokerkit/log/internal/segment"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// A lost producer snapshot can be rebuilt from the batches, but not from those that are deleted,
// and their producers may still retry. So before segments are deleted, what is remembered of their
// batches is synced to BASE.producers, where BASE is the first segment that stays. Recovery starts
// from that file when no snapshot is valid. A follower that begins at its leader's start offset has
// neither file, and asks the leader.

// ProducersBefore returns what the log remembers of producers' batches below an offset, for
// a follower that starts there to give to [Log.AdoptProducers].
func (l *Log) ProducersBefore(offset int64) []byte {
	return l.copyProducersBefore(offset).Encode()
}

// LacksProducers reports whether the log knows nothing of the producers that wrote before
// its first segment, as after [Log.Reset]. As a leader it would store their retries again.
func (l *Log) LacksProducers() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.lacksProducers
}

// AdoptProducers adds what another replica's [Log.ProducersBefore] returned for this log's
// start. After an error from the disk the log still knows them until it is closed.
func (l *Log) AdoptProducers(earlier []byte) error {
	l.appender.mu.Lock()
	defer l.appender.mu.Unlock()
	start := l.StartOffset()
	ps, ok := producerstate.DecodeSnapshot(earlier, start, time.Now().UnixMilli())
	if !ok {
		return l.wrap(fmt.Errorf("the producers are damaged, or not all from below offset %d: %w", start, fs.ErrInvalid))
	}
	return l.wrap(l.adoptProducers(ps))
}

// adoptProducers adds producers from before the start, and saves them. appender.mu must be held.
func (l *Log) adoptProducers(earlier producerstate.Table) error {
	l.files.mu.Lock()
	defer l.files.mu.Unlock()
	l.mu.Lock()
	if err := l.writableLocked(); err != nil {
		l.mu.Unlock()
		return err
	}
	l.mu.lacksProducers = false
	l.mu.loadedAt = time.Now()
	earlier.ExtendExpiryAfterLoad(l.mu.loadedAt.UnixMilli(), l.options().ProducerExpiry)
	l.mu.producers.AddEarlier(earlier)
	l.mu.transactions.SetOpen(l.mu.producers)
	l.countProducersLocked()
	first := l.mu.segments[0].Base
	adds := len(earlier) > 0
	if adds && l.mu.unsavedState != nil {
		l.mu.unsavedState = l.stateLocked()
	}
	l.mu.Unlock()
	if !adds {
		return nil
	}

	// Each snapshot was taken without them. Saving syncs the directory.
	for len(l.files.snapshots) > 0 {
		if err := l.dir.Remove(l.files.snapshots[0], segment.ExtSnapshot); err != nil {
			return err
		}
		l.files.snapshots = l.files.snapshots[1:]
	}
	return errors.Join(l.saveDeletedProducers(first), l.saveFirstSnapshot(first))
}

func (l *Log) copyProducersBefore(offset int64) producerstate.Table {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.mu.producers.Before(offset)
}

// saveDeletedProducers durably writes the .producers file for a log whose first segment is at
// first, unless it would be empty. files.mu must be held.
func (l *Log) saveDeletedProducers(first int64) error {
	ps := l.copyProducersBefore(first)
	if len(ps) == 0 {
		return nil
	}
	return vfs.ReplaceFile(l.dir.FS, l.dir.File(first, segment.ExtProducers), ps.Encode())
}

// saveFirstSnapshot writes the same producers as a snapshot, so that a log with no valid snapshot
// has two copies of them.
func (l *Log) saveFirstSnapshot(first int64) error {
	if !slices.Contains(l.files.snapshots, first) {
		l.files.snapshots = append(l.files.snapshots, first)
	}
	return l.dir.WriteDisposable(first, segment.ExtSnapshot, l.ProducersBefore(first))
}

// readDeletedProducers takes the producers in the .producers file if no snapshot gave any. It notes
// which of the two, that file or a snapshot, must be written again.
func (ld *loader) readDeletedProducers(first, now int64) error {
	var saved producerstate.Table
	if ld.files.Has(first, segment.ExtProducers) {
		data, err := ld.dir.ReadDerived(ld.dir.File(first, segment.ExtProducers))
		if err != nil {
			return err
		}
		saved, _ = producerstate.DecodeSnapshot(data, first, now)
	}
	switch {
	case ld.producers != nil:
		ld.resaveDeleted = saved == nil
	case saved != nil:
		ld.producers = saved
		ld.resaveSnapshot = true
	default:
		ld.producers = producerstate.Table{}
		ld.lacksProducers = first > 0
	}
	return nil
}

// resaveProducers follows a load. It writes again the producer files that were missing or damaged,
// and removes those left over.
func (l *Log) resaveProducers(ld *loader) (err error) {
	first := ld.segments[0].Base
	for _, offset := range ld.files[segment.ExtProducers] {
		if offset != first {
			err = errors.Join(err, l.dir.Remove(offset, segment.ExtProducers))
		}
	}
	if ld.resaveDeleted {
		err = errors.Join(err, l.saveDeletedProducers(first))
	}
	if ld.resaveSnapshot {
		err = errors.Join(err, l.saveFirstSnapshot(first))
	}
	return err
}
