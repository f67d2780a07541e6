package broker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/controller"
	"github.com/brokerkit/brokerkit/internal/burst"
)

const (
	// A failure is logged once it has lasted for failureLogDelay, and forgotten if no try has met it for
	// failureLifetime, which is above the longest pause between tries.
	failureLogDelay, failureLifetime = time.Second, 15 * time.Second
	// stepLogDelay is how long a step may take before that is logged.
	stepLogDelay = 10 * time.Second
	// maxCausesShown bounds the length of an error.
	maxCausesShown = 3
)

// A waitReport keeps what a call of [Broker.Consume] or [Broker.Work] is waiting for. Those outlast every
// failure that may pass, so it logs the ones that last, and adds them to the error when the context ends.
//
// There are failures, which each retry reports again, and steps that have yet to return.
type waitReport struct {
	// ctx is the call's. Nothing changes once that has ended.
	ctx   context.Context
	group string
	out   *burst.Logger

	mu       sync.Mutex
	failures map[string]*lastingFailure // by subject
	steps    map[string]int             // how many are under way, by description
}

type lastingFailure struct {
	err         error
	first, last time.Time
	logged      bool
}

func newWaitReport(ctx context.Context, group string, out *burst.Logger) *waitReport {
	return &waitReport{ctx: ctx, group: group, out: out, failures: map[string]*lastingFailure{}, steps: map[string]int{}}
}

// tried takes the result of the latest try at a subject.
func (r *waitReport) tried(subject string, err error) {
	if r.recordTry(subject, err) {
		r.log(err.Error())
	}
}

func (r *waitReport) recordTry(subject string, err error) (shouldLog bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil || errors.Is(err, context.Canceled) {
		return false
	}
	if err == nil {
		delete(r.failures, subject)
		return false
	}
	now := time.Now()
	f := r.failures[subject]
	if f == nil || now.Sub(f.last) > failureLifetime {
		f = &lastingFailure{first: now}
		r.failures[subject] = f
	}
	f.err = err
	f.last = now
	shouldLog = !f.logged && now.Sub(f.first) >= failureLogDelay
	f.logged = f.logged || shouldLog
	return shouldLog
}

// requested takes the result of a request to a broker.
func (r *waitReport) requested(to controller.Broker, err error) {
	if err != nil {
		err = fmt.Errorf("broker %d does not answer: %w", to.ID, err)
	}
	r.tried(to.Addr, err)
}

// begin notes a step, until done is called. The description says what it means if the step lasts.
func (r *waitReport) begin(description string) (done func()) {
	r.countStep(description, 1)
	slow := time.AfterFunc(stepLogDelay, func() {
		if r.ctx.Err() == nil && len(r.currentFailures()) == 0 {
			r.log(description)
		}
	})
	return sync.OnceFunc(func() {
		slow.Stop()
		r.countStep(description, -1)
	})
}

func (r *waitReport) countStep(description string, change int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return
	}
	r.steps[description] += change
	if r.steps[description] == 0 {
		delete(r.steps, description)
	}
}

func (r *waitReport) log(cause string) {
	r.out.Log(slog.LevelWarn, "a group's member is waiting", "", "group", r.group, "cause", cause)
}

func (r *waitReport) currentFailures() (errs []error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, subject := range slices.Sorted(maps.Keys(r.failures)) {
		if f := r.failures[subject]; time.Since(f.last) <= failureLifetime {
			errs = append(errs, f.err)
		}
	}
	return errs
}

// explain returns why the call has ended. If that is the end of the caller's context, it adds the failures,
// or if there are none the steps.
func (r *waitReport) explain(caller context.Context) error {
	err := context.Cause(r.ctx)
	if caller.Err() == nil || !errors.Is(err, context.Cause(caller)) {
		return err
	}
	causes := r.currentFailures()
	if len(causes) == 0 {
		r.mu.Lock()
		for _, description := range slices.Sorted(maps.Keys(r.steps)) {
			causes = append(causes, errors.New(description))
		}
		r.mu.Unlock()
	}
	separator := ", after:"
	for _, cause := range causes[:min(len(causes), maxCausesShown)] {
		err = fmt.Errorf("%w%s %w", err, separator, cause)
		separator = "; and:"
	}
	return err
}

// awaitReady is [Broker.Ready] for the call.
func (r *waitReport) awaitReady(b *Broker) error {
	defer r.begin("no controller has admitted this broker")()
	return b.Ready(r.ctx)
}

// watchCluster reports the topics that are missing or lack a leader, and the failures of ensure, which
// creates the internal topic that the call needs. It returns when the call ends.
func (r *waitReport) watchCluster(b *Broker, topics []string, ensure func(context.Context) error) {
	if r.awaitReady(b) != nil {
		return
	}
	for r.ctx.Err() == nil {
		changed := b.node.Changed()
		unreadable := checkReadable(b.node.Metadata(), topics)
		r.tried("topics", unreadable)
		done := r.begin("the controller has yet to create an internal topic: see whether the store answers")
		err := ensure(r.ctx)
		done()
		r.tried("internal topic", err)
		var again <-chan time.Time
		if unreadable != nil || err != nil {
			again = time.After(failureLogDelay)
		}
		select {
		case <-changed:
		case <-again:
		case <-r.ctx.Done():
		}
	}
}

// checkReadable returns an error for the first topic that does not exist, or partition that has no leader.
func checkReadable(md *controller.Metadata, topics []string) error {
	for _, name := range topics {
		topic, exists := md.Topic(name)
		if !exists {
			return fmt.Errorf("topic %q has yet to be created: %w", name, controller.ErrUnknownTopic)
		}
		for _, p := range topic.Partitions {
			if p.Leader == brokerkit.NoBroker {
				return fmt.Errorf("%s: %w", p.TopicPartition, controller.ErrNoLeader)
			}
		}
	}
	return nil
}
