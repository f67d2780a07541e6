package log

// Deferred saves.
//
// Saving the active segment's indexes, the producers and the epochs creates five files and syncs three
// times. That takes longer than reading a few batches again, and with thousands of logs it would be
// most of a stop. So a large pool leaves those files out of date if a log has gained little since they
// were saved. The next open reads the rest, as after a crash, and saves the producers and epochs in the
// background once the log is written to.
//
// The recovery point is still synced at the log's end, so damage is never taken for a torn tail. And a
// save is not deferred if its files would be the only evidence against a damaged offset or epoch.
const (
	// A pool is large once it has had more than largePoolLogs open at once.
	largePoolLogs = 256
	// maxDeferredBytes is the most of a log that a deferred save leaves for the next open to read.
	maxDeferredBytes = 256 << 10
)

// canDeferSave reports whether [Log.saveAll] may be left out. files.mu must be held.
func (l *Log) canDeferSave() bool {
	if !l.pool.large.Load() {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	active := l.mu.active()
	savedTo := l.mu.segments[0].Base
	if n := len(l.files.snapshots); n > 0 {
		savedTo = l.files.snapshots[n-1]
	}
	short := len(l.mu.segments) == 1 || savedTo >= active.Base
	short = short && active.Size-active.savedSize <= maxDeferredBytes
	// The checkpoint records one change of epoch, and only the index records gaps.
	unsavedEpochs := len(l.mu.epochs) - l.mu.epochs.CountUpTo(savedTo-1)
	verifiable := unsavedEpochs <= 1 && active.LastGap <= active.gapsSaved && !l.mu.damaged
	return short && verifiable && !active.Txns.Unsaved
}

// saveRecoveryPoint is what a log saves at close in place of [Log.saveAll]. It does not sync.
func (l *Log) saveRecoveryPoint() error {
	l.mu.Lock()
	l.mu.unsavedState = nil
	l.mu.Unlock()
	return l.save()
}
