package datadir

import (
	"fmt"
	"sync/atomic"
	"syscall"
)

// logLimit is log.max.total.bytes, and how much of it is in use. Writes are counted as they happen,
// and deletions show at the next [Space.MeasureLogs].
type logLimit struct {
	max int64 // zero for none
	// The logs hold at most base plus added.
	base, added atomic.Int64
	reached     atomic.Bool
}

// check returns an error that satisfies vfs.IsFull if the logs are at the limit. Once they have
// been, they must shrink by a sixteenth, so that the broker does not resume for a single batch.
func (l *logLimit) check() error {
	if l.max == 0 {
		return nil
	}
	threshold := l.max
	if l.reached.Load() {
		threshold -= l.max / 16
	}
	reached := l.base.Load()+l.added.Load() >= threshold
	l.reached.Store(reached)
	if !reached {
		return nil
	}
	return fmt.Errorf("its logs have reached log.max.total.bytes, which is %d: %w", l.max, syscall.ENOSPC)
}

// AddLogBytes counts bytes that the logs have gained.
func (s *Space) AddLogBytes(n int64) {
	if s.limit.max > 0 {
		s.limit.added.Add(n)
	}
}

// MeasureLogs corrects the count of the logs' bytes, if they have a limit. total returns their size.
// Calls must not overlap.
func (s *Space) MeasureLogs(total func() int64) {
	if s.limit.max > 0 {
		before := s.limit.added.Load() // what is written meanwhile may count twice, but is never missed
		s.limit.base.Store(total() - before)
	}
}
