package log

import (
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/log/record"
	"github.com/brokerkit/brokerkit/log/vfs"
)

// When a sync fails, Linux marks the pages clean. It goes on showing them, never writes them,
// and lets later syncs succeed. Records appended after such bytes would be acknowledged, and
// after a power cut lie beyond a hole. There are three defences, each for when the one
// before could not act:
//
//  1. The checkpoint notes a cut at the last good sync, which the next Open carries out.
//  2. The segments are shortened to that place.
//  3. Open writes everything above the recovery point again before it syncs, so what it
//     keeps is on disk. It cannot discard those batches: some may be acknowledged.

// failSync makes the failure of a sync final. All before a mark was synced.
func (l *Log) failSync(cause error, synced mark) error {
	unnoted := l.checkpoint.insist(func(c *checkpoint) { c.beginCut(synced.Offset) })
	l.mu.Lock()
	l.syncFailed = true
	l.mu.Unlock()
	err := l.fail(cause)
	l.discardUnnoted(unnoted)
	return err
}

// discardUnnoted takes the result of noting a failed sync in the checkpoint.
func (l *Log) discardUnnoted(unnoted error) {
	if unnoted == nil {
		return
	}
	l.warn("could not note a failed sync", unnoted)
	l.mu.Lock()
	synced, failed := l.synced, l.syncFailed
	segments := l.segments[l.find(synced.Base):]
	l.mu.Unlock()
	if !failed {
		return
	}
	for _, s := range segments {
		f, err := s.file.acquire()
		if err == nil {
			err = f.Truncate(synced.positionIn(s.base))
			s.file.release()
		}
		l.warn("could not discard what a failed sync was to cover", err)
	}
}

// positionIn returns how much of a segment, which is m's or a later one, lies before m.
func (m mark) positionIn(base int64) int64 {
	if base == m.Base {
		return m.Position
	}
	return 0
}

// syncRecovered makes a segment durable as recovery has read it.
func (ld *loader) syncRecovered(s *segment) error {
	f, err := s.file.acquire()
	if err != nil {
		return err
	}
	defer s.file.release()
	if from, found := ld.maybeUnsynced[s.base]; found {
		// A file system that copies on write may have no room, and the log must still open.
		if err := rewrite(f, s, from); vfs.IsFull(err) {
			ld.log.warn("could not write a recovered tail again", err)
		} else if err != nil {
			return err
		}
	}
	return f.Sync()
}

// rewrite writes a segment's batches from a mark on over themselves. It verifies them once
// more, since the kernel may meanwhile have dropped pages that the disk never got.
func rewrite(f vfs.File, s *segment, from mark) error {
	scan := scanner{
		file: f, name: s.name, window: scanWindow,
		position: from.Position, size: s.Size, next: from.Offset, limit: s.Next, landing: from.Position == 0, mayBeTorn: true,
	}
	var pending []byte
	err := scan.each(func(b record.Batch) error {
		pending = append(pending, b...)
		if len(pending) < scanWindow && scan.position < s.Size {
			return nil
		}
		_, err := f.WriteAt(pending, scan.position-int64(len(pending)))
		pending = pending[:0]
		return err
	})
	if damage, ok := errors.AsType[*CorruptError](err); ok {
		return fmt.Errorf("%s changed at byte %d while it was recovered: open the log again", damage.File, damage.Position)
	}
	return err
}
