package coordinatorcore

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit/internal/shard"
	"github.com/brokerkit/brokerkit/internal/sharegroupcore"
)

// After a failure, a group's state is tried again after as long as it has taken so far, within these.
const minStateRetry, maxStateRetry = 50 * time.Millisecond, 5 * time.Second

// ErrBusy means that a request must wait for a [ShareJob] of its group. The driver should repeat it.
var ErrBusy = fmt.Errorf("%w: the share group's state is being changed", shard.ErrUnavailable)

// A ShareJob is work for the share coordinators. The driver takes it from [Shard.TakeShareJobs], does
// it outside any event and within a bounded time, and then calls [Shard.FinishShareJob] of the same
// shard. A group has one at a time, so that its requests cannot overtake each other.
type ShareJob struct {
	Group string
	*sharegroupcore.StateJob

	group *group
	// taken is set once the group's records are committed, and the driver may have the job.
	taken bool
	// admin is nil unless an administrator's request waits for the job.
	admin *adminRequest
}

// An adminRequest is what remains to be done for an administrator.
type adminRequest struct {
	// deletesGroup makes the group go once all its state has.
	deletesGroup bool
	// reply is called once. An error means that the result is unknown, or has not been stored.
	reply func(sharegroupcore.StateResult, error)
}

// stateJobs paces one group's jobs.
type stateJobs struct {
	stateTimer shard.Timer
	job        *ShareJob // nil unless it has one
	// stateSince is when the present run of jobs began. It is zero if there is nothing left to do.
	stateSince   time.Time
	stateFailure error // of the last job, or nil
}

// isAdministered reports whether an administrator's request is under way. Nobody may join meanwhile.
func (sg *shareGroup) isAdministered() bool { return sg.job != nil && sg.job.admin != nil }

// TakeShareJobs returns the jobs that have become due since it was last called.
func (s *Shard) TakeShareJobs() []*ShareJob {
	jobs := s.shareJobs
	s.shareJobs = nil
	return jobs
}

// scheduleStateJob does nothing during a job, whose end schedules the next.
func (s *Shard) scheduleStateJob(sg *shareGroup) {
	if sg.job == nil {
		s.SetTimer(&sg.stateTimer, 0)
	}
}

func (s *Shard) startStateJob(g *group) {
	sg := g.share
	job := sg.NewStateJob(s.shareEnv())
	if job == nil {
		sg.stateSince, sg.stateFailure = time.Time{}, nil
		return
	}
	if sg.stateSince.IsZero() {
		sg.stateSince = s.Now()
	}
	s.submitShareJob(g, nil, &ShareJob{StateJob: job})
}

// submitShareJob writes changes, and hands a job to the driver once the group's records are committed.
func (s *Shard) submitShareJob(g *group, changes []sharegroupcore.Change, job *ShareJob) {
	job.Group, job.group = g.id, g
	sg := s.ensureShareGroup(g)
	sg.job = job
	s.StopTimer(&sg.stateTimer)
	s.Submit(&write{Entity: g, Changes: shareChanges(changes), Done: func(err error) {
		if err == nil {
			job.taken = true
			s.shareJobs = append(s.shareJobs, job)
			return
		}
		s.endShareJob(sg, err)
		s.dropShareGroupIfUnused(g)
		if job.admin != nil {
			job.admin.reply(sharegroupcore.StateResult{}, err)
		}
	}})
}

// endShareJob lets the group have its next job, which waits if this one has failed.
func (s *Shard) endShareJob(sg *shareGroup, failure error) {
	sg.job = nil
	sg.stateFailure = failure
	if failure == nil {
		s.scheduleStateJob(sg)
		return
	}
	if sg.stateSince.IsZero() {
		sg.stateSince = s.Now()
	}
	s.SetTimer(&sg.stateTimer, min(max(s.Now().Sub(sg.stateSince), minStateRetry), maxStateRetry))
}

// FinishShareJob stores what a job has done. Whatever it has left is tried again later.
func (s *Shard) FinishShareJob(job *ShareJob, result sharegroupcore.StateResult) {
	g := job.group
	sg := g.share
	failure := cmp.Or(slices.Concat(result.Initialize, result.Delete)...)
	var changes []sharegroupcore.Change
	if job.admin != nil && job.admin.deletesGroup && failure == nil {
		changes = sg.Tombstones()
	} else {
		changes = sg.FinishStateJob(s.shareEnv(), job.StateJob, result)
	}
	// The job ends only once its outcome is committed. Until then another could be undone by a
	// successor that repeats this one.
	job.taken = false
	s.Submit(&write{Entity: g, Changes: shareChanges(changes), Done: func(err error) {
		if g.share == sg {
			s.endShareJob(sg, cmp.Or(err, failure))
		}
		if job.admin != nil {
			job.admin.reply(result, err)
		}
	}})
}

// abandon fails the request that waits for the driver, if there is one. The group may be nil.
func (sg *shareGroup) abandon(err error) {
	if sg != nil && sg.isAdministered() && sg.job.taken {
		sg.job.admin.reply(sharegroupcore.StateResult{}, err)
	}
}
