package broker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/brokerkit/brokerkit"
)

// maxRenewInterval keeps the connection of a session that holds jobs from being closed as idle.
const maxRenewInterval = 5 * time.Second

// A jobSource takes a worker's jobs from one broker, keeps their locks, and acknowledges them.
//
// Its session sends one request at a time, and none of them waits for jobs: a request that did would tie
// up slots that other sources could fill, and hold up acknowledgements. When there are no jobs, a
// [jobWatcher] waits for some in a second session, without acquiring any.
//
// Only the goroutine of run uses its fields, except as noted.
type jobSource struct {
	worker  *worker
	session shareSession
	watcher jobWatcher
	batches batchCache
	// subject names its fetches in the worker's [waitReport].
	subject string
	// led has the partitions that the broker leads, in order. It is replaced rather than changed.
	led []int32
	// hasJobs is set from when the watcher has seen jobs until a fetch finds none.
	hasJobs bool
	// fetchFailed is set if the last fetch met an error, which the next may well meet too.
	fetchFailed bool

	// held has the jobs whose locks it has, as far as it knows. None of those ends before expires.
	held    map[jobKey]*job
	expires time.Time
	renewAt time.Time
	// running counts the jobs that have yet to be taken from finished, to which their goroutines send them.
	running  int
	finished chan *job
	// unacknowledged has those that were taken from there.
	unacknowledged []*job
	// unconfirmed has the last attempts that need a late acknowledgement, until the end of a step.
	unconfirmed map[jobKey]*job
}

func newJobSource(w *worker, leader brokerkit.BrokerID) *jobSource {
	session := shareSession{worker: w, leader: leader}
	return &jobSource{
		worker: w, session: session, watcher: newJobWatcher(session), subject: fmt.Sprint("jobs at broker ", leader),
		held: map[jobKey]*job{}, finished: make(chan *job, cap(w.slots)), unconfirmed: map[jobKey]*job{},
	}
}

// run returns once the worker has stopped, and every job's outcome has been sent.
func (s *jobSource) run() {
	defer s.session.close()
	defer s.watcher.close()
	changed := s.followLeaders()
	renewal := time.NewTimer(maxRenewInterval)
	defer renewal.Stop()
	brokerStopping := s.worker.broker.consumers.ctx.Done()
	var abandon <-chan time.Time
	for {
		var stopped, free <-chan struct{}
		if s.worker.ctx.Err() == nil {
			stopped = s.worker.ctx.Done()
			free = s.awaitJobsOrSlots()
		} else if s.running == 0 {
			return
		}
		renewal.Stop()
		if len(s.held) > 0 {
			renewal.Reset(time.Until(s.renewAt))
		}
		slots := 0
		select {
		case <-free:
			slots = 1
		case j := <-s.finished:
			s.collect(j)
		case found := <-s.watcher.found:
			s.watcher.finish()
			s.hasJobs = found && len(s.led) > 0
		case <-changed:
			changed = s.followLeaders()
		case <-renewal.C:
		case <-stopped:
		case <-brokerStopping:
			brokerStopping = nil
			abandon = time.After(abandonDelay)
		case <-abandon:
			s.abandonLastAttempts()
		}
		s.step(slots)
	}
}

// awaitJobsOrSlots returns where free slots come from, or nil if it has no use for one.
func (s *jobSource) awaitJobsOrSlots() <-chan struct{} {
	switch {
	case s.hasJobs:
		return s.worker.slots
	case len(s.led) > 0:
		s.watcher.start(s.led, s.fetchFailed)
	}
	return nil
}

// followLeaders takes the broker's partitions from the metadata, and returns when to do so again.
func (s *jobSource) followLeaders() <-chan struct{} {
	node := s.worker.broker.node
	changed := node.Changed()
	var led []int32
	if topic, exists := node.Metadata().TopicByID(s.worker.topicID); exists {
		for _, p := range topic.Partitions {
			if p.Leader == s.session.leader {
				led = append(led, p.Partition)
			}
		}
	}
	if !slices.Equal(led, s.led) {
		s.led = led
		s.worker.waits.tried(s.subject, nil)
		s.hasJobs = false
		s.batches = batchCache{}
		s.watcher.interrupt()
	}
	s.renewAt = time.Time{} // only the leader can say whether the change has ended any locks
	return changed
}

func (s *jobSource) collect(j *job) {
	s.running--
	j.finishedInTime = s.held[j.jobKey] == j
	j.cancel(nil) // here, since the jobs' own goroutines would contend for the lock of the worker's context
	s.unacknowledged = append(s.unacknowledged, j)
}

func (s *jobSource) collectFinished() {
	for len(s.finished) > 0 {
		s.collect(<-s.finished)
	}
}

// step sends the requests that are due. It has taken so many slots already.
func (s *jobSource) step(slots int) {
	s.collectFinished()
	if len(s.held) > 0 && !time.Now().Before(s.renewAt) {
		s.renew()
	}
	if s.hasJobs && s.worker.ctx.Err() == nil {
		slots += s.worker.takeSlots()
	} else {
		s.worker.freeSlots(slots)
		slots = 0
	}
	outcomes := slices.DeleteFunc(s.unacknowledged, func(j *job) bool { return s.held[j.jobKey] != j })
	s.unacknowledged = nil
	if slots > 0 || len(outcomes) > 0 {
		s.exchange(outcomes, slots)
	}
	s.startLateAcks()
}

// requestContext ends no later than the first lock, so that no handler goes on unaware that it has lost its own.
func (s *jobSource) requestContext() (context.Context, context.CancelFunc) {
	deadline := time.Now().Add(workRequestTimeout)
	if len(s.held) > 0 && s.expires.Before(deadline) {
		deadline = s.expires
	}
	return context.WithDeadline(s.worker.broker.ctx, deadline)
}
