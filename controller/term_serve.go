package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/brokerkit/brokerkit/internal/controllercore"
	"github.com/brokerkit/brokerkit/internal/slicex"
	"github.com/brokerkit/brokerkit/internal/syncx"
)

const (
	// pollWait is how long a poll waits for a new delta.
	pollWait = 2 * time.Second
	// handoverWait bounds the wait for other brokers to take over from one that is shutting down.
	handoverWait = 2 * time.Second
	// applyWait bounds the wait for other brokers to apply an administrative change.
	applyWait = time.Second
)

// handleOwn answers a request of this node's. It takes it as bytes, so that it keeps none of the
// caller's memory.
func (t *term) handleOwn(ctx context.Context, message []byte) (reply, error) {
	req, err := decodeRequest(message)
	if err != nil {
		return reply{}, err
	}
	return t.handle(ctx, req)
}

// handle answers a request. After an error it may have taken effect.
func (t *term) handle(ctx context.Context, req request) (reply, error) {
	ctx, cancel := syncx.JoinContext(ctx, t.ctx)
	defer cancel()
	if req.Op == opPoll {
		return t.poll(ctx, req)
	}
	if req.Op == opAwaitBrokers {
		return reply{}, t.awaitBrokers(ctx, req.After)
	}
	r, err := t.submit(ctx, req)
	if req.Op == opShutdown && err == nil && r.Refusal == nil {
		// The broker that is shutting down may be this controller, whose stream ends with it. So
		// give the other brokers time to apply their new roles first.
		ctx, cancel := context.WithTimeout(ctx, handoverWait)
		defer cancel()
		_ = t.publisher.polled.waitUntil(ctx, func() bool { return t.publisher.appliedByAll(r.Offset) })
	}
	return r, err
}

// awaitBrokers waits until the brokers have applied the stream up to at. One that takes longer than
// [applyWait] is not waited for again until it polls, so a dead one does not delay every call.
func (t *term) awaitBrokers(ctx context.Context, at controllercore.StreamOffset) error {
	waiting, cancel := context.WithTimeout(ctx, applyWait)
	defer cancel()
	err := t.publisher.polled.waitUntil(waiting, func() bool { return t.publisher.appliedOrLate(at) })
	if err != nil && ctx.Err() == nil {
		t.publisher.markLate(at)
		return nil
	}
	return err
}

// submit queues a request for the loop, and waits for its reply.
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

// dispatch passes a request to the core. Only the loop calls it.
func (t *term) dispatch(now time.Time, req request) (r reply) {
	if req.Op.needsLogLists() {
		if err := t.core.AwaitLogLists(now); err != nil {
			return reply{Refusal: controllercore.Refuse(err)}
		}
	}
	var err error
	switch core := t.core; req.Op {
	case opPoll:
		core.CheckStoreVersion(req.From, req.StoreVersion)
		core.NoteContact(now, req.From)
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
		r.Outcomes = slicex.Map(core.CreatePartitions(now, req.Token, req.NewPartitions, req.ValidateOnly), topicOutcome)
	case opAlterSettings:
		r.Outcomes = slicex.Map(core.AlterSettings(now, req.Changes, req.ValidateOnly), plainOutcome)
	case opReassign:
		r.Outcomes = slicex.Map(core.Reassign(now, req.Reassignments), plainOutcome)
	case opAddACLs, opRemoveACLs:
		r.Outcomes = slicex.Map(core.AlterACLs(req.ACLs, req.Op == opRemoveACLs), plainOutcome)
	case opSetCredentials, opRemoveCredentials:
		r.Outcomes = slicex.Map(core.AlterCredentials(req.Credentials, req.Op == opRemoveCredentials), plainOutcome)
	case opAlterQuotas:
		r.Outcomes = slicex.Map(core.AlterQuotas(req.Quotas, req.ValidateOnly), plainOutcome)
	case opElectLeaders:
		r.Outcomes = slicex.Map(core.ElectLeaders(now, req.Unclean, req.Partitions), func(e controllercore.ElectionResult) outcome {
			return outcome{Topic: e.Topic, Partition: e.Partition, Refusal: controllercore.Refuse(e.Err)}
		})
	case opAlterImports:
		r.Outcomes = slicex.Map(core.AlterImports(now, req.Imports), plainOutcome)
	case opUnassigned:
		err = core.ReportUnassigned(now, req.From, req.Logs)
	case opRestoreStatus:
		r.Restore = core.RestoreStatus()
	case opAdoptTopics:
		r.Outcomes = slicex.Map(core.AdoptTopics(now, req.Adoptions), topicOutcome)
	case opConfirmRestore:
		core.ConfirmRestore(now)
	case opRetireBroker, opCancelRetirement, opUnregisterBroker, opRebalance, opCancelRebalance, opRebalanceInput, opBalanceStatus:
		r, err = t.dispatchBalance(now, req.Op, req.Balance)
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

// poll returns the deltas that the broker lacks, or none after [pollWait]. Only the first poll of
// each registration in a term goes through the loop, where the core checks the broker's store
// version and notes that it is alive.
func (t *term) poll(ctx context.Context, req request) (r reply, err error) {
	poll := controllercore.Poll{From: req.From, After: req.After}
	if !t.publisher.hasPolled(poll.From) || t.publisher.needsVersionCheck(req.StoreVersion) {
		if _, err := t.submit(ctx, req); err != nil {
			return r, err
		}
	}
	t.publisher.recordPoll(poll)
	waiting, cancel := context.WithTimeout(ctx, pollWait)
	defer cancel()
	err = t.publisher.published.waitUntil(waiting, func() bool {
		r.Deltas = t.publisher.serve(poll)
		return len(r.Deltas) > 0
	})
	if ctx.Err() == nil && errors.Is(err, context.DeadlineExceeded) {
		return r, nil
	}
	return r, err
}
