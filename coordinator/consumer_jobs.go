package coordinator

import (
	"log/slog"
	"time"

	core "github.com/brokerkit/brokerkit/internal/coordinatorcore"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

// slowJob is how long a job may run before the log says so.
const slowJob = 10 * time.Second

// runJob runs an assignment or the matching of a pattern, outside the partition's lock.
func (m *machine) runJob(job *core.Job) {
	defer m.finishJob(job) // deferred, since a user's code may end the goroutine
	m.coordinator.jobTracker.begin(job)
	defer m.coordinator.jobTracker.end(job)
	warning := time.AfterFunc(slowJob, func() {
		if m.ctx.Err() == nil {
			m.coordinator.burstLogger.Log(slog.LevelWarn, "a group is still waiting for its assignor or its pattern", "", "group", job.Group, "after", slowJob)
		}
	})
	defer warning.Stop()
	job.Run(m.ctx)
}

// inOwnShard runs the event that ends a job in this machine, and never in its successor, which starts
// its own. It tries until the machine is abandoned, since the group starts no other such job meanwhile.
func (m *machine) inOwnShard(group string, event func()) {
	backoff := syncx.Backoff{Min: 100 * time.Millisecond, Max: 10 * time.Second}
	var finished bool
	for m.ctx.Err() == nil {
		// This fails while Options.Partitions does not lead here.
		_ = m.coordinator.host.Inspect(m.ctx, group, func(current *machine) {
			if current == m {
				finished = true
				event()
			}
		})
		if finished || !backoff.Wait(m.ctx, nil) {
			break
		}
	}
}

func (m *machine) finishJob(job *core.Job) {
	var failure error
	m.inOwnShard(job.Group, func() { failure = m.FinishJob(job) })
	if failure != nil {
		m.coordinator.jobTracker.failed.Add(1)
		m.coordinator.burstLogger.Log(slog.LevelWarn, "a group keeps its last plan", "", "group", job.Group, "error", failure)
	}
}

// awaitJobs waits for the jobs to end, but not for ever, since a user's code cannot be stopped.
func (c *Coordinator) awaitJobs() {
	done := make(chan struct{})
	go func() {
		c.jobs.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-time.After(c.opts.CommitTimeout):
		c.logger.Warn("closing while an assignor or an authorizer is still running")
	}
}
