package coordinatorcore

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/consumercore"
	"github.com/brokerkit/brokerkit/internal/shard"
)

const (
	// assignmentRetry is the wait after an assignment has failed, unless the group changes first.
	assignmentRetry = 10 * time.Second
	// minHeartbeatInterval is the shortest interval for a member that awaits its first partitions.
	minHeartbeatInterval = 100 * time.Millisecond
)

// A Job is work for one group that must not hold up the shard: an assignment, or the matching of
// a pattern. The driver takes it from [Shard.TakeJobs], runs it outside any event, and then passes
// it to [Shard.FinishJob] of the same shard. It must do so even if Run has ended its goroutine.
//
// A job has no deadline, because a user's code cannot be stopped and a late plan is better than
// none. A group has at most one job for each strategy and each pattern, so a strategy that hangs
// is not called again for that group, and its members can still choose another.
type Job struct {
	Group  string
	run    func(context.Context)
	finish func() error
}

// Run does the work. It may be called on any goroutine, while the shard handles other events.
func (j *Job) Run(ctx context.Context) { j.run(ctx) }

// TakeJobs returns the jobs that have become due since it was last called.
func (s *Shard) TakeJobs() []*Job {
	jobs := s.jobs
	s.jobs = nil
	return jobs
}

// FinishJob stores a job's outcome. An error is for the log: the group keeps what it had, and the
// job is tried again later.
func (s *Shard) FinishJob(j *Job) error { return j.finish() }

// An assigner paces one group's assignments.
type assigner struct {
	assignmentTimer shard.Timer
	running         []string // the strategies that have a job
	// lastStart and lastEnd are those of the latest jobs, or zero.
	lastStart, lastEnd time.Time
	lastFailure        error // nil if the last job succeeded
}

func (s *Shard) untilAssignment(g *group) time.Duration {
	return max(g.consumer.lastEnd.Add(s.timings(g).AssignmentInterval).Sub(s.Now()), 0)
}

func (s *Shard) scheduleAssignment(g *group) {
	s.SetTimer(&g.consumer.assignmentTimer, s.untilAssignment(g))
}

// heartbeatInterval brings a member that awaits its first partitions back about when its target
// should exist, since the reply to its join cannot have one. The longer a job has taken already,
// the longer the member waits.
func (s *Shard) heartbeatInterval(g *group, awaitsTarget bool) time.Duration {
	usual, c := s.timings(g).HeartbeatInterval, g.consumer
	var wait time.Duration
	switch {
	case !awaitsTarget || c != nil && c.lastFailure != nil:
		return usual
	case c == nil:
	case len(c.running) > 0:
		wait = s.Now().Sub(c.lastStart)
	default:
		wait = s.untilAssignment(g)
	}
	return min(wait+minHeartbeatInterval, usual)
}

// releaseInterval brings a member back soon while others give up what will be its own, since nobody
// consumes that until it asks. However many members wait, they send about 100 heartbeats a second together.
func releaseInterval(waiting int) time.Duration {
	const least, perMember = 50 * time.Millisecond, 10 * time.Millisecond
	if waiting == 0 {
		return math.MaxInt64
	}
	return max(time.Duration(waiting)*perMember, least)
}

func (s *Shard) startAssignmentJob(g *group) {
	c, env := g.consumer, s.consumerEnv()
	strategy := c.Strategy(env.Strategies).Name
	if !c.NeedsAssignment() || slices.Contains(c.running, strategy) {
		return
	}
	if changes := c.NoticeTopics(env); len(changes) > 0 {
		s.SetTimer(&c.assignmentTimer, assignmentRetry) // applying the change brings it forward
		s.Submit(&write{Entity: g, Changes: consumerChanges(changes), Done: func(error) {}})
		return
	}
	c.running = append(c.running, strategy)
	c.lastStart = s.Now()
	job, epoch := c.NewAssignmentJob(env), c.Epoch()
	s.jobs = append(s.jobs, &Job{Group: g.id, run: job.Run, finish: func() error {
		if g.consumer != c {
			return nil // the group has been deleted
		}
		c.running = slices.DeleteFunc(c.running, func(name string) bool { return name == strategy })
		return s.finishAssignmentJob(g, job, epoch)
	}})
}

func (s *Shard) finishAssignmentJob(g *group, job *consumercore.AssignmentJob, epoch int32) error {
	c := g.consumer
	c.lastEnd = s.Now()
	c.lastFailure = nil
	s.scheduleAssignment(g)
	noteFailure := func(err error) {
		if err == nil || g.consumer != c {
			return
		}
		c.lastFailure = err
		if c.Epoch() == epoch {
			s.SetTimer(&c.assignmentTimer, assignmentRetry)
		}
	}

	changes, err := c.FinishAssignmentJob(s.consumerEnv(), job)
	if err == nil {
		err = s.checkJobLimits(c, changes)
	}
	if err != nil {
		noteFailure(err)
		return err
	}
	s.Submit(&write{Entity: g, Changes: consumerChanges(changes), Divisible: true, Done: func(err error) {
		if c.NeedsAssignment() { // otherwise the targets were appended, and are only slow to commit
			noteFailure(err)
		}
	}})
	return nil
}

func (s *Shard) startPatternJob(g *group, memberID string, mayDescribe func(topic string) bool) {
	c := g.consumer
	if c == nil {
		return
	}
	job := c.StartPatternJob(s.consumerEnv(), memberID, mayDescribe)
	if job == nil {
		return
	}
	s.jobs = append(s.jobs, &Job{Group: g.id, run: func(context.Context) { job.Run() }, finish: func() error {
		if g.consumer != c {
			return nil
		}
		changes, err := c.FinishPatternJob(s.consumerEnv(), job)
		if err == nil {
			err = s.checkJobLimits(c, changes)
		}
		if err == nil && len(changes) > 0 {
			s.Submit(&write{Entity: g, Changes: consumerChanges(changes), Done: func(error) {}})
		}
		return err
	}})
}

func (s *Shard) checkJobLimits(c *consumerGroup, changes []consumercore.Change) error {
	_, bytes := c.Growth(changes)
	if err := s.checkLimits(forMember, Usage{Bytes: bytes}); err != nil {
		return fmt.Errorf("storing the group's topics or targets: %w", err)
	}
	return nil
}
