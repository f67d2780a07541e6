package log

import "github.com/brokerkit/brokerkit/log/internal/segment"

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
func (sy *syncer) failSync(cause error, synced segment.OffsetPosition) error {
	l := sy.log
	recordErr := l.checkpoint.commitOrRetryLater(func(c *checkpoint) { c.beginTruncation(synced.Offset) })
	l.mu.Lock()
	l.mu.syncFailed = true
	l.mu.Unlock()
	err := l.fail(cause)
	sy.discardIfUnrecorded(recordErr)
	return err
}

// discardIfUnrecorded takes the result of noting a failed sync in the checkpoint.
func (sy *syncer) discardIfUnrecorded(recordErr error) {
	l := sy.log
	if recordErr == nil {
		return
	}
	l.warn("could not note a failed sync", recordErr)
	l.mu.Lock()
	synced := l.mu.segmentSynced
	failed := l.mu.syncFailed
	segments := l.mu.segments[l.mu.find(synced.Base):]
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
