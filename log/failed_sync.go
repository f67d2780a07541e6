package log

import (
	"errors"
	"fmt"

	"github.com/brokerkit/brokerkit/log/internal/segment"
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
func (l *Log) failSync(cause error, synced segment.OffsetPosition) error {
	recordErr := l.checkpoint.commitOrRetryLater(func(c *checkpoint) { c.beginTruncation(synced.Offset) })
	l.mu.Lock()
	l.syncFailed = true
	l.mu.Unlock()
	err := l.fail(cause)
	l.discardIfUnrecorded(recordErr)
	return err
}

// discardIfUnrecorded takes the result of noting a failed sync in the checkpoint.
func (l *Log) discardIfUnrecorded(recordErr error) {
	if recordErr == nil {
		return
	}
	l.warn("could not note a failed sync", recordErr)
	l.mu.Lock()
	synced, failed := l.segmentSynced, l.syncFailed
	segments := l.segments[l.find(synced.Base):]
	l.mu.Unlock()
	if !failed {
		return
	}
	for _, s := range segments {
		f, err := s.file.Acquire()
		if err == nil {
			err = f.Truncate(synced.PositionIn(s.Base))
			s.file.Release()
		}
		l.warn("could not discard what a failed sync was to cover", err)
	}
}

// syncRecovered makes a segment durable as recovery has read it.
func (ld *loader) syncRecovered(s *logSegment) error {
	f, err := s.file.Acquire()
	if err != nil {
		return err
	}
	defer s.file.Release()
	if from, found := ld.maybeUnsynced[s.Base]; found {
		// A file system that copies on write may have no room, and the log must still open.
		if err := rewriteInPlace(f, s, from); vfs.IsFull(err) {
			ld.log.warn("could not write a recovered tail again", err)
		} else if err != nil {
			return err
		}
	}
	return f.Sync()
}

// rewriteInPlace writes a segment's batches from a mark on over themselves. It verifies them once
// more, since the kernel may meanwhile have dropped pages that the disk never got.
func rewriteInPlace(f vfs.File, s *logSegment, from segment.OffsetPosition) error {
	scan := segment.Scanner{
		File: f, Name: s.name, NewError: scanError, Window: segment.ScanWindow,
		Position: from.Position, Size: s.Size, Next: from.Offset, Limit: s.Next, AtFirstBatch: from.Position == 0, MayBeTorn: true,
	}
	var pending []byte
	err := scan.Each(func(b record.Batch) error {
		pending = append(pending, b...)
		if len(pending) < segment.ScanWindow && scan.Position < s.Size {
			return nil
		}
		_, err := f.WriteAt(pending, scan.Position-int64(len(pending)))
		pending = pending[:0]
		return err
	})
	if damage, ok := errors.AsType[*CorruptError](err); ok {
		return fmt.Errorf("%s changed at byte %d while it was recovered: open the log again", damage.File, damage.Position)
	}
	return err
}
