package log

// When a sync fails, Linux marks the pages clean. It goes on showing them to readers, never writes
// them, and lets later syncs succeed. Records appended after such bytes would be acknowledged, and
// after a power failure would lie beyond a hole. There are three defences, each for when the one
// before could not act:
//
//  1. The checkpoint records a truncation at the last good sync, which the next Open carries out.
//  2. The segment files are shortened to that place.
//  3. Open writes everything above the recovery point again before it syncs, so what it
//     keeps is on disk. It cannot discard those batches: some may be acknowledged.
//
// What the WAL has made durable counts as synced here, and the next Open writes it again from there.

// failSync fails the log after a failed sync, and records a truncation at the durable offset.
func (sy *syncer) failSync(cause error) error {
	l := sy.log
	l.mu.Lock()
	l.mu.syncFailed = true
	durable := l.mu.durable
	sy.stopLoggingLocked()
	l.mu.Unlock()
	recordErr := l.checkpoint.updateOrRetryLater(func(c *checkpoint) { c.beginTruncation(durable) })
	err := l.fail(cause)
	sy.discardIfUnrecorded(recordErr)
	return err
}

// discardIfUnrecorded is the second defence. It shortens the segments to the last good sync, if
// recordErr says that the checkpoint could not record the truncation.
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
