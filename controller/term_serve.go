package controller

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/brokerkit/brokerkit"
	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	// pollWait is how long a poll waits for news.
	pollWait = 2 * time.Second
	// handoverWait bounds the wait for other brokers to take over from one that is shutting down.
	handoverWait = 2 * time.Second
)

// handle answers a request. After an error it may have taken effect.
func (t *term) handle(ctx context.Context, message []byte) (reply, error) {
	req, err := decodeRequest(message)
	if err != nil {
		return reply{}, err
	}
	ctx, cancel := syncx.JoinContext(ctx, t.alive)
	defer cancel()
	if req.Op == opPoll {
		return t.poll(ctx, req)
	}
	r, err := t.submit(ctx, req)
	if req.Op == opShutdown && err == nil && r.Refusal == nil {
		// The caller may be this controller, which takes the stream with it.
		ctx, cancel := context.WithTimeout(ctx, handoverWait)
		defer cancel()
		_ = t.feed.polled.until(ctx, func() bool { return t.feed.delivered(r.Position) })
	}
	return r, err
}

func (t *term) submit(ctx context.Context, req request) (reply, error) {
	c := &call{ctx: ctx, req: req, done: make(chan struct{})}
	select {
	case t.calls <- c:
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	}
	select {
	case <-c.done:
		return c.reply, nil
	case <-ctx.Done():
		return reply{}, context.Cause(ctx)
	}
}

// decide puts a request to the core. It runs in the loop.
func (t *term) decide(now time.Time, req request) (r reply) {
	if req.Op.dependsOnDisks() {
		if err := t.core.AwaitLogLists(now); err != nil {
			return reply{Refusal: controllercore.Refuse(err)}
		}
	}
	var err error
	switch core := t.core; req.Op {
	case opPoll:
		core.CheckStoreVersion(req.From, req.StoreVersion)
		core.Heard(now, req.From)
	case opShutdown:
		err = core.Shutdown(now, req.From)
	case opProposeISR:
		r.Decisions, err = core.ProposeISR(now, req.From, req.Proposals)
	case opReport:
		err = core.Report(now, req.From, req.Reports)
	case opReportDisk:
		err = core.ReportDisk(now, req.From, req.DiskFull)
	case opProducerIDs:
		r.FirstProducerID = core.AllocateProducerIDs(now, req.From.ID)
	case opCreateTopics:
		r.Outcomes = slicex.Map(core.CreateTopics(now, req.Token, req.Topics, req.ValidateOnly), topicOutcome)
	case opDeleteTopics:
		r.Outcomes = slicex.Map(core.DeleteTopics(now, req.Deletions, req.ValidateOnly), topicOutcome)
	case opCreatePartitions:
		r.Outcomes = slicex.Map(core.CreatePartitions(now, req.Token, req.Growths, req.ValidateOnly), topicOutcome)
	case opAlterSettings:
		r.Outcomes = slicex.Map(core.AlterSettings(now, req.Changes, req.ValidateOnly), plainOutcome)
	case opReassign:
		r.Outcomes = slicex.Map(core.Reassign(now, req.Moves), plainOutcome)
	case opAddACLs, opRemoveACLs:
		r.Outcomes = slicex.Map(core.AlterACLs(req.ACLs, req.Op == opRemoveACLs), plainOutcome)
	case opSetCredentials, opRemoveCredentials:
		r.Outcomes = slicex.Map(core.AlterCredentials(req.Credentials, req.Op == opRemoveCredentials), plainOutcome)
	case opElectLeaders:
		r.Outcomes = slicex.Map(core.ElectLeaders(now, req.Unclean, req.Partitions), func(e controllercore.ElectionResult) outcome {
			return outcome{Topic: e.Topic, Partition: e.Partition, Refusal: controllercore.Refuse(e.Err)}
		})
	case opUnassigned:
		err = core.ReportUnassigned(now, req.From, req.Logs)
	case opRestoreStatus:
		r.Restore = core.RestoreStatus()
	case opAdoptTopics:
		r.Outcomes = slicex.Map(core.AdoptTopics(now, req.Adoptions), topicOutcome)
	case opConfirmRestore:
		core.ConfirmRestore(now)
	default:
		err = fmt.Errorf("%w: controller %d does not know the operation %q", ErrInvalidRequest, t.node.cfg.ID, req.Op)
	}
	r.Refusal = controllercore.Refuse(err)
	return r
}

func topicOutcome(r controllercore.TopicResult) outcome {
	return outcome{Topic: r.Name, ID: r.ID, Partitions: r.Partitions, ReplicationFactor: r.ReplicationFactor, Refusal: controllercore.Refuse(r.Err)}
}

func plainOutcome(err error) outcome { return outcome{Refusal: controllercore.Refuse(err)} }

// poll returns what the broker lacks, or nothing after [pollWait].
func (t *term) poll(ctx context.Context, req request) (r reply, err error) {
	poll := controllercore.Poll{From: req.From, After: req.After}
	if !t.feed.knows(poll.From) {
		if _, err := t.submit(ctx, req); err != nil {
			return r, err
		}
	}
	t.feed.note(poll)
	waiting, cancel := context.WithTimeout(ctx, pollWait)
	defer cancel()
	err = t.feed.published.until(waiting, func() bool {
		r.Deltas = t.feed.serve(poll)
		return len(r.Deltas) > 0
	})
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return r, nil
	}
	return r, err
}

// A feed is a term's stream, which polls read without troubling the loop.
type feed struct {
	published, polled broadcast

	mu     sync.Mutex
	stream controllercore.Stream
	polls  map[brokerkit.BrokerID]controllercore.Poll // each broker's latest
}

// publish adds d, unless it is nil, and returns where the stream ends.
func (f *feed) publish(d *controllercore.Delta) controllercore.Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	if d != nil {
		f.stream.Publish(d)
		f.published.announce()
	}
	return f.stream.Image().Position
}

func (f *feed) serve(p controllercore.Poll) []*controllercore.Delta {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.stream.Serve(p)
}

// knows reports whether that life of the broker has polled in this term.
func (f *feed) knows(from controllercore.Caller) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	last, ok := f.polls[from.ID]
	return ok && last.From == from
}

func (f *feed) note(p controllercore.Poll) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.polls == nil {
		f.polls = map[brokerkit.BrokerID]controllercore.Poll{}
	}
	f.polls[p.From.ID] = p
	f.polled.announce()
}

// delivered reports whether every broker that stays has applied the stream up to at.
func (f *feed) delivered(at controllercore.Position) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.stream.Image().Brokers {
		if !b.ShuttingDown && f.polls[b.ID].After.Compare(at) < 0 {
			return false
		}
	}
	return true
}
