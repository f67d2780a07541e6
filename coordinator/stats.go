package coordinator

import (
	"sync"
	"sync/atomic"
	"time"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
)

// AssignmentStats describes a coordinator's runs of assignors, and its matching of patterns.
type AssignmentStats struct {
	// Failed counts the runs that left a group with its last plan: by an error, a panic, an invalid
	// plan or a limit.
	Failed int64
	// OldestRunning is when the oldest run that has not ended began. It is zero if there is none.
	OldestRunning time.Time
}

// AssignmentStats returns a snapshot. It does not wait for any group.
func (c *Coordinator) AssignmentStats() AssignmentStats {
	return AssignmentStats{Failed: c.jobTracker.failed.Load(), OldestRunning: c.jobTracker.oldest()}
}

type jobTracker struct {
	failed atomic.Int64

	mu      sync.Mutex
	running map[*core.Job]time.Time // when each began
}

func newJobTracker() *jobTracker { return &jobTracker{running: make(map[*core.Job]time.Time)} }

func (t *jobTracker) begin(job *core.Job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running[job] = time.Now()
}

func (t *jobTracker) end(job *core.Job) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.running, job)
}

func (t *jobTracker) oldest() (oldest time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, began := range t.running {
		if oldest.IsZero() || began.Before(oldest) {
			oldest = began
		}
	}
	return oldest
}
